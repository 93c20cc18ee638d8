//! Everything between a test and the engine: settings, a process per test, and searches.

mod attribute;
mod files;
mod in_process;
mod libtest;
mod repeat;
mod rerun;
pub mod search;
pub mod settings;
pub mod trace;

pub use attribute::test;
pub use in_process::{run, try_run};
