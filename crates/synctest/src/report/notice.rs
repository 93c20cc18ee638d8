//! What a bubble says about the real time it takes.

use super::threads::{self, Stacks};
use super::words::{Plain, time};
use super::{Cause, Failure, JumpNotice, Notice, Summary, tasks};
use crate::event::Hold;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

impl Display for Notice {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_subject(f, self.name.as_deref())?;
        let real = time(Duration::from_secs(self.real.as_secs()));
        let elapsed = time(Duration::new(self.elapsed.as_secs(), whole_millis(self.elapsed)));
        write!(f, " is held by {}", self.hold)?;
        if let Some(command) = &self.command {
            write!(f, " (`{}`)", Plain(command))?;
        }
        if let Some(thread) = &self.thread {
            write!(f, " in thread \"{}\"", Plain(thread))?;
        }
        write!(f, ", after {real} of real time and {elapsed} of virtual time.")?;
        write!(f, "\n  {}", self.reason())?;
        self.write_advice(f)
    }
}

/// What a bubble says, once, when its clock has kept jumping for seconds of real time.
#[derive(Clone, Debug)]
pub struct TickNotice {
    /// The name of the test or program.
    pub name: Option<String>,
    /// Real time and jumps since the start.
    pub real: Duration,
    pub jumps: u64,
    /// An earlier virtual time, and the number of jumps since.
    pub lately: (Duration, u64),
    pub limit: Limit,
    /// The report that the limit would give now.
    pub state: Failure,
}

/// What ends a run whose clock never stops jumping.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    Time(Duration),
    Jumps(u64),
}

impl From<Limit> for Cause {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::Time(limit) => Cause::TimeLimit(limit),
            Limit::Jumps(jumps) => Cause::JumpLimit(jumps),
        }
    }
}

impl Display for TickNotice {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_subject(f, self.name.as_deref())?;
        let (real, elapsed) = (Duration::from_secs(self.real.as_secs()), self.state.elapsed());
        write!(
            f,
            " is still running after {} of real time. Its clock has jumped {} times, to {}.",
            time(real),
            self.jumps,
            time(Duration::new(elapsed.as_secs(), whole_millis(elapsed))),
        )?;
        let (then, jumps) = self.lately;
        for (is_stuck, heading) in [(true, "Not woken"), (false, "Woken")] {
            let is_listed = |since| (since <= then) == is_stuck;
            let threads = threads::group(&self.state, |thread| is_listed(thread.since));
            let tasks = self.state.awaits.group(|task| is_listed(task.since));
            if !threads.is_empty() || !tasks.is_empty() {
                write!(f, "\n\n{heading} in the last {jumps} jumps:")?;
            }
            threads.iter().try_for_each(|group| group.write(f, &self.state, Stacks::Line))?;
            tasks::write(f, &tasks)?;
        }
        f.write_str(
            "\n\nThis is a long test, or a hang beside a timer that keeps the clock moving.",
        )?;
        write_limit(f, Some(self.limit), "To fail sooner")
    }
}

impl Display for JumpNotice {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_subject(f, self.name.as_deref())?;
        let elapsed = time(Duration::new(self.elapsed.as_secs(), whole_millis(self.elapsed)));
        write!(
            f,
            " skips time at {elapsed} while its connection to the outside on descriptor {} is open.\
             \n  The other end stays on real time, so its timeouts, leases and expiry times do not \
             move with the bubble's clock.",
            self.fd
        )
    }
}

fn write_subject(f: &mut Formatter<'_>, name: Option<&str>) -> fmt::Result {
    write!(f, "synctest: {}", Plain(name.unwrap_or("a bubble")))
}

fn whole_millis(duration: Duration) -> u32 {
    duration.subsec_millis() * 1_000_000
}

