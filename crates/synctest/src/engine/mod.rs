//! Runs bubbles.
#![allow(unused_variables)]

use crate::config::Config;
use crate::report::{Failure, Summary, Timeline};
use std::time::{Duration, SystemTime};

/// What a bubble leaves behind.
pub struct Ending {
    /// Its totals.
    pub summary: Summary,
    /// Its events, if it was tracing or its body panicked. A failure carries its own.
    pub timeline: Option<Timeline>,
}

/// What the body returned or panicked with, unless the bubble failed.
pub type Outcome<T> = Result<(std::thread::Result<T>, Ending), Box<Failure>>;

/// Takes a failure that cannot be returned, and ends the process. Runs outside the bubble.
pub type Fatal<'a> = &'a dyn Fn(Failure) -> std::convert::Infallible;

/// Whether a bubble has its process to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    /// Other tests may run beside it. Leftovers are a failure, and live on outside.
    Shared,
    /// Leftovers stay blocked until the process ends.
    Own,
}

/// Where the calling thread is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In no bubble.
    Outside,
    /// In the bubble that a command put around the whole program. It may start one of its own.
    Ambient,
    /// In a bubble that the program started.
    Bubble,
}

/// Runs `body` in a bubble on the calling thread. Only a leftover is returned as a failure: a
/// stuck body cannot be abandoned, so the other failures go to `fatal`.
pub fn run<T>(config: &Config, fatal: Fatal<'_>, body: impl FnOnce() -> T) -> Outcome<T> {
    unimplemented!()
}

/// Runs `body` in a bubble, on a new thread with the caller's name.
pub fn supervise<T: Send + 'static>(
    config: &Config,
    process: Process,
    body: impl FnOnce() -> T + Send + 'static,
) -> Outcome<T> {
    unimplemented!()
}

/// Ends the process normally after `supervise` with `Process::Own`. Exit handlers may join leftovers.
pub fn exit(code: i32) -> ! {
    unimplemented!()
}

/// Puts the calling thread, for good, in an ambient bubble whose clock has already run `elapsed`.
/// With `may_serve`, a program that waits only for clients gets a notice instead of a deadlock.
pub fn adopt(config: &Config, elapsed: Duration, may_serve: bool, fatal: Fatal<'static>) {
    unimplemented!()
}

/// The state of the calling thread's ambient bubble, for when its process exits or execs. With
/// `exiting` and `deny_leaks`, leftovers go to the bubble's `fatal` first.
pub fn ambient_ending(exiting: bool) -> Option<Ending> {
    unimplemented!()
}

/// Whether this copy of synctest comes first in the process's symbol order, and so does the work.
pub fn is_first_copy() -> bool {
    unimplemented!()
}

/// Where the calling thread is.
pub fn place() -> Place {
    Place::Outside
}

/// Virtual time since the start of the calling thread's bubble.
pub fn elapsed() -> Option<Duration> {
    unimplemented!()
}

/// Returns once every other thread is blocked. `None` outside a bubble.
pub fn wait() -> Option<()> {
    unimplemented!()
}

/// Steps the calendar. `None` outside a bubble.
pub fn set_system_time(time: SystemTime) -> Option<()> {
    unimplemented!()
}
