//! Runs one program in an ambient bubble, passes on what it prints, and stops it if it hangs.

mod orders;
mod outcome;
mod search;
mod timeout;

pub use outcome::Outcome;
pub use search::Judgement;

use crate::flags::Settings;
use crate::process::{signals, tree};
use crate::screen;
use anyhow::{Context, Result};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};
use synctest::__private::files::SharedFile;
use synctest::__private::launch::{Capture, Process, Run};
use synctest::__private::protocol::Work;
use synctest::__private::search::Trial;
use timeout::Timeout;

/// How often a running program's output and notices are passed on.
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// A program that can be run any number of times.
pub struct Program<'a> {
    pub settings: &'a Settings,
    /// What reports call it. Its entropy depends on this too.
    pub name: &'a str,
    pub kind: Kind,
    /// The user's own target runner, if any.
    pub wrapper: &'a [OsString],
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Where its timeline goes.
    pub trace: Option<PathBuf>,
}

/// What a program is run as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// One test. It has a timeout by default, and is never taken for a server.
    Test,
    /// Anything that `synctest run` is given.
    Any,
    /// A test runner that stays on the real clock, except in the tests that it chooses.
    Host,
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

/// One run among those of a [`Program`].
#[derive(Clone, Copy)]
struct Attempt<'a> {
    seed: Option<u64>,
    traced: bool,
    /// What a search asks of it.
    trial: Option<&'a Trial>,
}

impl Program<'_> {
    /// Runs the program once, or searches if the settings say so. A search captures its output.
    pub fn run(&self, streams: Streams<'_>) -> Result<Outcome> {
        match self.settings.options.schedules {
            Some(count) => self.search(count, None, |outcome| outcome.succeeded().into()),
            None => self.attempt(
                Attempt { seed: self.settings.options.seed, traced: true, trial: None },
                streams,
            ),
        }
    }

    fn attempt(&self, attempt: Attempt<'_>, mut streams: Streams<'_>) -> Result<Outcome> {
        let began = Instant::now();
        let mut notices = SharedFile::new()?;
        let mut words = self.wrapper.iter().chain(&self.command);
        let mut command = Command::new(words.next().context("no program to run")?);
        let work = Work::Program(self.orders(command.args(words), attempt, &notices)?);
        if let Some(trial) = attempt.trial {
            command.stdin(repeatable_input()).envs(trial.variables());
        }
        let capture = match streams {
            Streams::Inherited(_) => Capture::Neither,
            Streams::Split(_) => Capture::Stdout,
            Streams::Captured | Streams::Merged(_) => Capture::Both,
        };
        let mut process = Process::launch(signals::restore_in(&mut command), work, capture)
            .with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let pid = Pid::from_raw(process.child.id().cast_signed());
        if let Streams::Inherited(held) = &mut streams
            && let Some(held) = held.take()
        {
            held.forward_to(pid);
        }

        let stopped = self.watch(pid, attempt.trial.and_then(|trial| trial.limit), || {
            screen::err(notices.read_new()?);
            match &mut streams {
                Streams::Merged(sink) | Streams::Split(sink) => sink(&process.output.read_new()?),
                _ => Ok(()),
            }
        })?;
        signals::pause_if_interrupted();
        let Run { exit, status, output } = process.wait()?;
        let (real, seed) = (began.elapsed(), attempt.seed);
        Ok(Outcome { exit, real, seed, stopped, status, output, finding: None, switches: None })
    }

    /// Calls `relay` until the child `pid` has ended, and once after. Returns why it had to be stopped.
    fn watch(
        &self,
        pid: Pid,
        limit: Option<Duration>,
        mut relay: impl FnMut() -> std::io::Result<()>,
    ) -> Result<Option<String>> {
        let (running, ended) = mpsc::channel::<()>();
        // The child is left unreaped, so that its number is still its own if it must be killed.
        thread::Builder::new().spawn(move || {
            let _ = waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
            drop(running);
        })?;
        let mut timeout = Timeout::new(self.settings, self.kind == Kind::Test || self.is_search());
        let (mut stopped, began) = (None, Instant::now());
        while ended.recv_timeout(POLL_PERIOD) == Err(RecvTimeoutError::Timeout) {
            relay()?;
            if stopped.is_none() {
                let is_late = limit.is_some_and(|limit| began.elapsed() > limit);
                stopped = is_late
                    .then(String::new)
                    .or_else(|| timeout.check(|| tree::cpu_time(pid)))
                    .inspect(|_| tree::kill_family(pid));
            }
        }
        relay()?;
        Ok(stopped)
    }

    fn is_search(&self) -> bool {
        self.settings.options.schedules.is_some()
    }
}

/// Every run of a search must read the same input, and only a file can be read again.
fn repeatable_input() -> Stdio {
    let path = std::path::Path::new("/proc/self/fd/0");
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    file.map_or_else(Stdio::null, Stdio::from)
}
