//! `cargo synctest`: `cargo test`, with this program as the target runner.
//!
//! A runner is no input to a build, so nothing is rebuilt, and each test binary gets the folder and
//! the environment that cargo would give it.

mod command_line;
mod runners;

pub use command_line::CommandLine;

use crate::ledger::{self, Record};
use crate::process::{signals, tree};
use crate::screen;
use crate::session::Session;
use anyhow::{Context, Result};
use runners::Runners;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, io};
use synctest::__private::ambient::FAILED;
use synctest::__private::files::SharedFile;
use synctest::__private::launch;
use synctest::__private::protocol::wire::Wire;

pub fn main(arguments: &[OsString]) -> Result<ExitCode> {
    let runners = Runners::find(arguments)?;
    let mut ledger = SharedFile::new()?;
    let mut cargo = Command::new(&runners.cargo);
    cargo.arg("test").args(&runners.arguments);

    let replaced = runners.by_variable.keys().map(|name| (name.clone(), env::var_os(name)));
    let replaced: Vec<_> = replaced.collect();
    let mut sessions = Vec::new();
    for (variable, wrapper) in runners.by_variable {
        let session = Session { ledger: Some(ledger.path()), wrapper, replaced: replaced.clone() };
        let file = SharedFile::sealed(&session.encode())?;
        let words = [own_path()?, "--session".into(), file.path().into()];
        cargo.env(variable, words.join(" ".as_ref()));
        sessions.push(file);
    }

    signals::end_descendants_on_interrupt()?;
    let child = launch::tie(signals::restore_in(&mut cargo)).spawn().context("cannot run cargo")?;
    let exit = reap_until(child.id())?;
    if exit.signal().is_some() {
        // Ctrl-C reaches cargo too, and its death may be seen first.
        tree::kill_all();
    }
    signals::pause_if_interrupted();

    let records = ledger::parse(&ledger.read_new()?)?;
    ledger::summarise(&records);
    let failures = records.iter().filter_map(|record| match record {
        Record::DoctestFailure(report) => Some(format!("\n{report}\n")),
        Record::Ran(_) => None,
    });
    let failures: String = failures.collect();
    if exit.success() && !failures.is_empty() {
        screen::say("a `should_panic` doctest passed without a panic of its own:");
        screen::err(failures);
        return Ok(FAILED.into());
    }
    Ok(signals::end_like(exit))
}

/// Cargo splits a runner's variable at white space, and has no quoting.
fn own_path() -> io::Result<OsString> {
    let path = env::current_exe()?.into_os_string();
    let splits = path.as_bytes().iter().any(|byte| !byte.is_ascii_graphic());
    Ok(if splits { format!("/proc/{}/exe", std::process::id()).into() } else { path })
}

/// Orphans come to this process, which must reap them as init would.
fn reap_until(child: u32) -> io::Result<ExitStatus> {
    loop {
        let mut status = 0;
        // SAFETY: `status` is a valid place for the result.
        match unsafe { libc::wait(&mut status) } {
            -1 => return Err(io::Error::last_os_error()),
            pid if pid.cast_unsigned() == child => return Ok(ExitStatus::from_raw(status)),
            _ => {}
        }
    }
}
