//! Everything between a test and the engine: settings, a process per test, and searches.

pub mod addresses;
pub mod ambient;
mod attribute;
mod files;
mod in_process;
pub mod libtest;
pub mod repeat;
mod rerun;
pub mod search;
pub mod settings;
pub mod trace;

pub use attribute::{runs_body, test};
pub use in_process::{run, try_run};
