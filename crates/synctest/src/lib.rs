//! Virtual time for tests of unmodified code.
//!
//! A **bubble** is a group of threads with its own clock. Work takes no time. The clock **jumps**
//! to the next deadline only when every thread is blocked and nothing is on its way to one of
//! them. Threads, async runtimes, sockets and C libraries all follow it, as they are.
//!
//! ```
//! use std::sync::mpsc;
//! use std::time::Duration;
//!
//! #[synctest::test]
//! # fn registered() {}
//! # synctest::run(a_silent_server_times_out);
//! fn a_silent_server_times_out() {
//!     let (_server, replies) = mpsc::channel::<String>();
//!     assert!(replies.recv_timeout(Duration::from_secs(60)).is_err());
//!     assert_eq!(synctest::elapsed(), Duration::from_secs(60));
//! }
//! ```
//!
//! # Starting a bubble
//!
//! | | Runs | Statics and global pools | A deadlock or a limit |
//! |---|---|---|---|
//! | [`#[synctest::test]`](test) | in a process of its own | fresh | fails that test |
//! | [`run`], [`block_on`] | on the calling thread | shared with other tests | ends the process |
//! | [`Bubble::try_run`] | on a new thread | shared with other tests | is returned |
//!
//! Prefer the attribute. Every thread that a bubble's thread starts is in the bubble too.
//!
//! # When nothing can run
//!
//! The first of these that applies happens.
//!
//! 1. Timers that are due fire, and I/O that is ready is collected.
//! 2. If the kernel has yet to deliver something between the bubble's own sockets, or another test
//!    may hold a static lock that a thread waits for, the bubble waits with the clock still.
//! 3. Whoever is in [`wait`] or [`idle`] is released.
//! 4. If the **outside** may yet act, the clock follows real time until that ends. That is chiefly
//!    a descendant process that has not exited, or a terminal, socket or pipe that a thread waits
//!    on and whose other end is not the bubble's. See [`Bubble::outside_patience`].
//! 5. If there is a deadline, the clock jumps exactly to it.
//! 6. Otherwise the bubble fails with a deadlock.
//!
//! A busy loop ends as it would on a real machine. It lets other threads run, and past an
//! allowance it moves the clock, never across a deadline.
//!
//! # Endings
//!
//! When the body returns, the clock stops and the other threads run until they end or block. One
//! that is still there is a **leftover**. Under the attribute it dies with the process, and under
//! [`run`] it is a failure. A heartbeat can hide a hang, so a bubble with no
//! [`time_limit`](Bubble::time_limit) fails after 10 million jumps.
//!
//! # Seeds
//!
//! One thread runs at a time. A **seed** fixes which, the order of timers that are due together,
//! and the operating system's entropy. Seed 0 is first-come order. With no seed the order is the
//! same, but each bubble has fresh entropy, which a failure's printed command replays.
//!
//! A **search** tries many seeds and reports the lowest that fails: see [`Bubble::schedules`].
//! Threads switch only at calls that reach the operating system, so a search does not explore the
//! orders of atomics.
//!
//! # Options
//!
//! Each method of [`Bubble`] is also an option of the attribute and an environment variable:
//! `time_limit` is `SYNCTEST_TIME_LIMIT`. A variable overrides the source. The variables are read
//! once in each process, and an invalid one fails every bubble with its name and value.
//!
//! # Platforms
//!
//! Bubbles run on Linux with dynamically linked glibc, on x86-64 and, untested, on aarch64.
//! Elsewhere this crate still compiles: tests with the attribute are ignored with the reason, and
//! [`run`] panics.
#![warn(missing_docs)]
// Users compile this crate unoptimised, where each of the helpers that these ask for is a call.
#![allow(clippy::question_mark, clippy::redundant_pattern_matching)]
#![allow(clippy::manual_is_multiple_of, clippy::implicit_saturating_sub)]
#![cfg_attr(not(supported), allow(dead_code, unused_imports))]

mod api;
mod event;
mod report;

#[cfg(supported)]
mod calls;
#[cfg(supported)]
mod config;
#[cfg(supported)]
mod engine;
#[cfg(supported)]
mod entry;
#[cfg(supported)]
mod harness;
#[cfg(supported)]
mod heap;
#[cfg(supported)]
mod model;
#[cfg(supported)]
mod sys;

#[cfg(not(supported))]
mod unsupported;
#[cfg(not(supported))]
use unsupported::{engine, harness};

pub use api::{
    Bubble, block_on, elapsed, idle, is_active, net, run, set_system_time, sleep, step, wait,
};
pub use report::Failure;
pub use synctest_options::{Clock, Latency};

/// Runs a test in a bubble that has a process to itself.
///
/// Statics, global pools and lazily started threads are fresh, and leftovers die with the process.
/// A test that exits, aborts or overflows its stack fails alone. Otherwise it behaves as
/// `#[test]` does: captured output, filters, `ignore`, `should_panic`, and a `Result` or any other
/// [`Termination`](std::process::Termination) type. Only the body's own panic satisfies
/// `should_panic`: a deadlock, a limit or a crash never does.
///
/// ```
/// use std::time::{Duration, SystemTime};
///
/// #[synctest::test(start = "2017-02-28T10:00:00Z", time_limit = "2h", schedules = 100)]
/// # fn registered() {}
/// # synctest::run(a_token_expires);
/// fn a_token_expires() {
///     let expiry = SystemTime::now() + Duration::from_secs(3600);
///     std::thread::sleep(Duration::from_secs(3600));
///     assert!(SystemTime::now() >= expiry);
/// }
/// ```
///
/// # Options
///
/// A bad option is a compile error. A `SYNCTEST_` environment variable overrides the source.
///
/// | Option | Meaning |
/// |---|---|
/// | `seed = 7` | The schedule, the order of ties and the entropy. |
/// | `schedules = 500` | Search that many seeds, each from fresh state, on all cores. |
/// | `start = "2017-02-28T10:00:00Z"` or `"now"` | What the calendar reads at the start. |
/// | `time_limit = "1h"` | Fail if the clock would pass this. |
/// | `clock = "ticking"` | `exact`, `ticking` or `real`: see [`Clock`]. |
/// | `outside_patience = "200ms"` | See [`Bubble::outside_patience`]. |
/// | `latency = "50ms"` or `"0ms..80ms"` | See [`Bubble::latency`]. |
/// | `children = "outside"` | Leave child processes on real time. By default they are in the bubble. |
/// | `deny_leaks` | Fail if a thread or a child process outlives the body. |
/// | `trace = "timeline.svg"` | See [`Bubble::trace`]. |
///
/// # With other attributes
///
/// An `async fn` runs under [`block_on`], unless an attribute such as `#[tokio::test]` gives it a
/// runtime. That attribute, rstest's and test-case's may stand before or after this one, and what
/// they add runs inside the bubble. `#[serial]` still excludes other tests, in either order.
#[cfg(feature = "macros")]
pub use synctest_macros::test;

/// Leaves a test as it is. On other targets, it marks the test as ignored.
#[cfg(supported)]
#[doc(hidden)]
#[macro_export]
macro_rules! __where_supported {
    ($test:item) => {
        $test
    };
}

/// What the attribute and the commands need. It may change in any release.
#[doc(hidden)]
pub mod __private {
    #[cfg(supported)]
    pub use crate::harness::{ambient, files, launch, libtest, protocol, repeat, search, trace};
    pub use crate::harness::{runs_body, test};
    pub use crate::report::{Plain, Repeat, count};
    pub use synctest_options as options;
}
