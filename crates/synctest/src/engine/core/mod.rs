//! The parts of a bubble together, and the one way to switch between its threads.

mod failure;
mod handle;
mod parts;
pub mod real_time;
mod schedule;
mod state;
mod survey;
mod world;

pub use failure::stop;
pub use handle::Handle;
pub use state::{Engine, Errand, Fatal, Process, Rescue};
pub use survey::{living, summary, survey, timeline};
