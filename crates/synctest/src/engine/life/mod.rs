//! How bubbles and their threads start and end, and how a thread enters and leaves the engine.

pub mod bubble;
mod eviction;
mod frames;
pub mod gate;
mod nested;
pub mod process;
mod spawn;

pub use spawn::spawn;
