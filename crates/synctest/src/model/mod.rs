//! A bubble as plain data: its clock, timers, threads and the rule for when the clock moves.
//!
//! Nothing here is unsafe or calls the OS. What the rule must know of the kernel comes in through
//! [`Surroundings`].
#![forbid(unsafe_code)]

mod busy;
mod chooser;
mod entropy;
mod fairness;
mod footprint;
mod futexes;
mod hosts;
mod log;
pub mod net;
mod point;
mod queues;
mod retune;
mod rule;
mod run_queue;
mod scheduler;
mod script;
mod switching;
#[cfg(test)]
mod tests;
mod time;
mod timers;
pub mod tree;
mod waits;

pub use busy::{Counted, Turn};
pub use entropy::Entropy;
pub use footprint::{Footprint, WORD};
pub use point::Point;
pub use queues::Key;
pub use rule::{JUMP_LIMIT, Passage, Step, Surroundings};
pub use scheduler::{HIDDEN, Id, Model, ROOT, State};
pub use script::{Journal, MOST_SWITCHES, Steering, Switch};
pub use switching::Taken;
pub use time::{Deadline, MILLISECOND, NEVER, SECOND, Scale, Stamp, nanoseconds};
pub use waits::{Block, Recheck};