impl Notice {
    /// Why the hold takes real time.
    fn reason(&self) -> &'static str {
        match self.hold {
            Hold::Child(_) => {
                "It is outside the bubble, so the clock follows real time until it and its \
                 descendants have exited. A program is outside under `run`, with `children = \
                 \"outside\"`, or if it is static, setuid, in Go or for musl."
            }
            Hold::Process(_) => {
                "It computes, or keeps the clock jumping with a timer of its own, or something \
                 outside has stopped it."
            }
            Hold::Terminal(_) | Hold::Socket(_) | Hold::Pipe(_) | Hold::Descriptor(_) => {
                "The clock follows real time while the outside may answer."
            }
            Hold::FileLock(_) => "The clock follows real time until the other process unlocks it.",
            Hold::Helper => {
                "The clock follows real time while a thread that was started before the bubble \
                 lives. Start that thread inside the bubble."
            }
            Hold::Thread => {
                "The clock follows real time until the process's other threads have ended or wait \
                 with no timeout, because one may be working for the bubble. Start such threads \
                 inside the bubble."
            }
            Hold::KernelIo => {
                "A bubble cannot see when such a request ends, so the clock follows real time until \
                 the ring or context is closed."
            }
            Hold::Timer => {
                "Its signal comes on real time, and may wake a thread. Set it inside the bubble, or \
                 cancel it first."
            }
            Hold::Traffic => {
                "The clock stays still until the kernel delivers it. No option changes that; check \
                 whether a firewall drops loopback packets."
            }
            Hold::StaticLock => {
                "A thread outside the bubble may hold it, so the clock cannot jump until it is \
                 released, or until the process's other threads have ended or wait with no timeout."
            }
            Hold::Listener => {
                "Every thread is blocked and no deadline is set. That is normal for a server, which \
                 keeps waiting; for anything else it is a deadlock."
            }
            Hold::RealClock => {
                "It never jumps. `clock = \"exact\"` (`--clock exact`) skips the waiting."
            }
            Hold::Computation => "Only waiting can be skipped.",
            Hold::BusyLoop => {
                "The clock cannot jump until every thread blocks. Make the loop sleep or block."
            }
        }
    }

    /// Says what would shorten the hold. An option that is set is explained, and not recommended.
    fn write_advice(&self, f: &mut Formatter<'_>) -> fmt::Result {
        use Hold::*;
        if self.is_process_shared && matches!(self.hold, Helper | Thread | StaticLock) {
            f.write_str(
                " `#[synctest::test]` gives the test its own process, threads and statics.",
            )?;
        }
        let silent = match self.hold {
            Computation | BusyLoop | Process(_) => {
                return write_limit(f, self.time_limit.map(Limit::Time), "If it should have ended");
            }
            Child(_) => "If nothing depends on when they answer",
            Socket(_) => "If the connection is idle, as a pooled one is",
            Terminal(_) | Pipe(_) | Descriptor(_) => "If no answer is expected",
            Helper | Thread => "If nothing depends on when they act",
            _ => return Ok(()),
        };
        match self.outside_patience {
            None => write!(
                f,
                " {silent}, `outside_patience = \"200ms\"` (`--outside-patience 200ms`) lets the \
                 clock jump after that much silence."
            ),
            Some(patience) => write!(
                f,
                " The `outside_patience` of {} has not ended this. Each contact renews it, an \
                 unanswered request gets 10s, and it cannot help a thread that waits with no deadline.",
                time(patience)
            ),
        }
    }
}

/// Says which limit will end the run, and offers `time_limit` unless that is set.
fn write_limit(f: &mut Formatter<'_>, limit: Option<Limit>, condition: &str) -> fmt::Result {
    match limit {
        Some(Limit::Time(limit)) => {
            return write!(
                f,
                " The run fails if the clock passes its `time_limit` of {}.",
                time(limit)
            );
        }
        Some(Limit::Jumps(jumps)) => write!(f, " The run fails after {jumps} jumps.")?,
        None => {}
    }
    write!(
        f,
        " {condition}, set `time_limit` (`--time-limit`) to the most virtual time that it needs."
    )
}

impl Summary {
    /// The lines that say why the seed may not repeat this run, if there is a reason, and whether the
    /// bubble gave up on the outside.
    pub fn replay_warning(&self) -> Option<String> {
        let hold = self.unrepeatable?;
        let mut text =
            format!("This run may not replay: it depended on real time because of {hold}.");
        if let Some(hold) = self.out_of_patience {
            text += &format!(
                "\n`outside_patience` ran out, so the bubble went on without waiting for {hold}."
            );
        }
        Some(text)
    }
}
