//! `synctest run`.

use crate::support::*;
use std::fs;
use std::os::unix::process::ExitStatusExt;

#[test]
fn a_day_passes_and_nothing_is_said() {
    let seen = synctest_run(&["--", "sleep", "1d"]).env("TMPDIR", "/missing").seen().exits(0);
    assert_eq!((&*seen.out, &*seen.err), ("", ""));
}

#[test]
fn the_calendar_starts_now_unless_told() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    let read: u64 = synctest_run(&["date", "+%s"]).seen().out.trim().parse().unwrap();
    assert!((before..=now()).contains(&read));
    let seen = synctest_run(&["--start", "2038-01-19", "date", "-u", "+%F"]).seen();
    assert_eq!(seen.out, "2038-01-19\n");
}

#[test]
fn streams_and_the_exit_code_pass_through() {
    let script = "printf 'in\\n' | synctest run -- sh -c 'read a; echo $a; echo err >&2; exit 7'";
    let seen = command("sh").args(["-c", script]).seen().exits(7);
    assert_eq!(seen.out, "in\n");
    assert!(seen.err.starts_with("err\n"), "{seen:?}");
}

#[test]
fn a_fatal_signal_passes_through() {
    let seen = synctest_run(&["sh", "-c", "kill -USR2 $$"]).seen();
    assert_eq!(seen.status.signal(), Some(libc::SIGUSR2));
}

#[test]
fn a_signal_for_the_command_reaches_the_program() {
    let script = "trap 'kill $!; exit 9' TERM; sleep 600 & echo ready; wait";
    let (mut child, _) = synctest_run(&["sh", "-c", script]).start_until("ready");
    signal(&child, libc::SIGTERM);
    assert_eq!(child.wait().unwrap().code(), Some(9));
}

#[test]
fn the_program_dies_with_a_killed_command() {
    let arguments = ["--clock=real", "sh", "-c", "echo pid $$; exec sleep 600"];
    let (mut child, pid) = synctest_run(&arguments).start_until("pid ");
    signal(&child, libc::SIGKILL);
    child.wait().unwrap();
    assert_all_end(&pid);
}

#[test]
fn every_exec_function_keeps_the_clock() {
    let folder = folder();
    let seen = synctest_run(&[&compile(&folder, "exec.c", &[])]).seen().exits(0);
    assert_eq!((&*seen.out, &*seen.err), ("10.000 hours\n", ""));
}

#[test]
fn timers_and_a_stepped_calendar_survive_an_exec() {
    let folder = folder();
    let program = compile(&folder, "timers.c", &[]);
    let seen = synctest_run(&["--clock=exact", "--timeout=1m", &program]).seen().exits(0);
    assert_eq!(seen.out, "exec at 99.999999500\nalarm at 100.000000500\nalarm at 160.000000500\n");
}

#[test]
fn options_survive_a_wrapper_that_clears_the_environment() {
    let arguments = ["--time-limit", "1h", "bash", "-c", "exec env -i sleep 1d"];
    synctest_run(&arguments).seen().exits(101).says(&["limit", "SYNCTEST_TIME_LIMIT=1h"]);
}

#[test]
fn the_environment_is_as_it_was() {
    for preload in [None, Some(""), Some("libm.so.6")] {
        let [plain, under] = [command("bash"), synctest_run(&["bash"])].map(|mut command| {
            command.envs(preload.map(|preload| ("LD_PRELOAD", preload)));
            command.args(["-c", "env | grep -v ^_= | sort"]).seen().exits(0).out
        });
        assert_eq!(plain, under);
    }
}

#[test]
fn a_run_that_waited_for_a_child_says_so() {
    let seen = synctest_run(&["--children=outside", "sh", "-c", "sleep 1; true"]).seen().exits(0);
    seen.says(&["real time", "child process"]);
}

#[test]
fn a_notice_names_the_program() {
    let folder = folder();
    let script = r#"exec synctest run --timeout=1m "$0" 2>&1"#;
    let mut shell = command("sh");
    shell.args(["-c", script, &compile(&folder, "server.c", &[])]);
    let (mut child, notice) = shell.start_until("synctest: ");
    signal(&child, libc::SIGKILL);
    child.wait().unwrap();
    assert!(notice.starts_with("program is held by"), "{notice}");
}

#[test]
fn a_timeout_stops_the_program_and_its_children() {
    let seen = synctest_run(&[
        "--children=outside",
        "--timeout=1s",
        "sh",
        "-c",
        "sleep 600 & echo $!; wait",
    ])
    .seen();
    assert_all_end(&seen.exits(124).says(&["stopped as hung after 1s"]).out);
}

#[test]
fn entropy_is_real_unless_there_is_a_seed() {
    let folder = folder();
    let program = compile(&folder, "threads.c", &[]);
    let output = |seed| synctest_run(&[&program]).env("SYNCTEST_SEED", seed).seen().out;
    assert_ne!(output(""), output(""));
    assert_eq!(output("7"), output("7"));
    assert_ne!(output("7"), output("8"));
}

#[test]
fn a_seed_fixes_each_of_libcs_sources_of_entropy() {
    let folder = folder();
    let program = compile(&folder, "entropy.c", &[]);
    let output = |seed| synctest_run(&["--seed", seed, &program]).seen().exits(0).out;
    let (first, other) = (output("7"), output("8"));
    assert_eq!(first, output("7"));
    assert!(first.lines().zip(other.lines()).all(|(first, other)| first != other), "{first}");
}

#[test]
fn a_search_ends_with_a_command_that_repeats_its_failure() {
    let folder = folder();
    let program = compile(&folder, "threads.c", &[]);
    synctest_run(&[&program]).seen().exits(0);
    let found = synctest_run(&["--schedules", "200", &program]).seen().exits(1);
    let found = found.says(&["order 21", "failed again", "SYNCTEST_SEED="]);
    assert_eq!(found.repeat().seen().exits(1).out, found.out);
    synctest_run(&["--schedules=20", "sleep", "1d"]).seen().exits(0).says(&["20 schedules passed"]);
}

#[test]
fn a_thread_that_is_left_over_fails_only_if_denied() {
    let folder = folder();
    let program = compile(&folder, "leak.c", &[]);
    synctest_run(&[&program]).seen().exits(0);
    synctest_run(&["--deny-leaks", &program]).seen().exits(101).says(&["sleeps"]);
}

#[test]
fn a_deadlock_is_reported_and_traced() {
    let folder = folder();
    let (program, trace) = (compile(&folder, "threads.c", &[]), folder.path().join("a b.svg"));
    let arguments = ["--trace", trace.to_str().unwrap(), &program, "deadlock"];
    synctest_run(&arguments).seen().exits(101).says(&["deadlock", "mutex", "wrote the timeline"]);
    assert!(fs::read_to_string(trace).unwrap().contains("<svg"));
}
