//! What the engine hands over when a bubble ends or has something to say.

use super::Awaits;
use crate::event::{Event, Hold, ThreadNumber, Wait};
use std::collections::BTreeMap;
use std::time::Duration;

/// Why a bubble failed, and where each of its threads stood.
///
/// `Display` and `Debug` both give the whole report, so `unwrap` and `?` show it too. With
/// `RUST_BACKTRACE` set it has each of your lines in each thread's stack, and with `full` every frame.
#[derive(Clone)]
pub struct Failure {
    pub(crate) cause: Cause,
    /// The threads that had not ended, in the order they started.
    pub(crate) threads: Vec<ThreadReport>,
    pub(crate) awaits: Box<Awaits>,
    /// The entries of a Python program's waiting tasks, each line with a newline before it.
    pub(crate) python_tasks: Box<str>,
    pub(crate) timeline: Box<Timeline>,
    pub(crate) summary: Box<Summary>,
    /// A shell command that repeats the run. The engine leaves it to the harness.
    pub(crate) command: Option<Box<str>>,
}

/// What went wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Every thread is blocked and nothing can wake one.
    Deadlock,
    /// Threads outlived the body of a bubble that shares its process. They live on outside.
    Leftover,
    /// Threads outlived the body under `deny_leaks`.
    DeniedLeak,
    /// The clock would pass this `time_limit`.
    TimeLimit(Duration),
    /// The clock jumped this many times with no `time_limit`.
    JumpLimit(u64),
    /// A thread outside the bubble woke that thread, after the clock had jumped without waiting for it.
    Shared(ThreadNumber),
    /// That thread blocked in this call (`io_uring_enter`, `system call 426`), which a bubble
    /// cannot see into.
    UnseenCall(ThreadNumber, String),
    /// That thread made this call (`unshare`), which needs a kernel thread or a process to itself.
    NotAlone(ThreadNumber, &'static str),
    /// A child process has failed, for this reason.
    InChild(String),
    /// That thread did something that this machine gives no way to put on virtual time.
    Unsupported {
        /// The thread that did it.
        thread: ThreadNumber,
        /// What it did, as a noun phrase: "an inline system call".
        what: &'static str,
        /// The missing feature: "syscall user dispatch (Linux 5.11)".
        needs: &'static str,
    },
}

/// Where one thread stands.
#[derive(Clone, Debug)]
pub struct ThreadReport {
    /// Its place in the order of starting.
    pub number: ThreadNumber,
    /// Its name, if it has one.
    pub name: Option<String>,
    /// What it waits for, or `None` if it can run.
    pub wait: Option<Wait>,
    /// When it last blocked.
    pub since: Duration,
    /// When its wait times out.
    pub deadline: Option<Duration>,
    /// Its stack, as `std::backtrace::Backtrace` displays it. Empty for a thread that never ran.
    pub stack: String,
}

/// The events of a bubble, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// The last few events, or up to a million of them when tracing.
    pub events: Vec<Event>,
    /// How many earlier events were dropped.
    pub dropped: u64,
    /// The names of the threads that have one.
    pub names: BTreeMap<ThreadNumber, String>,
    /// How each task is referred to.
    pub tasks: BTreeMap<ThreadNumber, String>,
    /// What each [`Wait::Await`] says of its task.
    pub awaits: Vec<String>,
    /// The hosts, if the bubble has any.
    pub hosts: super::Hosts,
}

/// The totals of a bubble.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// The seed that it ran with.
    pub seed: u64,
    /// Virtual time since the start.
    pub elapsed: Duration,
    /// The part of `elapsed` that jumps covered.
    pub skipped: Duration,
    /// The real time spent on holds, and the hold that took most of it.
    pub held: Option<(Hold, Duration)>,
    /// Why the seed may not repeat this run: it followed real time or was preempted.
    pub unrepeatable: Option<Hold>,
    /// The first hold that `outside_patience` ended.
    pub out_of_patience: Option<Hold>,
    /// Whether the seed had a choice to make, other than that of `has_chosen_main`.
    pub has_chosen: bool,
    /// Whether a command's bubble had one between the main thread and one other.
    pub has_chosen_main: bool,
}

/// What a bubble says, once, when its clock jumps while it has a connection to the outside.
#[derive(Clone, Debug)]
pub struct JumpNotice {
    /// The name of the test or program.
    pub name: Option<String>,
    /// The connection's descriptor.
    pub fd: i32,
    /// Virtual time since the start.
    pub elapsed: Duration,
}

/// What a bubble says, once, when it is taking real time.
#[derive(Clone, Debug)]
pub struct Notice {
    /// What holds it.
    pub hold: Hold,
    /// Real time since the start.
    pub real: Duration,
    /// Virtual time since the start.
    pub elapsed: Duration,
    /// The name of the test or program.
    pub name: Option<String>,
    /// The command of the process that the hold is about, if that is not the first.
    pub command: Option<String>,
    /// The thread that computes or loops, if that is the hold.
    pub thread: Option<String>,
    /// The bubble's option.
    pub time_limit: Option<Duration>,
    /// The bubble's option.
    pub outside_patience: Option<Duration>,
    /// Whether other tests may run in its process.
    pub is_process_shared: bool,
}
