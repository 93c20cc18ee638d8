//! A test with the attribute has a process to itself, and its user does not notice.
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, thread};
use support::*;

#[synctest::test]
#[ignore = "fixture"]
fn prints() {
    println!("first");
    eprintln!("second");
    thread::spawn(|| print!("third")).join().unwrap();
}

#[test]
fn output_is_captured_in_order() {
    see(&mut fixture("prints")).passed().lacks("first");
    let shown = see(fixture("prints").arg("--show-output")).passed();
    assert_eq!(shown.has("----\nfirst\nsecond\nthird\n").text().matches("running").count(), 1);
}

#[test]
fn nocapture_keeps_the_two_streams_apart() {
    let by_flag = see(fixture("prints").arg("--nocapture"));
    for seen in [by_flag, see(fixture("prints").env("RUST_TEST_NOCAPTURE", "1"))] {
        assert!(seen.stdout.contains("first\nthird"), "{}", seen.stdout);
        assert_eq!((seen.stderr.as_str(), seen.stdout.matches("running").count()), ("second\n", 1));
    }
}

#[synctest::test]
#[ignore = "fixture"]
fn waits_for_input() {
    println!("ready");
    std::io::stdin().read_exact(&mut [0]).unwrap();
}

#[test]
fn nocapture_streams_and_the_child_dies_with_its_parent() {
    let mut command = fixture("waits_for_input");
    command.arg("--nocapture").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut parent = command.spawn().unwrap();
    let _still_open = parent.stdin.take();
    let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.ends_with("ready")));
    parent.kill().unwrap();
    parent.wait().unwrap();
    // The pipe ends only when the child has gone too.
    assert_eq!(lines.next(), None);
}

#[synctest::test]
#[ignore = "fixture"]
#[allow(clippy::zombie_processes, reason = "it is meant to outlive the test")]
fn leaves_a_process() {
    Command::new("cat").spawn().unwrap();
}

#[test]
fn a_process_that_keeps_the_output_open_holds_nothing_up() {
    let mut command = fixture("leaves_a_process");
    let mut parent = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut input = parent.stdin.take().unwrap();
    assert!(parent.wait().unwrap().success());
    input.write_all(b"cat is still there").unwrap();
}

/// Ends in the way that `ENDING` names.
fn end() -> ExitCode {
    #[allow(unconditional_recursion)]
    fn dive() -> u64 {
        std::hint::black_box(dive()) + 1
    }
    extern "C" fn abort() {
        std::process::abort()
    }
    println!("printed first");
    thread::sleep(HOUR);
    match env::var("ENDING").unwrap().as_str() {
        "panic" => panic!("the expected message"),
        "other panic" => panic!("something else"),
        "payload" => std::panic::panic_any(7),
        "error" => return ExitCode::from(3),
        "exit" => std::process::exit(0),
        "abort" => abort(),
        // SAFETY: the handler takes nothing and lives as long as the program.
        "abort at exit" => assert_eq!(unsafe { libc::atexit(abort) }, 0),
        "overflow" => println!("{}", dive()),
        "deadlock" => wait_for_nobody(),
        _ => {}
    }
    ExitCode::SUCCESS
}

#[synctest::test]
#[ignore = "fixture"]
fn ends() -> ExitCode {
    end()
}

#[synctest::test]
#[ignore = "fixture"]
#[should_panic]
fn ends_expecting_a_panic() {
    end();
}

#[synctest::test]
#[ignore = "fixture"]
#[should_panic(expected = "expected message")]
fn ends_expecting_a_message() {
    end();
}

#[test]
fn every_bad_ending_fails_alone_with_its_output_and_a_command() {
    let repeat = "-- --exact ends --include-ignored\n";
    for (ending, explanation) in [
        ("panic", "the clock jumps 1h"),
        ("payload", "failed at 1h of virtual time"),
        ("error", "the clock jumps 1h"),
        ("exit", "exit status: 0 before the test did"),
        ("abort", "SIGABRT"),
        ("abort at exit", "after the test, its process ended with signal: 6"),
        ("overflow", "thread 'ends'"),
        ("deadlock", "deadlock"),
    ] {
        let seen = see(fixture("ends").env("ENDING", ending)).failed();
        let seen = seen.has("printed first").has(explanation).has(repeat);
        seen.has("\n  SYNCTEST_ENTROPY=0x").has(" cargo test -p synctest --test attribute ");
    }
}

