//! What a bubble says about the real time it takes.

use super::words::{Plain, time};
use super::{JumpNotice, Notice, Summary};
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
        write!(f, "\n  {}", advice(self.hold))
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

fn advice(hold: Hold) -> &'static str {
    match hold {
        Hold::Child(_) => {
            "It is outside the bubble, so the clock follows real time until it and its descendants \
             have exited. A program cannot join if it is static, setuid, in Go or for musl. If \
             nothing depends on when they answer, `outside_patience = \"200ms\"` (`--outside-patience 200ms`) lets the clock \
             jump once they have been silent that long."
        }
        Hold::Process(_) => {
            "It is at work, or something outside has stopped it. Only waiting can be skipped. If it \
             should have ended, `time_limit = \"1m\"` (`--time-limit 1m`) stops it with a report."
        }
        Hold::Terminal(_)
        | Hold::Socket(_)
        | Hold::Pipe(_)
        | Hold::Descriptor(_)
        | Hold::FileLock(_) => {
            "The clock follows real time while the outside may answer. If it is idle, as a pooled \
             connection is, `outside_patience = \"200ms\"` (`--outside-patience 200ms`) lets the \
             clock jump once it has been silent that long."
        }
        Hold::Helper => {
            "The clock follows real time while a thread started before the bubble lives. Start it \
             inside the bubble, use `#[synctest::test]`, or set `outside_patience = \"200ms\"`."
        }
        Hold::KernelIo => {
            "A bubble cannot see when such a request ends, so the clock follows real time until the \
             ring or context is closed."
        }
        Hold::Timer => {
            "Its signal comes on real time, and may wake a thread. Set it inside the bubble, or \
             cancel it first."
        }
        Hold::Thread => {
            "The clock follows real time until the process's other threads have ended or wait with \
             no timeout, because one may be working for the bubble. Start such threads inside the \
             bubble, use `#[synctest::test]` if they are another test's, or set \
             `outside_patience = \"200ms\"`."
        }
        Hold::Traffic => {
            "The clock stays still until the kernel delivers it. No option changes that; check \
             whether a firewall drops loopback packets."
        }
        Hold::StaticLock => {
            "A thread outside the bubble may hold it, so the clock cannot jump until it is released, \
             or until the process's other threads have ended or wait with no timeout. \
             `#[synctest::test]` gives the test its own process, and so its own statics."
        }
        Hold::Listener => {
            "Every thread is blocked and no deadline is set. That is normal for a server, which \
             keeps waiting; for anything else it is a deadlock."
        }
        Hold::RealClock => {
            "It never jumps. `clock = \"exact\"` (`--clock exact`) skips the waiting."
        }
        Hold::Computation => {
            "Only waiting can be skipped. If the work should have ended, `time_limit = \"1m\"` \
             (`--time-limit 1m`) stops it with a report."
        }
        Hold::BusyLoop => {
            "The clock cannot jump until every thread blocks. Make the loop sleep or block, or \
             set `time_limit = \"1m\"` (`--time-limit 1m`) to stop it with a report."
        }
    }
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
