//! Reports, timelines and seeds cover every process.

use super::*;
use std::collections::BTreeSet;
use std::process::Stdio;

fn fixture(name: &str) -> Command {
    fixture::command(&format!("tree::reports::{name}"))
}

#[synctest::test]
#[ignore = "fixture"]
fn waits_for_a_reader() {
    let mut reader = shell("cat -u | wc -l").stdin(Stdio::piped()).spawn().unwrap();
    let _input = reader.stdin.take();
    reader.wait().unwrap();
}

#[test]
fn a_deadlock_names_each_command() {
    let expected = [
        "deadlock at 0s",
        "\"cat -u\" #",
        "\"wc -l\" #",
        "waits to read descriptor 0",
        "tree/reports.rs:",
    ];
    Run::of(&mut fixture("waits_for_a_reader")).failed().says(&expected);
}

#[synctest::test(time_limit = "1h")]
#[ignore = "fixture"]
fn beats_for_ever() {
    run("while sleep 600; do :; done");
}

#[test]
fn a_limit_is_met_in_any_process() {
    Run::of(&mut fixture("beats_for_ever")).failed().says(&["time limit at 1h", "\"sleep 600\" #"]);
}

#[synctest::test(deny_leaks)]
#[ignore = "fixture"]
fn leaks() {
    _ = Command::new("sleep").arg("3600").spawn().unwrap().id();
}

#[test]
fn deny_leaks_names_a_process() {
    Run::of(&mut fixture("leaks")).failed().says(&["leftover", "\"sleep 3600\" #"]);
}

#[synctest::test]
#[ignore = "fixture"]
fn writers() {
    println!(
        "order={}",
        run("for n in 1 2 3; do (sleep 60; printf $n) & done; wait; echo $RANDOM$SRANDOM")
    );
}

/// What a fixture prints after `order=` under a seed.
fn order_of(name: &str, seed: u32) -> String {
    let run = Run::of(fixture(name).env("SYNCTEST_SEED", seed.to_string()));
    run.passed().output.split("order=").nth(1).unwrap().lines().next().unwrap().to_owned()
}

#[test]
fn a_seed_fixes_the_order_and_the_entropy_of_every_process() {
    let order = |seed| order_of("writers", seed);
    let last_digits = |line: String| format!("{} {}", &line[..3], &line[line.len() - 5..]);
    assert_eq!([3; 4].map(order).map(last_digits).into_iter().collect::<BTreeSet<_>>().len(), 1);
    assert!((1..9).map(|seed| order(seed)[..3].to_owned()).collect::<BTreeSet<_>>().len() > 1);
}

/// Each exit concerns two processes: a shell that catches `SIGCHLD`, and this one, which waits on
/// shared memory.
#[synctest::test]
#[ignore = "fixture"]
fn writers_beside_a_shared_wait() {
    // SAFETY: the mapping is new, and stays for as long as the process.
    std::thread::spawn(|| unsafe {
        let semaphore = shared();
        libc::sem_init(semaphore, 1, 0);
        libc::sem_wait(semaphore);
    });
    let script = "for n in 1 2 3 4; do (sleep 1; sleep 1; printf $n) & done; wait";
    println!("order={}", output(Command::new("sh").args(["-c", script])));
}

/// `CONFORMANCE_REPLAYS` sets how many runs are compared.
#[test]
fn the_speed_of_the_machine_does_not_change_the_order_of_processes() {
    let order = |_| order_of("writers_beside_a_shared_wait", 7);
    let orders: BTreeSet<_> = (0..fixture::count("CONFORMANCE_REPLAYS", 20)).map(order).collect();
    assert_eq!(orders.len(), 1, "{orders:?}");
}

#[test]
fn a_timeline_has_each_process() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("timeline.json");
    Run::of(fixture("writers").env("SYNCTEST_TRACE", &path)).passed();
    let written = folder.path().read_dir().unwrap().next().unwrap().unwrap();
    let timeline = std::fs::read_to_string(written.path()).unwrap();
    assert!(timeline.contains("bash -c for n in") && timeline.contains("sleep 60"), "{timeline}");
}
