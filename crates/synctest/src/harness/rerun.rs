//! The search for a bubble that shares its process.
//!
//! Such a bubble cannot have fresh state, and its body can be called only once. So the whole test
//! runs again for each seed, just as the command that replays the seed will run it.

use super::launch::{self, Capture, Process, Run};
use super::protocol::{Stage, Work};
use super::repeat::{self, Drawn};
use super::search::Search;
use super::{fail, files, libtest};
use crate::report::Repeat;
use std::cell::RefCell;
use std::process::Stdio;
use std::sync::Once;
use std::{env, io, thread};
use synctest_options::{Options, variable};

/// Returns if the calling test passes under `count` seeds from `first`.
#[track_caller]
pub fn search(first: u64, count: u64, source: &Options) {
    thread_local! {
        /// The ranges that this test has passed. Its later bubbles were part of those runs.
        static PASSED: RefCell<Vec<(u64, u64)>> = const { RefCell::new(Vec::new()) };
    }
    if PASSED.with_borrow(|passed| passed.contains(&(first, count))) {
        return;
    }
    let caller = thread::current();
    let test = libtest::test_name(&caller);
    let is_runnable = test.is_some() || caller.name() == Some("main");
    match if is_runnable { conclude(first, count, test) } else { Ok(None) } {
        Ok(Some((seed, run, Some(finding)))) => report(test, seed, &run, finding),
        Ok(Some(_)) => {}
        Ok(None) => refuse(source),
        Err(error) => fail::test(&format!("synctest: cannot search: {error}")),
    }
    PASSED.with_borrow_mut(|passed| passed.push((first, count)));
}

/// The search's conclusion, unless running `test` again leads to no bubble.
fn conclude(
    first: u64,
    count: u64,
    test: Option<&str>,
) -> io::Result<Option<(u64, Run, Option<String>)>> {
    let search = Search::new(first, count).map_err(io::Error::other)?;
    let (run, fails) = (|seed| run(test, seed), |run: &Run| !run.exit.success());
    let first = run(first)?;
    if !fails(&first) && first.status.stage == Stage::Unstarted {
        return Ok(None);
    }
    let progress = search.progress_lines(test.unwrap_or("main"));
    search.conclude(first, run, || Ok(run), fails, progress).map(Some)
}

/// Runs `test`, or else the whole program.
fn run(test: Option<&str>, seed: u64) -> io::Result<Run> {
    let mut command = launch::this_program();
    match test {
        Some(name) => command.args(libtest::select(name)),
        None => command.args(env::args_os().skip(1)),
    };
    command.env(variable("seed"), seed.to_string()).env(variable("schedules"), "1");
    Process::launch(command.stdin(Stdio::null()), Work::Rerun, Capture::Both)?.wait()
}

#[track_caller]
fn report(test: Option<&str>, seed: u64, run: &Run, finding: String) -> ! {
    let output = String::from_utf8_lossy(&run.output);
    let output = format!("{}The process ended with {}.", output.trim_start(), run.exit);
    let mut report = finding + " It printed:\n";
    // Marked, so that its own `test result:` line is not taken for this program's.
    report.extend(output.lines().map(|line| format!("\n  | {line}")));
    let command = repeat::command(test, Drawn { seed: Some(seed), entropy: None });
    report.extend(command.map(|command| format!("\n\n{}", Repeat(&command))));
    // A whole program that failed by itself may be a doctest that should panic.
    assert!(test.is_some() || run.status.inner_failure.is_some(), "{report}");
    fail::test(&report)
}

/// Only the test's own thread knows which test to run again.
#[track_caller]
fn refuse(source: &Options) {
    const ADVICE: &str = "start it on the test's own thread, or use #[synctest::test]";
    static NOTICE: Once = Once::new();
    if source.schedules.is_some() {
        fail::test(&format!("synctest: cannot search this bubble: {ADVICE}"));
    }
    NOTICE.call_once(|| {
        let notice = format!(
            "synctest: SYNCTEST_SCHEDULES does not apply to a bubble that a spawned thread starts, \
             so it runs one seed. To search it, {ADVICE}."
        );
        files::say(libc::STDERR_FILENO, notice);
    });
}
