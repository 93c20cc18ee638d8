//! The ways in which a case records what a call did.

use std::io::Error;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use synctest_conformance::settle::settle;
use synctest_conformance::time::ms;

/// The timeout of a wait that should expire.
pub const BRIEF: Duration = ms(BRIEF_MS as u64);
pub const BRIEF_MS: i32 = 20;

/// Records the value of each expression.
macro_rules! see {
    ($($value:expr),+ $(,)?) => {{
        $(synctest_conformance::transcript::record(stringify!($value), &$value);)+
    }};
}

/// Records the result or errno of each call.
macro_rules! call {
    ($($call:expr),+ $(,)?) => {{
        $(synctest_conformance::transcript::record(stringify!($call), &outcome!($call));)+
    }};
}

/// Records a call that should take `BRIEF`.
macro_rules! expires {
    ($call:expr) => {
        synctest_conformance::transcript::record(
            stringify!($call),
            &crate::observe::takes_brief(|| outcome!($call)),
        )
    };
}

/// Records a call that should block until another thread has done `$action`.
macro_rules! woken {
    ($call:expr, $action:expr) => {
        synctest_conformance::transcript::record(
            stringify!($call),
            &crate::observe::woken_by(|| $action, || outcome!($call)),
        )
    };
}

macro_rules! outcome {
    ($call:expr) => {
        crate::observe::outcome(i64::try_from($call).unwrap())
    };
}

pub fn outcome(result: i64) -> Result<i64, String> {
    if result == -1 { Err(Error::last_os_error().to_string()) } else { Ok(result) }
}

/// A bubble must take exactly `BRIEF`. The kernel counts some timeouts in ticks, and may be late.
#[track_caller]
pub fn takes_brief<T>(call: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = call();
    let taken = start.elapsed();
    assert!(if synctest::is_active() { taken == BRIEF } else { taken >= BRIEF / 2 }, "{taken:?}");
    result
}

#[track_caller]
pub unsafe fn woken_by<T, U>(action: impl FnOnce() -> U, call: impl FnOnce() -> T) -> T {
    let acted = AtomicBool::new(false);
    let actor = start(|| {
        settle();
        acted.store(true, SeqCst);
        action();
    });
    let result = call();
    let blocked = acted.load(SeqCst);
    actor.join().unwrap();
    assert!(blocked, "the call did not block");
    result
}

/// Starts a thread that shares raw pointers and borrows. Join it while they are valid.
pub unsafe fn start<T: Send>(body: impl FnOnce() -> T) -> JoinHandle<T> {
    struct Shared<F>(F);
    // SAFETY: a case orders its threads' accesses itself, as a C program does.
    unsafe impl<F> Send for Shared<F> {}
    let body = Shared(body);
    let run = move || {
        let whole = body;
        whole.0()
    };
    thread::Builder::new().spawn_unchecked(run).unwrap()
}

/// Starts a thread, and returns once it has blocked.
pub unsafe fn blocked<T: Send>(body: impl FnOnce() -> T) -> JoinHandle<T> {
    let thread = start(body);
    settle();
    thread
}

/// Runs `body` to its end on another thread.
pub unsafe fn elsewhere<T: Send>(body: impl FnOnce() -> T) -> T {
    start(body).join().unwrap()
}
