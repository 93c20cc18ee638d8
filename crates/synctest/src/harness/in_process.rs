//! Bubbles that share their process: `run` and `try_run`.

use super::settings;
use crate::config::Config;
use crate::engine::{self, Outcome, Place, Process};
use crate::report::Failure;
use std::io::Write;
use std::{panic, thread};
use synctest_options::Options;

/// Runs `body` in a bubble on the calling thread.
#[track_caller]
pub fn run<T>(source: &Options, body: impl FnOnce() -> T) -> T {
    let fatal = |failure: Failure| {
        let _ = writeln!(std::io::stderr(), "{failure}");
        std::process::exit(101)
    };
    match finish(engine::run(&prepare(source), &fatal, body)) {
        Ok(value) => value,
        Err(failure) => panic!("{failure}"),
    }
}

/// Runs `body` in a bubble on a new thread.
#[track_caller]
pub fn try_run<T: Send + 'static>(
    source: &Options,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Box<Failure>> {
    finish(engine::supervise(&prepare(source), Process::Shared, body))
}

#[track_caller]
fn prepare(source: &Options) -> Config {
    assert!(engine::place() != Place::Bubble, "a bubble cannot start inside another bubble");
    let options = settings::resolve(source).unwrap_or_else(|message| panic!("{message}"));
    settings::config(&options, thread::current().name().unwrap_or_default())
}

fn finish<T>(outcome: Outcome<T>) -> Result<T, Box<Failure>> {
    Ok(outcome?.0.unwrap_or_else(|payload| panic::resume_unwind(payload)))
}
