//! Virtual time for tests of unmodified code.
//!
//! A test runs in a **bubble**, which is a group of threads with a clock of its own. Work takes no
//! time on that clock. When every thread is blocked and nothing is on its way to one of them, the
//! clock **jumps** to the next deadline. Threads, async runtimes, sockets, C libraries and child
//! processes all follow it, with no change to their code.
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
//! | | The body runs | Statics are | Child processes are | A deadlock or a limit |
//! |---|---|---|---|---|
//! | [`#[synctest::test]`](test) | in a process of its own | fresh | in the bubble | fails that test |
//! | [`run`], [`block_on`] | on the calling thread | shared with other tests | on real time | ends the process |
//! | [`Bubble::try_run`] | on a new thread | shared with other tests | on real time | is returned |
//!
//! Prefer the attribute. Every thread that a bubble's thread starts is in the bubble too.
//!
//! # In a test
//!
//! | To | Call |
//! |---|---|
//! | Read the virtual time since the start | [`elapsed`] |
//! | Let everything else run until it blocks, before an assertion | [`wait`], or [`idle`] in async code |
//! | Sleep, and let everything that is then due happen | [`sleep`] |
//! | Move to the next deadline | [`step`] |
//! | Set the calendar forwards or backwards | [`set_system_time`] |
//! | Add hosts, latency, partitions and crashes | [`net`] |
//!
//! # When the clock moves
//!
//! The clock jumps only when nothing could act first. So it does not jump while the **outside** may
//! answer, as when a thread waits on a socket to a server that was already running. It then follows
//! real time, unless you set [`outside_patience`](Bubble::outside_patience).
//!
//! Only waiting is skipped. A busy loop ends as it would on a real machine: it lets other threads
//! run, and after a while it begins to move the clock, though never across a deadline.
//!
//! # How a bubble ends
//!
//! When the body returns, the clock stops and the other threads run until they end or block. A
//! thread that is still there is a **leftover**. Under the attribute it ends with the process, and
//! under [`run`] it is a failure.
//!
//! If every thread is blocked and none has a deadline, the bubble fails with a deadlock. Its report
//! gives the line at which each thread waits, and in a debug build each async task. A heartbeat can
//! hide a hang, so a bubble with no [`time_limit`](Bubble::time_limit) also fails after 10 million
//! jumps. Blocked threads cannot be unwound, so neither failure runs any destructors.
//!
//! # Finding races
//!
//! One thread runs at a time. A **seed** fixes which one, the order of timers that are due together,
//! and the random numbers from the operating system. With no seed, threads run in first-come order
//! and the random numbers are fresh. A failure prints a command that repeats it either way.
//!
//! A **search** runs a test under many seeds, which switch threads at locks, atomics and I/O. It
//! reports the lowest seed that fails, with the few switches that the failure needs. Ask for one with
//! `#[synctest::test(schedules = 1000)]` or `SYNCTEST_SCHEDULES=1000 cargo test`. A search samples
//! orders and does not model weak memory, so one that passes is no proof.
//!
//! # Options
//!
//! The options are listed under [the attribute](test#options), and [`Bubble`] has methods for them.
//! Each is also an environment variable, which overrides the source: `time_limit` is
//! `SYNCTEST_TIME_LIMIT`. An invalid variable fails every bubble with its name and value.
//!
//! # Platforms
//!
//! Bubbles run on Linux with dynamically linked glibc, on x86-64 and aarch64. Elsewhere this crate
//! still compiles: tests with the attribute are ignored with the reason, and [`run`] panics.
//!
//! The repository's `docs` folder has the manual, which begins with a tutorial.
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
