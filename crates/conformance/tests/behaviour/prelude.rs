//! What most of these tests use.

pub use std::io::{ErrorKind, Read, Write};
pub use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
pub use std::sync::{Arc, Condvar, Mutex, mpsc};
pub use std::thread::{self, JoinHandle, sleep};
pub use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
pub use synctest::elapsed;
pub use synctest_conformance::fixture::{self, Run};
pub use synctest_conformance::net::*;
pub use synctest_conformance::time::*;

pub const NO_TIME: Duration = Duration::ZERO;

/// Does `action` on a new thread once `delay` has passed.
pub fn after<T: Send + 'static>(
    delay: Duration,
    action: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    thread::spawn(move || {
        sleep(delay);
        action()
    })
}

/// A flag that goes up once `delay` has passed.
pub fn raised_after(delay: Duration) -> &'static AtomicBool {
    let flag: &AtomicBool = Box::leak(Box::default());
    after(delay, || flag.store(true, SeqCst));
    flag
}

/// Runs `body(0)` to `body(N - 1)` on a thread each, and returns their results.
pub fn side_by_side<T: Send, const N: usize>(body: impl Fn(u64) -> T + Sync) -> [T; N] {
    thread::scope(|scope| {
        let body = &body;
        std::array::from_fn(|index| scope.spawn(move || body(index as u64)))
            .map(|thread| thread.join().unwrap())
    })
}

/// Asserts that the clock is at `time`, or at most `slack` past it.
#[track_caller]
pub fn assert_about(time: Duration, slack: Duration) {
    let now = elapsed();
    assert!((time..=time + slack).contains(&now), "{now:?} is not within {slack:?} after {time:?}");
}

/// Asserts that nothing holds the clock. If something does, the test would take a day.
#[track_caller]
pub fn assert_jumps() {
    takes(HOUR * 24, || sleep(HOUR * 24));
}

pub fn is_readable_within(fd: i32, timeout: Duration) -> bool {
    let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: there is one entry.
    unsafe { libc::poll(&mut entry, 1, timeout.as_millis() as i32) == 1 }
}
