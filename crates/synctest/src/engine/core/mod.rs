//! The parts of a bubble together, and the one way to switch between its threads.

pub mod baton;
mod choosing;
mod failure;
mod handle;
mod journal;
mod others;
mod parts;
pub mod python;
pub mod real_time;
mod review;
mod schedule;
mod state;
mod survey;
mod sweep;
mod world;

pub use super::outside::Process;
pub use failure::stop;
pub use handle::Handle;
pub use state::{Engine, Errand, Fatal, Rescue};
pub use survey::{living, summary, survey, timeline};
