//! `cargo synctest`, on the crate in `fixtures/suite`.

use crate::support::*;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The crate, built by plain `cargo test`.
static SUITE: LazyLock<PathBuf> = LazyLock::new(|| {
    let suite = Path::new(env!("CARGO_TARGET_TMPDIR")).join("suite");
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let manifest = format!(
        "package = {{ name = 'suite', edition = '2024' }}
         test = [{{ name = 'own_harness', harness = false }}]
         dev-dependencies.synctest.path = {:?}
         profile.dev.debug = false
         workspace = {{}}",
        crates.join("synctest")
    );
    fs::create_dir_all(&suite).unwrap();
    // Under nextest each test has a process, and they all come here.
    let lock = fs::File::create(suite.join("lock")).unwrap();
    lock.lock().unwrap();
    if fs::read_to_string(suite.join("Cargo.toml")).ok().as_ref() != Some(&manifest) {
        for folder in ["src", "tests"] {
            let _ = std::os::unix::fs::symlink(fixture("suite").join(folder), suite.join(folder));
        }
        fs::copy(crates.join("../Cargo.lock"), suite.join("Cargo.lock")).unwrap();
        fs::write(suite.join("Cargo.toml"), manifest).unwrap();
    }
    in_folder(command("cargo"), &suite).args(["test", "--no-run"]).seen().exits(0);
    suite
});

fn in_folder(mut command: Command, suite: &Path) -> Command {
    command.current_dir(suite).env("CARGO_TARGET_DIR", suite.join("target"));
    command.env("CARGO_NET_OFFLINE", "true");
    command
}

fn cargo(line: &str) -> Command {
    let program = if line.starts_with("synctest") { CARGO_SYNCTEST } else { "cargo" };
    let mut cargo = in_folder(command(program), &SUITE);
    cargo.args(line.split(' '));
    cargo
}

#[test]
fn a_whole_suite_runs_and_is_counted_with_no_rebuild() {
    cargo("synctest")
        .seen()
        .exits(0)
        .never_says("Compiling")
        .never_says("with_the_attribute (")
        .says(&[
            "test result: ok. 4 passed; 0 failed; 5 ignored; 0 measured; 0 filtered out",
            "own harness got []",
            "of virtual time in 12 tests, 3 doctests, 1 custom harness target",
            "waits_for_a_child (plain): child process",
        ]);
}

#[test]
fn patience_never_runs_out_on_the_attributes_own_process() {
    cargo("synctest --outside-patience 1ns --test linked").seen().exits(0).says(&["skipped 3h"]);
}

#[test]
fn the_output_is_libtests() {
    let lines = [
        "",
        " --nocapture",
        " --show-output",
        " --quiet",
        " --ignored",
        " --include-ignored --skip nested",
        " --exact passes panics",
        " no_such_test",
        " --list",
        " --no-such-flag",
    ];
    for line in lines {
        let [plain, under] = ["test", "synctest"].map(|action| {
            let line = format!("{action} --test timeless -- --test-threads=1{line}");
            let Seen { status, out, .. } = cargo(&line).seen();
            (status, out.split("finished in").next().map(str::to_owned))
        });
        assert_eq!(plain, under, "with{line}");
    }
}

#[test]
fn colour_follows_the_flag_and_no_color() {
    let line = "synctest --test timeless -- --color always";
    cargo(line).seen().says(&["\x1b[32mok"]);
    cargo("synctest --test timeless").env("NO_COLOR", "1").seen().exits(0).never_says("\x1b");
}

#[test]
fn json_has_an_event_for_each_test() {
    let line = "synctest --test timeless -- -Zunstable-options --format json --exact passes";
    let seen = cargo(line).env("RUSTC_BOOTSTRAP", "suite").seen().exits(0);
    let events = seen.out.lines().map(|line| serde_json::from_str(line).unwrap());
    let events: Vec<serde_json::Value> = events.collect();
    let kinds: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["started", "started", "ok", "ok"]);
    assert_eq!((&events[2]["name"], &events[3]["filtered_out"]), (&"passes".into(), &3.into()));
}

#[test]
fn each_way_to_fail_fails_alone() {
    cargo("synctest --test plain -- --include-ignored fails exits deadlocks sleeps")
        .seen()
        .exits(101)
        .says(&[
            "test result: FAILED. 2 passed; 3 failed; 0 ignored; 0 measured; 4 filtered out",
            "---- fails stdout ----\nprinted first\n",
            "then this",
            "exit status: 0 before the test did",
            "test deadlocks - should panic ... FAILED",
            "---- deadlocks stdout ----\nprinted first\n",
            "deadlock ",
        ]);
}

