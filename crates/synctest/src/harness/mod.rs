//! Everything between a test and the engine: settings, a process per test, and searches.

mod in_process;
pub mod search;
pub mod settings;

pub use in_process::{run, try_run};
