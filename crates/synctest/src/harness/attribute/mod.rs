//! What `#[synctest::test]` expands to: the test runs again, in a process of its own.
//!
//! The **parent** is the process that libtest runs all the tests in. The **child** is the same
//! program, asked for this one test. Both arrive in [`test`], and only the child runs the body.

mod child;
mod parent;
mod signals;
mod spawn;
mod task;
mod verdict;

use super::in_process::NESTED;
use super::settings;
use crate::engine::{self, Place};
use std::cell::Cell;
use std::process::ExitCode;
use std::thread;
use synctest_options::Options;
use task::Task;
use verdict::{ShouldPanic, Verdict};

/// One call of a function that has the attribute.
struct Test<'a> {
    /// The name that libtest knows the calling test by.
    name: &'a str,
    /// How many such functions that test has called before. It is zero unless it calls another.
    earlier: u64,
    options: Options,
    source_seed: Option<u64>,
    should_panic: ShouldPanic<'a>,
    body: fn() -> ExitCode,
}

/// Runs `body` in a bubble in a new process, and ends so that libtest gives the right result.
pub fn test(options: &[(&str, &str)], should_panic: ShouldPanic<'_>, body: fn() -> ExitCode) {
    thread_local!(static CALLS: Cell<u64> = const { Cell::new(0) });
    let thread = thread::current();
    let (name, earlier) = (thread.name().unwrap_or_default(), CALLS.replace(CALLS.get() + 1));
    let verdict = match resolve(options) {
        Ok((options, source_seed)) => {
            let test = Test { name, earlier, options, source_seed, should_panic, body };
            match Task::received() {
                // That call has had a process of its own.
                Some(task) if earlier < task.earlier => return,
                Some(task) => child::run(&test, &task),
                None => parent::run(&test),
            }
        }
        Err(message) => Verdict::failed(message),
    };
    verdict.deliver(should_panic);
}

/// Whether [`test`] would run the body in this process.
pub fn runs_body() -> bool {
    Task::received().is_some() || parent::under_debugger()
}

/// The test's options under the environment's, and the seed that the source gives.
fn resolve(options: &[(&str, &str)]) -> Result<(Options, Option<u64>), String> {
    if engine::place() == Place::Bubble {
        return Err(NESTED.to_owned());
    }
    let mut source = Options::default();
    options.iter().try_for_each(|(name, text)| source.set(name, text))?;
    let options = settings::resolve(&source).map_err(|message| format!("synctest: {message}"))?;
    Ok((options, source.seed))
}
