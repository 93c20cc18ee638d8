//! With no seed, entropy is fresh, and the printed command replays it.
mod support;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::process::Command;
use std::thread;
use support::*;
use synctest::{Bubble, run};

fn draw() -> u64 {
    let mut bytes = [0; 8];
    std::fs::File::open("/dev/urandom").unwrap().read_exact(&mut bytes).unwrap();
    u64::from_ne_bytes(bytes) ^ RandomState::new().hash_one(0)
}

fn fail_with(earlier: u64) {
    panic!("drew={}", earlier ^ draw());
}

#[synctest::test]
#[ignore = "fixture"]
fn with_the_attribute() {
    fail_with(0);
}

#[test]
#[ignore = "fixture"]
fn in_a_later_bubble() {
    let earlier = run(draw) ^ Bubble::new().try_run(draw).unwrap();
    run(|| fail_with(earlier));
}

#[test]
#[ignore = "fixture"]
fn before_a_seeded_bubble() {
    let earlier = run(draw);
    Bubble::new().seed(4).run(|| fail_with(earlier));
}

#[test]
#[ignore = "fixture"]
fn before_a_deadlock() {
    run(|| {
        thread::spawn(wait_for_nobody);
        let name = format!("drew={} ", draw());
        thread::Builder::new().name(name).spawn(wait_for_nobody).unwrap().join().unwrap();
    });
}

const FIXTURES: [&str; 4] =
    ["with_the_attribute", "in_a_later_bubble", "before_a_seeded_bubble", "before_a_deadlock"];

/// The fixture, with the variables of the command that `seen` ends with.
fn replay(name: &str, seen: &Seen) -> Command {
    let (mut command, text) = (fixture(name), seen.text());
    let words = text.rsplit_once("To repeat this run:").unwrap().1.split_whitespace();
    command.envs(words.map_while(|word| word.split_once('=')));
    command
}

#[test]
fn each_run_differs_and_replays() {
    for name in FIXTURES {
        let [first, second] = [(); 2].map(|()| see(&mut fixture(name)).lacks("SYNCTEST_SEED"));
        assert_ne!(first.word_after("drew="), second.word_after("drew="), "{name}");
        let again = see(&mut replay(name, &first));
        assert_eq!(first.word_after("drew="), again.word_after("drew="), "{name}");
        assert_eq!(first.word_after("ENTROPY="), again.word_after("ENTROPY="), "{name}");
    }
}

#[test]
fn seed_0_fixes_it_and_so_does_a_search() {
    for name in ["with_the_attribute", "in_a_later_bubble"] {
        let seeded = see(fixture(name).env("SYNCTEST_SEED", "0")).lacks("SYNCTEST_ENTROPY");
        let found = see(fixture(name).env("SYNCTEST_SCHEDULES", "3")).has("SYNCTEST_SEED=0 ");
        let again = see(&mut replay(name, &found));
        assert_eq!(seeded.word_after("drew="), found.word_after("drew="), "{name}");
        assert_eq!(seeded.word_after("drew="), again.word_after("drew="), "{name}");
    }
}

#[test]
fn no_two_bubbles_draw_the_same() {
    let twice = || [(); 2].map(|()| Bubble::new().try_run(draw).unwrap());
    let threads = [(); 3].map(|()| thread::spawn(twice));
    let draws: BTreeSet<_> = threads.into_iter().flat_map(|each| each.join().unwrap()).collect();
    assert_eq!(draws.len(), 6);
}

#[test]
fn the_order_stays_first_come() {
    let order = || {
        let (sender, receiver) = std::sync::mpsc::channel();
        for id in 0..8 {
            let sender = sender.clone();
            thread::spawn(move || sender.send(id));
        }
        receiver.iter().take(8).collect::<Vec<_>>()
    };
    assert_eq!(run(order), Bubble::new().seed(0).run(order));
}
