//! What a launcher tells the process that it starts.

use super::Totals;
use crate::__wire as wire;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// What a process is to do, and where it reports.
#[derive(Clone, Debug)]
pub struct Orders {
    /// The launcher's process id.
    pub launcher: u32,
    /// The launcher's descriptor for the file that takes the [`Status`](super::Status).
    pub status: RawFd,
    /// What to do.
    pub work: Work,
    /// Where the program has the methods of `Waker`, so that it need not look for them.
    pub wakers: Vec<u64>,
}

/// What a process is started for.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a process has one")]
pub enum Work {
    /// To run the body of a function that has the attribute.
    Body(Body),
    /// To run a test as it is, for one seed of a search under `run`. With a socket, the process runs
    /// the seeds that are asked for there instead, in forks.
    Rerun(Option<RawFd>),
    /// To run a whole program in an ambient bubble.
    Program(Program),
}

/// The attribute's orders. The descriptors are inherited.
#[derive(Clone, Copy, Debug)]
pub struct Body {
    /// How many calls of functions with the attribute to pass over.
    pub earlier: u64,
    /// The bubble's seed.
    pub seed: u64,
    /// The bubble's entropy.
    pub entropy: Option<u64>,
    /// With a socket, the process runs the schedules that are asked for there instead, in forks.
    pub server: Option<RawFd>,
    /// The test's standard output, unless that goes with its standard error.
    pub stdout: Option<RawFd>,
    /// Where its notices go.
    pub notices: RawFd,
    /// The test thread's signal mask in the launcher: bit 0 is signal 1.
    pub blocked: u64,
    /// Whether the launcher's other children get random addresses.
    pub randomises: bool,
}

/// A command's orders. Files are named by path, since a wrapper may close any descriptor.
#[derive(Clone, Debug)]
pub struct Program {
    /// The name of the test or program.
    pub name: String,
    /// The bubble's seed. Without one, entropy is real.
    pub seed: Option<u64>,
    /// The name and text of each other option. A later one replaces an earlier one.
    pub options: Vec<(String, String)>,
    /// The library to preload.
    pub library: PathBuf,
    /// The file that takes the bubble's notices.
    pub notices: PathBuf,
    /// The executable that the orders are for. Any other is a wrapper, and passes them on.
    pub only: Option<PathBuf>,
    /// Whether the process runs one test. Any other program may be a server.
    pub is_test: bool,
    /// After an exec, what the bubble goes on from.
    pub resume: Option<Resume>,
}

/// The part of a bubble that outlives an exec.
#[derive(Clone, Debug)]
pub struct Resume {
    /// What the calendar would have read at the start, given every step that it has taken since.
    pub start: SystemTime,
    /// How far the clock has run.
    pub elapsed: Duration,
    /// The figures so far.
    pub totals: Totals,
    /// The timers that are armed.
    pub timers: Vec<Timer>,
    /// The program's own children, if the bubble has made the process a subreaper.
    pub children: Option<Vec<i32>>,
    /// The descriptor that has the state of the bubble's network, if there is any.
    pub network: Option<i32>,
}

/// A timer that outlives an exec.
#[derive(Clone, Debug)]
pub struct Timer {
    /// Its timerfd, unless it is the process's interval timer.
    pub descriptor: Option<RawFd>,
    /// The time to its next expiry.
    pub left: Duration,
    /// The time between later ones, or zero.
    pub interval: Duration,
}

wire!(struct Orders { launcher, status, work, wakers });
wire!(
    enum Work {
        Body(body),
        Rerun(server),
        Program(program),
    }
);
wire!(struct Body { earlier, seed, entropy, server, stdout, notices, blocked, randomises });
wire!(struct Program { name, seed, options, library, notices, only, is_test, resume });
wire!(struct Resume { start, elapsed, totals, timers, children, network });
wire!(struct Timer { descriptor, left, interval });
