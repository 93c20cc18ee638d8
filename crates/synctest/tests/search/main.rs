//! Searches: which seeds run, from what state, and what a failure says.

mod fresh;
mod notices;
mod points;
mod shrunk;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::sync::Mutex;
use std::{env, fs, thread};
use support::*;
use synctest::__private::search::Search;
use synctest::Bubble;

/// Runs each on a thread of its own.
fn both(first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
    thread::scope(|scope| {
        scope.spawn(first);
        scope.spawn(second);
    });
}

fn search(name: &str) -> Seen {
    see(fixture(name).env("SYNCTEST_SCHEDULES", "1000"))
}

/// The fixture called `name`, with the variables of the repeat command that `found` ends with.
fn repeat(name: &str, found: &Seen) -> std::process::Command {
    let (text, mut command) = (found.text(), fixture(name));
    let (_, line) = text.rsplit_once("To repeat this run:").expect(&text);
    command.envs(line.split_whitespace().map_while(|word| word.split_once('=')));
    command
}

/// The order in which three threads wake from the same instant.
fn order() -> Vec<u8> {
    let order = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for id in 0..3 {
            let order = &order;
            scope.spawn(move || {
                thread::sleep(HOUR);
                order.lock().unwrap().push(id);
            });
        }
    });
    order.into_inner().unwrap()
}

fn never_backwards() {
    let order = order();
    println!("woke in the order {order:?}");
    assert_ne!(order, [2, 1, 0], "backwards");
}

#[synctest::test]
#[ignore = "fixture"]
fn racy() {
    never_backwards();
}

#[test]
#[ignore = "fixture"]
fn racy_in_process() {
    synctest::run(never_backwards);
}

#[test]
fn the_lowest_failing_seed_is_reported_with_its_own_output() {
    for name in ["racy", "racy_in_process"] {
        let fails = |seed: &u64| {
            !see(fixture(name).env("SYNCTEST_SEED", seed.to_string())).status.success()
        };
        let lowest = (0..200).find(fails).unwrap();
        let next = (lowest + 1..400).find(fails).unwrap();
        for (first, expected) in [(0, lowest), (lowest, lowest), (lowest + 1, next)] {
            let mut search = fixture(name);
            search.env("SYNCTEST_SCHEDULES", "400").env("SYNCTEST_SEED", first.to_string());
            let seen = see(&mut search).failed().has("order [2, 1, 0]").has("failed again");
            assert_eq!(seen.lacks("order [0").word_after("SYNCTEST_SEED="), expected.to_string());
        }
        see(fixture(name).env("SYNCTEST_SCHEDULES", lowest.to_string())).passed();
    }
}

#[synctest::test(schedules = 40)]
#[ignore = "fixture"]
fn logs_its_draw() {
    static RUNS: Mutex<u32> = Mutex::new(0);
    *RUNS.lock().unwrap() += 1;
    let line = format!("{} {}\n", RUNS.lock().unwrap(), RandomState::new().hash_one(0));
    let log = fs::OpenOptions::new().create(true).append(true).open(env::var("LOG").unwrap());
    log.unwrap().write_all(line.as_bytes()).unwrap();
}

#[test]
fn each_seed_runs_once_from_fresh_state_as_it_would_alone() {
    let folder = scratch("draws");
    see(fixture("logs_its_draw").env("LOG", folder.join("search"))).passed();
    for seed in 0..40 {
        let mut alone = fixture("logs_its_draw");
        alone.env("SYNCTEST_SEED", seed.to_string()).env("SYNCTEST_SCHEDULES", "1");
        see(alone.env("LOG", folder.join("alone"))).passed();
    }
    let [search, alone] =
        ["search", "alone"].map(|log| fs::read_to_string(folder.join(log)).unwrap());
    let draws: BTreeSet<_> = search.lines().collect();
    assert_eq!((search.lines().count(), draws.len()), (40, 40));
    assert_eq!(draws, alone.lines().collect());
}

#[synctest::test(schedules = 5)]
#[ignore = "fixture"]
fn fails_once() {
    assert!(fs::File::create_new(env::var("MARK").unwrap()).is_err(), "the first time");
}

#[test]
fn a_failure_that_does_not_repeat_still_fails_and_says_so() {
    let seen = see(fixture("fails_once").env("MARK", scratch("once").join("mark")));
    seen.failed().has("the first time").has("did not repeat");
}

#[synctest::test(schedules = 200)]
#[ignore = "fixture"]
fn crashes_in_one_order() {
    if order() == [2, 1, 0] {
        std::process::abort();
    }
}

#[test]
fn a_crash_is_found_like_any_failure() {
    see(&mut fixture("crashes_in_one_order")).failed().has("SIGABRT").has("SYNCTEST_SEED=");
}

#[synctest::test(schedules = 20)]
#[should_panic(expected = "always")]
fn should_panic_passes_when_every_schedule_panics() {
    panic!("always, after {:?}", order());
}

#[synctest::test(schedules = 200)]
#[should_panic]
#[ignore = "fixture"]
fn mostly_panics() {
    assert_eq!(order(), [2, 1, 0]);
}

#[test]
#[should_panic]
#[ignore = "fixture"]
fn mostly_panics_in_process() {
    assert_eq!(Bubble::new().schedules(200).run(order), [2, 1, 0]);
}

#[test]
fn should_panic_fails_when_one_schedule_does_not() {
    for name in ["mostly_panics", "mostly_panics_in_process"] {
        let seen = see(&mut fixture(name)).has("did not panic").has("SYNCTEST_SEED=");
        assert!(!seen.status.success());
    }
}

#[test]
fn an_in_process_search_that_passes_returns_the_first_seeds_value() {
    let searched = Bubble::new().seed(3).schedules(10).run(order);
    assert_eq!(searched, Bubble::new().seed(3).run(order));
}

#[test]
#[ignore = "fixture"]
fn bubble_on_another_thread() {
    let builder = thread::Builder::new().name("worker".into());
    builder.spawn(|| synctest::run(order)).unwrap().join().unwrap();
}

#[test]
#[ignore = "fixture"]
fn search_on_another_thread() {
    thread::spawn(|| Bubble::new().schedules(5).run(|| ())).join().unwrap();
}

#[test]
fn a_search_that_cannot_run_is_never_silent() {
    let seen = see(fixture("bubble_on_another_thread").env("SYNCTEST_SCHEDULES", "5"));
    seen.passed().has("SYNCTEST_SCHEDULES does not apply");
    let refused = see(&mut fixture("search_on_another_thread")).has("cannot search");
    assert!(!refused.status.success());
}

#[test]
fn a_slow_low_seed_beats_a_quick_high_one() {
    let (found_high, high_is_found) = std::sync::mpsc::channel();
    let high_is_found = Mutex::new(high_is_found);
    let job = |seed, _| {
        match seed {
            u64::MAX => high_is_found.lock().unwrap().recv().unwrap(),
            5 => found_high.send(()).unwrap(),
            _ => return Ok((1, None)),
        }
        Ok((0, Some(seed)))
    };
    let search = Search { first: u64::MAX - 3, count: u64::MAX, jobs: 2 };
    assert_eq!(search.lowest_failing(|| Ok(job), |_| ()).unwrap(), Some((u64::MAX, u64::MAX)));
}
