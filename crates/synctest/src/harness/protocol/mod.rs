//! What synctest's processes tell each other.
//!
//! A **launcher** is a process that starts another to run a bubble. It gives that process
//! [`Orders`] in one environment variable, and the process reports its [`Status`] in a file. Both
//! are in the [`wire`] format.

mod orders;
mod status;
pub mod wire;

pub use orders::{Body, Orders, Program, Resume, Timer, Work};
pub use status::{Stage, Status, Totals};
