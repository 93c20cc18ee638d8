//! What `#[synctest::test]` expands to: the test runs again, in a process of its own.
//!
//! The **parent** is the process that libtest runs all the tests in. The **child** is the same
//! program, asked for this one test. Both arrive in [`test`], and only the child runs the body.

mod child;
#[cfg(sanitizer)]
mod leaks;
mod parent;
#[cfg(target_arch = "x86_64")]
mod rewinding;
mod signals;
mod verdict;

use super::in_process::NESTED;
use super::protocol::{Body, Orders, Work};
use super::{launch, settings};
use crate::engine::{self, Place};
use std::cell::Cell;
use std::os::fd::RawFd;
use std::process::ExitCode;
use std::thread;
use synctest_options::Options;
use verdict::{ShouldPanic, Verdict};

/// One call of a function that has the attribute.
struct Test<'a> {
    /// The name that libtest knows the calling test by.
    name: &'a str,
    /// How many such functions that test has called before. It is zero unless it calls another.
    earlier: u64,
    options: Options,
    should_panic: ShouldPanic<'a>,
    body: fn() -> ExitCode,
}

/// Runs `body` in a bubble in a new process, and ends so that libtest gives the right result.
pub fn test(options: &[(&str, &str)], should_panic: ShouldPanic<'_>, body: fn() -> ExitCode) {
    thread_local!(static CALLS: Cell<u64> = const { Cell::new(0) });
    assert!(engine::place() != Place::Bubble, "{NESTED}");
    let thread = thread::current();
    let (name, earlier) = (thread.name().unwrap_or_default(), CALLS.replace(CALLS.get() + 1));
    let verdict = resolve(options).and_then(|options| {
        let test = Test { name, earlier, options, should_panic, body };
        match orders() {
            // That call has had a process of its own.
            Some((orders, _)) if earlier < orders.earlier => Ok(None),
            Some((orders, status)) => child::run(&test, orders, status),
            None => parent::run(&test).map(Some),
        }
    });
    match verdict {
        Ok(Some(verdict)) => verdict.deliver(should_panic),
        Ok(None) => {}
        Err(message) => Verdict::failed(format!("synctest: {message}")).deliver(should_panic),
    }
}

/// Whether [`test`] would run the body in this process.
pub fn runs_body() -> bool {
    orders().is_some() || parent::under_debugger()
}

/// This process's orders and its status file, if it is a child.
fn orders() -> Option<(&'static Body, RawFd)> {
    match launch::orders_from_parent()? {
        Orders { work: Work::Body(body), status, .. } => Some((body, *status)),
        _ => None,
    }
}

/// The test's options under the environment's.
fn resolve(options: &[(&str, &str)]) -> Result<Options, String> {
    let mut source = Options::default();
    options.iter().try_for_each(|(name, text)| source.set(name, text))?;
    settings::resolve(&source)
}
