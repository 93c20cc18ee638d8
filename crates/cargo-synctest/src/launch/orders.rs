//! Prepares a process to enter its bubble.

use super::{Attempt, Launch};
use crate::process::SharedFile;
use anyhow::{Context, Result};
use std::env;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use synctest::__private::addresses;
use synctest::__private::ambient::{Orders, Ticket};
use synctest_options::{Options, variable};

impl Launch<'_> {
    /// Returns the file of orders, which must outlive the process.
    pub(super) fn give_orders(
        &self,
        command: &mut Command,
        attempt: Attempt,
        status: &SharedFile,
        notices: &SharedFile,
    ) -> Result<SharedFile> {
        let mut options = vec![("start".to_owned(), "now".to_owned())];
        options.extend(self.is_test.then(|| ("clock".to_owned(), "ticking".to_owned())));
        for name in Options::NAMES {
            let text = match name {
                "seed" => attempt.seed.map(|seed| seed.to_string()),
                "schedules" => None,
                "trace" => self
                    .trace
                    .as_ref()
                    .filter(|_| attempt.traced)
                    .map(|path| path.display().to_string()),
                _ => env::var(variable(name)).ok().filter(|text| !text.is_empty()),
            };
            options.extend(text.map(|text| (name.to_owned(), text)));
        }

        // The bubbles that the program starts itself take these from its environment.
        if let Some(seed) = attempt.seed.filter(|_| self.is_search()) {
            command.env(variable("seed"), seed.to_string()).env(variable("schedules"), "1");
        }
        if !attempt.traced {
            command.env_remove(variable("trace"));
        }
        if attempt.seed.is_some() {
            // SAFETY: the closure makes only system calls, which are safe between fork and exec.
            unsafe {
                command.pre_exec(|| {
                    addresses::randomise(false);
                    Ok(())
                })
            };
        }

        let orders = Orders {
            name: self.name.to_owned(),
            options,
            library: library()?,
            status: status.path(),
            notices: notices.path(),
            only: self.wrapper.first().and(self.command.first()).map(PathBuf::from),
            is_test: self.is_test,
        };
        let file = SharedFile::sealed(&orders.encode())?;
        let ticket = Ticket { orders: file.path(), resume: None };
        command.envs(ticket.variables(&orders.library, env::var_os("LD_PRELOAD").as_deref()));
        Ok(file)
    }
}

/// The embedded library, unpacked into sealed memory once in each process.
fn library() -> Result<PathBuf> {
    const CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
    static FILE: LazyLock<std::io::Result<SharedFile>> = LazyLock::new(|| SharedFile::sealed(CODE));
    let path = FILE.as_ref().context("cannot unpack the library into memory")?.path();
    path.metadata().context("the commands need /proc")?;
    Ok(path)
}
