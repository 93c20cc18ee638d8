//! Checks the gallery's claims, by running this test binary again under a search.

use std::process::Command;

const SEARCH: (&str, &str) = ("SYNCTEST_SCHEDULES", "1000");
const REPLAYS: usize = 10;

/// Runs this binary with one setting. Returns whether it passed, and what it printed.
fn run(arguments: &[&str], setting: (&str, &str)) -> (bool, String) {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(arguments)
        .env_remove("SYNCTEST_SCHEDULES")
        .env_remove("SYNCTEST_SEED")
        .env(setting.0, setting.1)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.success(), text)
}

fn tests_called(name: &str) -> Vec<String> {
    let (_, list) = run(&["--list", &format!("::{name}")], SEARCH);
    let tests: Vec<_> =
        list.lines().filter_map(|line| Some(line.strip_suffix(": test")?.to_owned())).collect();
    assert!(tests.len() >= 8, "{list}");
    tests
}

/// What a failure says: the line after a panic's place, or a report's first.
fn symptom(output: &str) -> &str {
    let mut lines = output.lines();
    let first = lines.find(|line| line.contains("panicked at") || line.contains("deadlock at"));
    let symptom =
        if first.is_some_and(|line| line.contains("panicked at")) { lines.next() } else { first };
    symptom.unwrap_or_else(|| panic!("neither a panic nor a deadlock:\n{output}"))
}

#[test]
fn finds_every_bug_with_a_seed_that_replays() {
    for test in tests_called("buggy") {
        let (passed, found) = run(&["--exact", &test], SEARCH);
        assert!(!passed, "the search missed {test}");
        let (_, command) = found.split_once("SYNCTEST_SEED=").expect(&found);
        let seed = command.split_whitespace().next().unwrap();
        println!("{test}: seed {seed}: {}", symptom(&found));
        for _ in 0..REPLAYS {
            let (passed, replay) = run(&["--exact", &test], ("SYNCTEST_SEED", seed));
            assert!(!passed, "seed {seed} did not replay {test}");
            assert_eq!(symptom(&replay), symptom(&found));
        }
    }
}

#[test]
fn finds_nothing_in_the_twins() {
    for test in tests_called("fixed") {
        let (passed, output) = run(&["--exact", &test], SEARCH);
        assert!(passed, "{output}");
    }
}
