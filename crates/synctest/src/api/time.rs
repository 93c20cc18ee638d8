//! Reading and following the bubble's clock.

use super::outside;
use crate::engine::{self, Place};
use std::time::{Duration, SystemTime};

/// Returns once every other thread of the bubble is blocked.
///
/// It never moves the clock, and any number of threads may wait at once. Use it before asserting
/// that something has happened, or that it has not. In async code, use [`idle`](crate::idle).
///
/// # Panics
///
/// Outside a bubble.
///
/// # Examples
///
/// ```
/// use std::{sync::mpsc, thread};
///
/// synctest::run(|| {
///     let (jobs, queue) = mpsc::channel();
///     let worker = thread::spawn(move || queue.recv());
///     synctest::wait();
///     assert!(!worker.is_finished());
///     jobs.send("job").unwrap();
///     synctest::wait();
///     assert!(worker.is_finished());
/// });
/// ```
#[inline]
#[track_caller]
pub fn wait() {
    let Some(()) = engine::wait() else { outside("wait()") };
}

/// Sleeps, then [`wait`]s, so that everything due by the end of the sleep has happened.
///
/// # Panics
///
/// Outside a bubble.
///
/// # Examples
///
/// ```
/// use std::{thread, time::Duration};
///
/// synctest::run(|| {
///     let timer = thread::spawn(|| thread::sleep(Duration::from_secs(30)));
///     synctest::sleep(Duration::from_secs(29));
///     assert!(!timer.is_finished());
///     synctest::sleep(Duration::from_secs(1));
///     assert!(timer.is_finished());
/// });
/// ```
#[track_caller]
pub fn sleep(duration: Duration) {
    if !is_active() {
        outside("sleep()");
    }
    std::thread::sleep(duration);
    wait();
}

/// Moves the clock to the next deadline, and returns the [`elapsed`] time.
///
/// It [`wait`]s before and after, so everything that is due at that time has happened. If no thread
/// or timer has a deadline, the clock stays where it is and the result is `None`.
///
/// A deadline is one that the operating system was given. An async runtime gives only that of its
/// earliest timer, and may wake before a distant one to sort its timers. In async code, call this
/// from a thread that runs no tasks.
///
/// # Panics
///
/// Outside a bubble.
///
/// # Examples
///
/// ```
/// use std::{iter, thread, time::Duration};
///
/// synctest::run(|| {
///     thread::spawn(|| {
///         for delay in [1, 2, 4] {
///             thread::sleep(Duration::from_secs(delay));
///         }
///     });
///     let times: Vec<_> = iter::from_fn(synctest::step).map(|time| time.as_secs()).collect();
///     assert_eq!(times, [1, 3, 7]);
/// });
/// ```
#[track_caller]
pub fn step() -> Option<Duration> {
    let Some(elapsed) = engine::step() else { outside("step()") };
    elapsed
}

/// The virtual time since the bubble started.
///
/// # Panics
///
/// Outside a bubble.
///
/// # Examples
///
/// ```
/// use std::{thread, time::Duration};
///
/// synctest::run(|| {
///     thread::sleep(Duration::from_secs(3600));
///     assert_eq!(synctest::elapsed(), Duration::from_secs(3600));
/// });
/// ```
#[must_use]
#[track_caller]
pub fn elapsed() -> Duration {
    let Some(elapsed) = engine::elapsed() else { outside("elapsed()") };
    elapsed
}

/// Whether the calling thread is in a bubble, counting one that `cargo synctest` or
/// `synctest run` put around the program.
///
/// # Examples
///
/// ```
/// assert!(synctest::run(synctest::is_active));
/// ```
#[must_use]
pub fn is_active() -> bool {
    engine::place() != Place::Outside
}

/// Steps the bubble's calendar forwards or backwards, as NTP would.
///
/// [`Instant`](std::time::Instant), [`elapsed`] and waits on the monotonic clock are unaffected.
///
/// # Panics
///
/// Outside a bubble.
///
/// # Examples
///
/// ```
/// use std::time::{Duration, SystemTime};
///
/// synctest::run(|| {
///     let issued = SystemTime::now();
///     synctest::set_system_time(issued - Duration::from_secs(60));
///     assert!(issued.elapsed().is_err());
///     assert_eq!(synctest::elapsed(), Duration::ZERO);
/// });
/// ```
#[track_caller]
pub fn set_system_time(time: SystemTime) {
    let Some(()) = engine::set_system_time(time) else { outside("set_system_time()") };
}
