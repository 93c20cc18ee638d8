//! Durations, and the C forms of them.

use libc::{clockid_t, timespec, timeval};
use std::time::Duration;

/// Long enough that a test which really waited for it would be noticed.
pub const HOUR: Duration = secs(3600);

/// Whole seconds.
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Whole milliseconds.
pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// `length` as a `timespec`.
pub fn spec(length: Duration) -> timespec {
    timespec { tv_sec: length.as_secs() as i64, tv_nsec: length.subsec_nanos().into() }
}

/// `length` as a `timeval`.
pub fn val(length: Duration) -> timeval {
    timeval { tv_sec: length.as_secs() as i64, tv_usec: length.subsec_micros().into() }
}

/// The length of a `timespec` that is not negative.
pub fn length(time: timespec) -> Duration {
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// What `clock` reads.
pub fn now(clock: clockid_t) -> Duration {
    let mut time = spec(Duration::ZERO);
    // SAFETY: `time` is valid for writes.
    assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
    length(time)
}

/// What `clock` will read after `delay`.
pub fn deadline(clock: clockid_t, delay: Duration) -> timespec {
    spec(now(clock) + delay)
}

/// Asserts that `work` takes exactly `expected` of virtual time, and returns its result.
#[track_caller]
pub fn takes<T>(expected: Duration, work: impl FnOnce() -> T) -> T {
    let start = synctest::elapsed();
    let result = work();
    assert_eq!(synctest::elapsed() - start, expected);
    result
}
