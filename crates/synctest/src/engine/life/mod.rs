//! How bubbles and their threads start and end, and how a thread enters and leaves the engine.

pub mod bubble;
pub mod descendants;
mod eviction;
mod frames;
pub mod gate;
pub mod hosts;
mod nested;
mod notifier;
mod opening;
mod ownership;
pub mod points;
pub mod process;
pub mod rescue;
pub mod retune;
#[cfg(target_arch = "x86_64")]
pub mod rewinding;
mod spawn;

pub use notifier::start_notifier;
pub use opening::{finish_opening, start_opening};
pub use ownership::{is_whole_program, owns_carrier};
pub use spawn::spawn;
