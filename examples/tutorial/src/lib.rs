//! The batcher of `docs/tutorial.md`, before and after its race is fixed.

pub mod after;
pub mod before;
