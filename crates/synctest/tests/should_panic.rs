//! Only a test's own panic satisfies `should_panic`. A failure of synctest's never does.
mod support;

use std::{env, thread};
use support::*;
use synctest::{Bubble, run};

fn leave_a_thread() {
    run(|| drop(thread::spawn(wait_for_nobody)));
}

#[synctest::test]
#[ignore = "fixture"]
fn deadlocks() {
    wait_for_nobody();
}

#[synctest::test]
#[ignore = "fixture"]
#[should_panic]
fn deadlocks_expecting_a_panic() {
    wait_for_nobody();
}

/// Ends in the way that `ENDING` names.
fn end() {
    let unwritable = || Bubble::new().trace("/dev/null/t.svg");
    match env::var("ENDING").unwrap().as_str() {
        "return" => run(|| ()),
        "panic" => run(|| panic!()),
        "panic in a search" => Bubble::new().schedules(3).run(|| panic!()),
        "nested" => run(|| run(|| ())),
        "leftover" => leave_a_thread(),
        "deadlock in a search" => Bubble::new().schedules(3).run(wait_for_nobody),
        "leftover in a search" => {
            Bubble::new().schedules(3).run(|| drop(thread::spawn(wait_for_nobody)))
        }
        "timeline" => unwritable().run(|| ()),
        "timeline of a panic" => unwritable().run(|| panic!()),
        "timeline of a failure" => drop(unwritable().try_run(wait_for_nobody)),
        "attribute" => deadlocks(),
        "attribute that should panic" => deadlocks_expecting_a_panic(),
        "leftover on a thread" => thread::spawn(leave_a_thread).join().unwrap(),
        "search on a thread" => {
            thread::spawn(|| Bubble::new().schedules(3).run(|| ())).join().unwrap();
        }
        other => unimplemented!("{other}"),
    }
}

#[test]
#[ignore = "fixture"]
fn plain() {
    end();
}

#[test]
#[ignore = "fixture"]
#[should_panic]
fn expecting_a_panic() {
    end();
}

#[track_caller]
fn never_passes(seen: Seen, explanation: &str) {
    let seen = seen.has(explanation).lacks("test result: ok");
    assert_eq!(seen.status.code(), Some(101), "{}", seen.text());
}

#[test]
fn a_failure_of_the_bubble_fails_a_plain_test_alone_and_passes_no_other() {
    for (ending, explanation) in [
        ("leftover", "leftover at"),
        ("deadlock in a search", "deadlock at"),
        ("leftover in a search", "leftover at"),
        ("timeline", "cannot write the timeline"),
        ("timeline of a panic", "cannot write the timeline"),
        ("timeline of a failure", "cannot write the timeline"),
        ("attribute", "deadlock at"),
        ("attribute that should panic", "deadlock at"),
    ] {
        see(fixture("plain").env("ENDING", ending)).failed().has(explanation);
        never_passes(see(fixture("expecting_a_panic").env("ENDING", ending)), explanation);
    }
}

#[test]
fn a_bad_variable_does_too() {
    for name in ["SYNCTEST_SEED", "SYNCTEST_ENTROPY"] {
        let with = |test| see(fixture(test).env("ENDING", "return").env(name, "x7"));
        let explanation = format!("invalid {name}=\"x7\"");
        with("plain").failed().has(&explanation);
        never_passes(with("expecting_a_panic"), &explanation);
    }
    let mut search = fixture("expecting_a_panic");
    search.env("ENDING", "panic in a search").env("SYNCTEST_JOBS", "0");
    never_passes(see(&mut search), "SYNCTEST_JOBS");
}

#[test]
fn a_spawned_thread_cannot_hand_such_a_failure_to_its_test() {
    for (ending, explanation) in
        [("leftover on a thread", "leftover at"), ("search on a thread", "cannot search")]
    {
        never_passes(see(fixture("expecting_a_panic").env("ENDING", ending)), explanation);
    }
}

#[test]
fn the_bodys_panic_and_misuse_still_satisfy_it() {
    for ending in ["panic", "panic in a search", "nested"] {
        see(fixture("expecting_a_panic").env("ENDING", ending)).passed();
    }
}
