//! The search for a bubble that shares its process.
//!
//! Such a bubble cannot have fresh state, and its body can be called only once. So the whole test
//! runs again for each seed, just as the command that replays the seed will run it.

use super::search::Search;
use super::{files, libtest, repeat};
use crate::report::Repeat;
use std::cell::RefCell;
use std::process::Stdio;
use std::sync::Once;
use std::{env, io, thread};
use synctest_options::{Options, variable};

/// Returns if the calling test passes under every seed of `options`.
#[track_caller]
pub fn search(options: &Options, source: &Options) {
    thread_local! {
        /// The ranges that this test has passed. Its later bubbles were part of those runs.
        static PASSED: RefCell<Vec<(u64, u64)>> = const { RefCell::new(Vec::new()) };
    }
    let range = (options.seed.unwrap_or(0), options.schedules.unwrap_or(1));
    if PASSED.with_borrow(|passed| passed.contains(&range)) {
        return;
    }
    let caller = thread::current();
    let test = libtest::test_name(&caller);
    let search = Search::new(range.0, range.1).unwrap_or_else(|error| panic!("synctest: {error}"));
    let found = match (test, caller.name()) {
        (None, name) if name != Some("main") => Err(io::ErrorKind::Unsupported.into()),
        _ => find(&search, test),
    };
    match found {
        Ok(None) => {}
        Ok(Some(found)) => fail(&search, &found, repeat::command(test, found.seed, source.seed)),
        Err(error) if error.kind() == io::ErrorKind::Unsupported => refuse(source),
        Err(error) => panic!("synctest: cannot run the test again for a search: {error}"),
    }
    PASSED.with_borrow_mut(|passed| passed.push(range));
}

/// The lowest failing seed.
struct Found {
    seed: u64,
    output: String,
    repeated: bool,
}

fn find(search: &Search, test: Option<&str>) -> io::Result<Option<Found>> {
    let progress = search.progress_lines(test.unwrap_or("main"));
    let Some((seed, output)) = search.lowest_failing(|| Ok(|seed| run(test, seed)), progress)?
    else {
        return Ok(None);
    };
    let replay = run(test, seed)?;
    Ok(Some(Found { seed, repeated: replay.is_some(), output: replay.unwrap_or(output) }))
}

/// Runs `test`, or else the whole program, and returns its output if it fails.
fn run(test: Option<&str>, seed: u64) -> io::Result<Option<String>> {
    let output = files::memory_file()?;
    let mut command = libtest::this_program();
    match test {
        Some(name) => command.args(libtest::select(name)),
        None => command.args(env::args_os().skip(1)),
    };
    command.env(variable("seed"), seed.to_string()).env(variable("schedules"), "1");
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    let status = command.status()?;
    let output = files::take_text(&output)?;
    if test.is_some() && output.lines().any(|line| line == "running 0 tests") {
        return Err(io::ErrorKind::Unsupported.into());
    }
    Ok((!status.success()).then(|| format!("{output}The process ended with {status}.")))
}

#[track_caller]
fn fail(search: &Search, found: &Found, command: Option<String>) -> ! {
    let mut report = search.finding(found.seed, found.repeated) + " It printed:\n";
    // Marked, so that its own `test result:` line is not taken for this program's.
    report.extend(found.output.trim_start().lines().map(|line| format!("\n  | {line}")));
    report.extend(command.map(|command| format!("\n\n{}", Repeat(&command))));
    // A panic from here would pass a test that should panic.
    if found.output.contains(" - should panic ... ") {
        files::say(libc::STDERR_FILENO, report);
        std::process::exit(libtest::FAILED);
    }
    panic!("{report}")
}

/// Only the test's own thread knows which test to run again.
#[track_caller]
fn refuse(source: &Options) {
    const ADVICE: &str = "start it on the test's own thread, or use #[synctest::test]";
    static NOTICE: Once = Once::new();
    assert!(source.schedules.is_none(), "synctest: cannot search this bubble: {ADVICE}");
    NOTICE.call_once(|| {
        let notice = format!(
            "synctest: SYNCTEST_SCHEDULES does not apply to a bubble that a spawned thread starts, \
             so it runs one seed. To search it, {ADVICE}."
        );
        files::say(libc::STDERR_FILENO, notice);
    });
}
