//! A failure as a report: what happened, the threads, the last events, a hint and a command.

use super::hint::hint;
use super::threads::{Group, Stacks, group};
use super::words::{Plain, count, thread_label, time};
use super::{Cause, Failure, ThreadReport, Timeline};
use crate::event::ThreadNumber;
use std::fmt::{self, Debug, Display, Formatter};
use std::time::Duration;

impl Failure {
    /// Whether every thread was blocked with nothing to wake one.
    pub fn is_deadlock(&self) -> bool {
        self.cause == Cause::Deadlock
    }

    /// Whether threads outlived the body.
    pub fn is_leftover(&self) -> bool {
        matches!(self.cause, Cause::Leftover | Cause::DeniedLeak)
    }

    /// Whether the bubble reached its `time_limit`, or the limit on jumps.
    pub fn is_limit(&self) -> bool {
        matches!(self.cause, Cause::TimeLimit(_) | Cause::JumpLimit(_))
    }

    /// The virtual time at which the bubble failed.
    pub fn elapsed(&self) -> Duration {
        self.summary.elapsed
    }

    /// The seed that the bubble ran with.
    pub fn seed(&self) -> u64 {
        self.summary.seed
    }

    /// The name of each thread that had not ended, in the order they started.
    pub fn thread_names(&self) -> impl Iterator<Item = Option<&str>> {
        self.threads.iter().map(|thread| thread.name.as_deref())
    }
}

impl Cause {
    /// Its title, and a sentence about it.
    pub(crate) fn headline(
        &self,
        threads: &[ThreadReport],
        timeline: &Timeline,
    ) -> (&'static str, String) {
        let label = |number: ThreadNumber| match threads.iter().find(|t| t.number == number) {
            Some(thread) => thread_label(number, thread.name.as_deref()),
            None => timeline.label(number),
        };
        let threads = count(threads.len() as u64, "thread");
        match self {
            Cause::Deadlock => {
                ("deadlock", "every thread is blocked and nothing can wake one".into())
            }
            Cause::Leftover => ("leftover", format!("{threads} outlived the bubble's body")),
            Cause::DeniedLeak => ("leftover", format!("{threads} leaked under `deny_leaks`")),
            Cause::TimeLimit(limit) => {
                ("time limit", format!("the clock would pass the `time_limit` of {}", time(*limit)))
            }
            Cause::JumpLimit(jumps) => {
                ("jump limit", format!("the clock has jumped {jumps} times with no end in sight"))
            }
            Cause::InChild(reason) => ("failure in a child", Plain(reason).to_string()),
            Cause::Shared(thread) => (
                "sharing",
                format!("{} shares a lock or channel with a thread outside", label(*thread)),
            ),
            Cause::NotAlone(thread, call) => (
                "unsupported call",
                format!(
                    "{} called {call}, which needs a kernel thread or a process to itself",
                    label(*thread)
                ),
            ),
            Cause::UnseenCall(thread, call) => (
                "unseen call",
                format!(
                    "{} blocked in {}, which a bubble cannot see into",
                    label(*thread),
                    Plain(call)
                ),
            ),
            Cause::Unsupported { thread, what, needs } => (
                "missing feature",
                format!(
                    "{} used {what}, which needs {needs} to be on virtual time",
                    label(*thread)
                ),
            ),
        }
    }

    /// The thread at fault, where there is one.
    pub(super) fn thread(&self) -> Option<ThreadNumber> {
        match *self {
            Cause::Shared(thread)
            | Cause::NotAlone(thread, _)
            | Cause::UnseenCall(thread, _)
            | Cause::Unsupported { thread, .. } => Some(thread),
            _ => None,
        }
    }
}

/// A failure, with a choice of how much of the stacks to show.
pub struct Report<'a>(pub &'a Failure, pub Stacks);

impl Display for Report<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Report(failure, stacks) = *self;
        let (title, detail) = failure.cause.headline(&failure.threads, &failure.timeline);
        write!(f, "synctest: {title} at {} of virtual time: {detail}", time(failure.elapsed()))?;

        let groups = group(failure, |_| true);
        if !groups.is_empty() {
            f.write_str("\n\nThreads:")?;
        }
        for group in &groups {
            group.write(f, failure, stacks)?;
        }
        if groups.iter().any(Group::lacks_debug_info) {
            f.write_str("\n  Build with debug info to see files and lines.")?;
        }
        let tasks = failure.awaits.group(|_| true);
        let has_tasks = !tasks.is_empty() || !failure.python_tasks.is_empty();
        if has_tasks {
            write!(f, "\n\nTasks:{}", failure.python_tasks)?;
            super::tasks::write(f, &tasks)?;
        }
        if !failure.timeline.events.is_empty() {
            write!(f, "\n\n{}", failure.timeline.last_events())?;
        }

        let members = groups.iter().flat_map(|group| &group.members);
        let activities: Vec<_> = members.map(|&(_, activity)| activity).collect();
        write!(f, "\n\nHint: {}", hint(&failure.cause, &activities, has_tasks))?;
        if let Some(warning) = failure.summary.replay_warning() {
            write!(f, "\n\n{warning}")?;
        }
        match &failure.command {
            Some(command) => write!(f, "\n\n{}", Repeat(command)),
            None => Ok(()),
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let stacks = match std::env::var_os("RUST_BACKTRACE") {
            Some(value) if value == "full" => Stacks::Full,
            Some(value) if value != "0" => Stacks::Short,
            _ => Stacks::Line,
        };
        Report(self, stacks).fmt(f)
    }
}

impl Debug for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

/// Displays the end of a report: the shell command that repeats the run.
#[derive(Clone, Copy, Debug)]
pub struct Repeat<'a>(pub &'a str);

impl Display for Repeat<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "To repeat this run:\n  {}", self.0)
    }
}