#[test]
fn only_its_own_panic_satisfies_a_doctests_should_panic() {
    let with = |name, value| cargo("synctest --doc").env(name, value).seen();
    for ending in ["deadlock", "deadlock in run", "deadlock in a search"] {
        with("DOCTEST_ENDING", ending).exits(101).says(&["deadlock at", "without a panic of its"]);
    }
    with("DOCTEST_ENDING", "leftover").exits(101).says(&["leftover at"]);
    with("DOCTEST_ENDING", "panic in a search").exits(0);
}

#[test]
fn the_printed_command_replays_the_entropy_of_a_tests_own_bubble() {
    let drew =
        |seen: &Seen| seen.out.lines().find(|line| line.starts_with("drew")).map(String::from);
    let first = cargo("synctest --test linked entropy -- --ignored").seen().exits(101);
    let again = in_folder(first.repeat(), &SUITE).seen().exits(101);
    assert_eq!(drew(&first).unwrap(), drew(&again).unwrap());
}

#[test]
fn a_hung_test_is_stopped() {
    let seen = cargo("synctest --children outside --timeout 2s --test plain hangs -- --ignored")
        .seen()
        .exits(101);
    let seen = seen.says(&["test hangs ... FAILED", "stopped as hung"]);
    assert_all_end(seen.out.lines().find_map(|line| line.strip_prefix("pids ")).unwrap());
}

#[test]
fn an_interruption_leaves_no_process() {
    let mut command =
        cargo("synctest --children outside --test plain hangs -- --ignored --nocapture");
    let (mut child, pids) = command.start_until("pids ");
    signal(&child, libc::SIGTERM);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_all_end(&pids);
}

#[test]
fn a_search_ends_with_a_command_that_repeats_its_failure() {
    cargo("synctest --test plain races -- --ignored").seen().exits(0);
    let found =
        cargo("synctest --schedules 100 --test plain -- --include-ignored races sleeps").seen();
    let found = found.exits(101).says(&["2 passed; 1 failed", "overtaken", "needs 1 switch"]);
    in_folder(found.repeat(), &SUITE).seen().exits(101).says(&["0 passed; 1 failed", "overtaken"]);
}

#[test]
fn each_test_has_its_own_timeline() {
    let folder = folder();
    let mut command = cargo("synctest --test plain --test linked");
    command.arg("--trace").arg(folder.path().join("t.json")).args(["--", "sleeps", "with_"]);
    command.seen().exits(0);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 5);
}

#[test]
fn the_users_own_runner_still_runs_each_test() {
    let host = cargo_config2::Config::load().unwrap().host_triple().unwrap().to_owned();
    let variable = format!("CARGO_TARGET_{}_RUNNER", host.to_uppercase().replace('-', "_"));
    let line = |config: &[&str]| {
        let mut command = cargo("synctest --test plain");
        command.args(config).args(["--", "--show-output", "environment", "sleeps"]);
        command
    };
    // `timeout` forks, where `env` execs.
    let runner = "timeout 600 env WRAPPED=yes";
    let seen = line(&[]).env(&variable, runner).seen().exits(0).never_says("LD_PRELOAD");
    seen.says(&["\nWRAPPED=yes", &format!("{variable}={runner}"), "skipped 2h"]);

    let config = format!("target.{host}.runner=['env', 'WRAPPED=a b']");
    let seen = line(&["--config", &config]).seen().exits(0).never_says(&variable);
    seen.says(&["\nWRAPPED=a b", "skipped 2h"]);
}

#[test]
fn it_serves_as_a_target_runner_as_nextest_uses_one() {
    let built = cargo("test --test plain --no-run").seen();
    let binary = SUITE.join(built.err.rsplit(['(', ')']).nth(1).unwrap());
    let runner = |line: &str| command(CARGO_SYNCTEST).arg(&binary).args(line.split(' ')).seen();
    runner("--list --format terse").exits(0).says(&["sleeps_too: test"]);
    runner("--exact sleeps --nocapture").exits(0).says(&["1 passed", "skipped 1h"]);
    runner("--exact exits --nocapture --ignored").exits(101);
}
