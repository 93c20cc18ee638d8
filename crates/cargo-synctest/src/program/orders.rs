//! Prepares a process to enter its bubble.

use super::{Attempt, Kind, Program};
use anyhow::{Context, Result};
use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use synctest::__private::files::SharedFile;
use synctest::__private::protocol;
use synctest_options::{Options, variable};

impl Program<'_> {
    /// The orders for `command`'s process, which also gets the variables that go with them.
    pub(super) fn orders(
        &self,
        command: &mut Command,
        attempt: Attempt<'_>,
        notices: &SharedFile,
    ) -> Result<protocol::Program> {
        let clock = if self.kind == Kind::Host { "real" } else { "ticking" };
        let defaults = [("start", "now"), ("clock", clock)];
        let mut options = Vec::from(defaults.map(|(name, text)| (name.into(), text.into())));
        options.extend((self.kind == Kind::Host).then(|| ("children".into(), "outside".into())));
        // A host leaves the variables to its tests.
        for name in Options::NAMES.into_iter().filter(|_| self.kind != Kind::Host) {
            let text = match name {
                "seed" | "schedules" => None,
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
        Ok(protocol::Program {
            name: self.name.to_owned(),
            seed: attempt.seed,
            options,
            library: library()?,
            notices: notices.path(),
            only: self.wrapper.first().and(self.command.first()).map(PathBuf::from),
            is_test: self.kind == Kind::Test,
            resume: None,
        })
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
