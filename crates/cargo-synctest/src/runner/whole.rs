//! Binaries that run whole in one bubble: a doctest, or a target with its own harness.

use super::Runner;
use super::harness::{DOCTEST_NUMBER, DOCTEST_PROGRAM, Harness};
use crate::ledger::{Entry, Kind, Record};
use crate::process::signals;
use crate::program::Streams;
use crate::screen;
use anyhow::{Context, Result};
use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use synctest::__private::trace;

impl Runner<'_> {
    pub(super) fn run_whole(&self, harness: Harness, arguments: &[OsString]) -> Result<ExitCode> {
        let (kind, name, repeat) = if harness == Harness::Doctest {
            let package = env::var("CARGO_PKG_NAME").unwrap_or_default();
            let repeat = ["cargo", "synctest", "-p", &package, "--doc"].map(String::from);
            (Kind::Doctest, format!("a doctest of {package}"), repeat.to_vec())
        } else {
            let arguments = arguments.iter().map(|word| word.display().to_string());
            (Kind::Harness, self.target(), self.repeat(arguments))
        };
        let mut program = self.program(&name, arguments);
        if kind == Kind::Doctest {
            // rustdoc gives a runner no name for a doctest, and calls every binary the same.
            let unique = format!("process-{}", std::process::id());
            let pattern = self.settings.options.trace.as_ref();
            program.trace =
                pattern.map(|pattern| trace::file_name(pattern, self.binary, &unique, 0));
        }

        let outcome = program.run(Streams::Inherited(None))?;
        screen::err(outcome.preface());
        screen::out(&outcome.output)?;
        if !outcome.succeeded() {
            screen::err(format!("\n{}", outcome.report(&repeat)));
        }
        let failure = outcome.own_failure().filter(|_| kind == Kind::Doctest);
        let ran = Record::Ran(Entry::new(kind, &name, &outcome));
        self.record([ran].into_iter().chain(failure.map(Record::DoctestFailure)))?;
        Ok(outcome.fault().map_or_else(|| signals::end_like(outcome.exit), |(_, code)| code))
    }

    /// The binary stays on real time. For each doctest it starts the program in its variable with
    /// its own arguments, which brings that doctest back here.
    pub(super) fn run_merged_doctests(&self) -> Result<ExitCode> {
        let mut command = Command::new(self.binary);
        command.args(env::args_os().skip(1)).env_remove(DOCTEST_NUMBER);
        Err(command.env(DOCTEST_PROGRAM, env::current_exe()?).exec()).context("cannot run doctests")
    }
}
