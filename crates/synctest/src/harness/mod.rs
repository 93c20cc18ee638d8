//! Everything between a test and the engine: settings, a process per test, and searches.
//!
//! A bubble starts in one of three ways: `in_process` for `run`, `attribute` for a process of its
//! own, and `ambient` for the commands. They share one `protocol`, one `launch` and one `search`.

mod addresses;
pub mod ambient;
mod attribute;
pub mod descendants;
pub mod environment;
mod fail;
pub mod files;
mod in_process;
pub mod launch;
pub mod libtest;
pub mod protocol;
pub mod python;
pub mod repeat;
mod rerun;
pub mod search;
mod settings;
pub mod trace;

pub use attribute::{runs_body, test};
pub use in_process::{run, try_run};
