//! What a search shows of a schedule that it has shrunk.

use crate::support::*;
use crate::{both, repeat, search};
use std::sync::Mutex;
use std::{fs, thread};

const CHECK_LINE: u32 = line!() + 7;

fn withdraw_twice() {
    let (noise, balance) = (Mutex::new(0), Mutex::new(100));
    let withdraw = || {
        (0..20).for_each(|_| *noise.lock().unwrap() += 1);
        println!("about to withdraw");
        if *balance.lock().unwrap() >= 100 {
            *balance.lock().unwrap() -= 100;
        }
    };
    let named = || thread::Builder::new().name("<teller>".into());
    thread::scope(|scope| [(); 2].map(|()| named().spawn_scoped(scope, withdraw).unwrap()).len());
    assert_eq!(balance.into_inner().unwrap(), 0, "overdrawn");
}

#[synctest::test]
#[ignore = "fixture"]
fn overdraws() {
    withdraw_twice();
}

#[test]
#[ignore = "fixture"]
fn overdraws_in_process() {
    synctest::run(|| both(|| (), || ()));
    synctest::run(withdraw_twice);
}

#[test]
fn the_switch_comes_first_with_its_thread_and_line_and_the_command_repeats_it() {
    for name in ["shrunk::overdraws", "shrunk::overdraws_in_process"] {
        let found = search(name).failed().has("The failure needs 1 switch").lacks("\n  2. ");
        let text = found.text();
        let (finding, _) = text.split_once("about to withdraw").unwrap();
        let (_, switch) = finding.split_once("\n  1. at 0s, \"<teller>\" #").expect(&text);
        let names = |line| switch.contains(&format!("tests/search/shrunk.rs:{line}"));
        assert!(
            switch.contains("is paused") && (names(CHECK_LINE) || names(CHECK_LINE + 1)),
            "{text}"
        );
        let switches = found.word_after("SYNCTEST_SWITCHES=");
        let again = see(&mut repeat(name, &found)).failed().has("overdrawn");
        again.has("switch 1 goes to \"<teller>\"").has(&switches);
        see(repeat(name, &found).env("SYNCTEST_SWITCHES", "none")).passed();
    }
}

#[test]
fn the_timeline_marks_the_switch() {
    for (file, mark) in [("t.svg", "switch 1 goes to \"&lt;teller&gt;\""), ("t.json", "switch 1")] {
        let (folder, mut search) = (scratch("marks"), fixture("shrunk::overdraws"));
        search.env("SYNCTEST_SCHEDULES", "1000").env("SYNCTEST_TRACE", folder.join(file));
        see(&mut search).failed();
        let path = fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
        let timeline = fs::read_to_string(path).unwrap();
        assert!(timeline.contains(mark) && !timeline.contains("switch 2"), "{timeline}");
    }
}

#[synctest::test(seed = 1, schedules = 100)]
#[ignore = "fixture"]
fn draws_badly() {
    use std::hash::{BuildHasher, RandomState};
    both(|| (), || ());
    assert_ne!(RandomState::new().hash_one(0) % 4, 0);
}

#[test]
fn a_failure_that_comes_from_entropy_needs_no_switch() {
    let found = see(&mut fixture("shrunk::draws_badly")).failed().has("needs no switch");
    see(&mut repeat("shrunk::draws_badly", &found)).failed().lacks("as schedule");
}

#[test]
fn a_bad_list_of_switches_is_refused_by_name() {
    let run = || fixture("shrunk::overdraws");
    let seen = see(run().env("SYNCTEST_SEED", "1").env("SYNCTEST_SWITCHES", "often"));
    seen.failed().has("SYNCTEST_SWITCHES").has("often");
    see(run().env("SYNCTEST_SWITCHES", "1f.2")).failed().has("needs the SYNCTEST_SEED");
}
