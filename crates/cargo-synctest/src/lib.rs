//! The `cargo synctest` and `synctest` commands. This library has no stable interface.
//!
//! `cargo synctest` runs `cargo test` with itself as the target runner (`cargo`). Each test binary
//! then arrives at `runner`, which gives each test a process. `synctest run` (`run`) has only one
//! program. Each is a `program`, which the library's launcher starts.
#![cfg(supported)]

mod cargo;
mod flags;
mod ledger;
mod libtest;
mod process;
mod program;
mod run;
mod runner;
mod screen;
mod session;

use std::process::ExitCode;

/// The exit status for an error of the command's own, as `env` and `timeout` have it.
const OWN_ERROR: u8 = 125;

/// The whole of `synctest`.
pub fn synctest() -> ExitCode {
    conclude(run::main())
}

/// The whole of `cargo synctest`.
pub fn cargo_synctest() -> ExitCode {
    let line = cargo::CommandLine::parse();
    conclude(line.flags.apply().and_then(|settings| match line.test_binary() {
        Some((binary, arguments)) => runner::main(&settings, &line.session, binary, arguments),
        None => cargo::main(&line.rest),
    }))
}

fn conclude(result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        screen::say(format_args!("{error:#}"));
        OWN_ERROR.into()
    })
}
