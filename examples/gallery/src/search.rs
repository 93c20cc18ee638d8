//! Checks the gallery's claims, by running this test binary again under a search. `bench/run gallery`
//! and `bench/run twins` do the same from many more seeds.

use std::process::Command;

/// Runs this binary with these settings. Returns whether it passed, and what it printed.
fn run<'a>(
    arguments: &[&str],
    settings: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> (bool, String) {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(arguments)
        .env_remove("SYNCTEST_SCHEDULES")
        .env_remove("SYNCTEST_SEED")
        .env_remove("RUST_BACKTRACE")
        .env("SYNCTEST_JOBS", "1")
        .envs(settings)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.success(), text)
}

fn tests_called(name: &str) -> Vec<String> {
    let (_, list) = run(&["--list", &format!("::{name}")], []);
    let tests: Vec<_> =
        list.lines().filter_map(|line| Some(line.strip_suffix(": test")?.to_owned())).collect();
    assert!(tests.len() >= 25, "{list}");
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
fn finds_every_bug_with_a_command_that_repeats_it() {
    for test in tests_called("buggy") {
        let (passed, found) = run(&["--exact", &test], [("SYNCTEST_SCHEDULES", "1000")]);
        assert!(!passed, "the search missed {test}");
        assert!(found.contains("The failure needs"), "{found}");
        let (_, command) = found.split_once("To repeat this run:").expect(&found);
        let settings = command.split_whitespace().map_while(|word| word.split_once('='));
        let (passed, replay) = run(&["--exact", &test], settings);
        assert!(!passed, "{test} passed again after:\n{found}");
        assert_eq!(symptom(&replay), symptom(&found));
    }
}

#[test]
fn finds_nothing_in_the_twins() {
    for test in tests_called("fixed") {
        let (passed, output) = run(&["--exact", &test], [("SYNCTEST_SCHEDULES", "100")]);
        assert!(passed, "{output}");
    }
}
