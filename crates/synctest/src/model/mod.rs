//! A bubble as plain data: its clock, timers, threads and the rule for when time moves.
//!
//! Nothing here is unsafe or calls the OS. What the rule must know of the kernel comes in through
//! [`Surroundings`].
#![forbid(unsafe_code)]

mod busy;
mod log;
mod policy;
mod queues;
mod rule;
mod scheduler;
mod spin;
#[cfg(test)]
mod tests;
mod time;
mod timers;

pub use busy::{Busy, Turn};
pub use queues::Key;
pub use rule::{Step, Surroundings};
pub use scheduler::{Block, HIDDEN, Id, Model, ROOT, Recheck, State};
pub use spin::{LongLoop, ShortLoop, Spin, Verdict};
pub use time::{Deadline, MILLISECOND, NEVER, SECOND, Scale, Stamp, nanoseconds};