#[test]
fn only_the_bodys_own_panic_satisfies_should_panic() {
    for ending in ["panic", "other panic", "payload", "return", "exit", "abort", "deadlock"] {
        let passes = |name| see(fixture(name).env("ENDING", ending)).status.success();
        let panics = ending.contains("panic") || ending == "payload";
        assert_eq!(passes("ends_expecting_a_panic"), panics, "{ending}");
        assert_eq!(passes("ends_expecting_a_message"), ending == "panic", "{ending}");
    }
}

static CALLS: AtomicU32 = AtomicU32::new(0);

#[synctest::test]
fn statics_are_fresh() {
    assert_eq!(CALLS.fetch_add(1, SeqCst), 0);
}

#[test]
#[should_panic(expected = "NotPresent")]
fn each_function_that_a_test_calls_gets_its_own_process() {
    statics_are_fresh();
    statics_are_fresh();
    ends_expecting_a_panic();
}

#[test]
fn a_child_that_ran_no_test_is_a_failure() {
    let elsewhere = thread::Builder::new().name("no_such_test".into()).spawn(statics_are_fresh);
    let report = elsewhere.unwrap().join().unwrap_err().downcast::<String>().unwrap();
    assert!(report.contains("without running the test"), "{report}");
}

/// What a new process inherits.
fn inheritance() -> String {
    let script = "env | grep SYNCTEST; cat /proc/self/personality; ls /proc/self/fd; \
                  exec grep SigBlk /proc/self/status";
    see(Command::new("sh").args(["-c", script])).stdout.replace(char::is_whitespace, "/")
}

#[synctest::test]
#[ignore = "fixture"]
fn inherits_in_a_bubble() {
    println!("inherited={}", inheritance());
}

#[test]
#[ignore = "fixture"]
fn inherits_outside() {
    println!("inherited={}", inheritance());
}

#[test]
fn a_tests_own_children_see_nothing_of_the_harness() {
    let inherited = |name| see(fixture(name).arg("--show-output")).word_after("inherited=");
    assert_eq!(inherited("inherits_in_a_bubble"), inherited("inherits_outside"));
}

#[synctest::test]
fn a_test_may_run_its_own_binary() {
    see(fixture("prints").arg("--show-output")).passed().has("second");
}

#[synctest::test]
fn a_signal_for_the_process_reaches_the_bubble() {
    static IN_BUBBLE: AtomicU32 = AtomicU32::new(0);
    extern "C" fn handler(_: i32) {
        IN_BUBBLE.store(synctest::is_active().into(), SeqCst);
    }
    // SAFETY: the handler only stores to an atomic, and this process is the test's own.
    unsafe {
        libc::signal(libc::SIGUSR1, handler as *const () as libc::sighandler_t);
        libc::kill(libc::getpid(), libc::SIGUSR1);
    }
    synctest::sleep(Duration::from_secs(1));
    assert_eq!(IN_BUBBLE.load(SeqCst), 1);
}

#[synctest::test(start = "2017-02-28T12:00:00+02:00", time_limit = "2h")]
#[ignore = "fixture"]
fn has_options() {
    thread::spawn(wait_for_nobody);
    thread::sleep(HOUR);
    println!("calendar={}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs());
}

#[test]
fn variables_override_the_source() {
    let with = |name, value| see(fixture("has_options").arg("--show-output").env(name, value));
    with("SYNCTEST_START", "").passed().has("calendar=1488279600\n");
    with("SYNCTEST_START", "1970-01-02").passed().has("calendar=90000\n");
    with("SYNCTEST_TIME_LIMIT", "1m 30s").failed().has("\n  SYNCTEST_TIME_LIMIT='1m 30s' ");
    with("SYNCTEST_DENY_LEAKS", "1").failed();
    with("SYNCTEST_CLOCK", "fast").failed().has("SYNCTEST_CLOCK=\"fast\": expected exact");
}
