//! What `cargo synctest` tells the runners that cargo starts.

use anyhow::{Context, Result};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};
use synctest::__private::protocol::wire::Wire;

/// Empty for a runner that something else started, such as nextest.
#[derive(Default)]
pub struct Session {
    /// The file that takes a [`Record`](crate::ledger::Record) for each test.
    pub ledger: Option<PathBuf>,
    /// The user's own target runner.
    pub wrapper: Vec<OsString>,
    /// The variables that made cargo start this runner, and what they were before.
    pub replaced: Vec<(String, Option<OsString>)>,
}

synctest::__wire!(struct Session { ledger, wrapper, replaced });

impl Session {
    /// Reads the session, and gives the variables their values back so that a test that runs cargo
    /// sees the user's own. Call it before starting a thread.
    pub fn join(path: &Path) -> Result<Self> {
        let file = fs::read(path).context("cannot reach the `cargo synctest` that ran cargo")?;
        let session = Self::decode(&file).context("the session's file is malformed")?;
        for (name, value) in &session.replaced {
            // SAFETY: the process has one thread.
            unsafe {
                match value {
                    Some(value) => env::set_var(name, value),
                    None => env::remove_var(name),
                }
            }
        }
        Ok(session)
    }
}
