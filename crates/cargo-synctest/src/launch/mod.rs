//! Starts one program in a bubble, and sees it to its end.

mod orders;
mod outcome;
mod search;
mod timeout;

pub use outcome::Outcome;
pub use search::Judgement;

use crate::flags::Settings;
use crate::process::{self, SharedFile, signals, tree};
use crate::screen;
use anyhow::{Context, Result};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};
use synctest::__private::Plain;
use synctest::__private::ambient::Status;
use timeout::Timeout;

/// How often a running program's output and notices are passed on.
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// A program that can be run any number of times.
pub struct Launch<'a> {
    pub settings: &'a Settings,
    /// What reports call it. Its entropy depends on this too.
    pub name: &'a str,
    /// A test has the ticking clock and a timeout by default, and is never taken for a server.
    pub is_test: bool,
    /// The user's own target runner, if any.
    pub wrapper: &'a [OsString],
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Where its timeline goes.
    pub trace: Option<PathBuf>,
}

/// Takes a program's output as it comes.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> std::io::Result<()>;

/// Where a program's standard output and error go.
pub enum Streams<'a> {
    /// To the command's own. With `Some`, so do the command's signals.
    Inherited(Option<signals::Held>),
    /// Into [`Outcome::output`].
    Captured,
    /// Both to the sink.
    Merged(Sink<'a>),
    /// Output to the sink, and errors to the command's own.
    Split(Sink<'a>),
}

/// One run among those of a [`Launch`].
#[derive(Clone, Copy)]
struct Attempt {
    seed: Option<u64>,
    traced: bool,
}

impl Launch<'_> {
    /// Runs the program once, or searches if the settings say so. A search captures its output.
    pub fn run(&self, streams: Streams<'_>) -> Result<Outcome> {
        match self.settings.options.schedules {
            Some(count) => self.search(count, None, |outcome| outcome.succeeded().into()),
            None => {
                self.attempt(Attempt { seed: self.settings.options.seed, traced: true }, streams)
            }
        }
    }

    fn attempt(&self, attempt: Attempt, mut streams: Streams<'_>) -> Result<Outcome> {
        let began = Instant::now();
        let (mut output, mut status, mut notices) =
            (SharedFile::new()?, SharedFile::new()?, SharedFile::new()?);
        let mut words = self.wrapper.iter().chain(&self.command);
        let mut command = Command::new(words.next().context("no program to run")?);
        let _orders = self.give_orders(command.args(words), attempt, &status, &notices)?;
        match streams {
            Streams::Inherited(_) => &mut command,
            Streams::Split(_) => command.stdout(output.writer()?),
            _ => command.stdout(output.writer()?).stderr(output.writer()?),
        };
        if self.is_search() {
            command.stdin(repeatable_input());
        }
        let child = process::tie(&mut command).spawn();
        let mut child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        if let Streams::Inherited(held) = &mut streams
            && let Some(held) = held.take()
        {
            held.forward_to(pid(&child));
        }

        let stopped = self.watch(&child, || {
            self.pass_on(&notices.read_new()?);
            match &mut streams {
                Streams::Merged(sink) | Streams::Split(sink) => sink(&output.read_new()?),
                _ => Ok(()),
            }
        })?;
        signals::pause_if_interrupted();
        Ok(Outcome {
            exit: child.wait()?,
            real: began.elapsed(),
            seed: attempt.seed,
            stopped,
            status: Status::decode(&status.read_new()?),
            output: output.read_new()?,
            finding: None,
        })
    }

    /// Calls `relay` until `child` has ended, and once after. Returns why it had to be stopped.
    fn watch(
        &self,
        child: &Child,
        mut relay: impl FnMut() -> std::io::Result<()>,
    ) -> Result<Option<String>> {
        let (pid, (running, ended)) = (pid(child), mpsc::channel::<()>());
        // The child is left unreaped, so that its number is still its own if it must be killed.
        thread::Builder::new().spawn(move || {
            let _ = waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
            drop(running);
        })?;
        let mut timeout = Timeout::new(self.settings, self.is_test || self.is_search());
        let mut stopped = None;
        while ended.recv_timeout(POLL_PERIOD) == Err(RecvTimeoutError::Timeout) {
            relay()?;
            if stopped.is_none() {
                stopped = timeout.check(|| tree::cpu_time(pid)).inspect(|_| tree::kill_family(pid));
            }
        }
        relay()?;
        Ok(stopped)
    }

    /// A bubble does not know which test it is around.
    fn pass_on(&self, notices: &[u8]) {
        let named = format!("synctest: {} ", Plain(self.name));
        screen::err(String::from_utf8_lossy(notices).replace("synctest: a bubble ", &named));
    }

    fn is_search(&self) -> bool {
        self.settings.options.schedules.is_some()
    }
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// Every run of a search must read the same input, and only a file can be read again.
fn repeatable_input() -> Stdio {
    let path = std::path::Path::new("/proc/self/fd/0");
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    file.map_or_else(Stdio::null, Stdio::from)
}
