//! What a bubble says about the real time it takes.

use super::words::{Plain, time};
use super::{Notice, Summary};
use crate::event::Hold;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

impl Display for Notice {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "synctest: {}", Plain(name))?,
            None => f.write_str("synctest: a bubble")?,
        }
        let real = time(Duration::from_secs(self.real.as_secs()));
        let elapsed = time(Duration::new(self.elapsed.as_secs(), whole_millis(self.elapsed)));
        write!(f, " is held by {}", self.hold)?;
        if let Some(thread) = &self.thread {
            write!(f, " in thread \"{}\"", Plain(thread))?;
        }
        write!(f, ", after {real} of real time and {elapsed} of virtual time.")?;
        write!(f, "\n  {}", advice(self.hold))
    }
}

fn whole_millis(duration: Duration) -> u32 {
    duration.subsec_millis() * 1_000_000
}

fn advice(hold: Hold) -> &'static str {
    match hold {
        Hold::Child(_) => {
            "The clock follows real time until the child exits. If nothing depends on when it \
             answers, `outside_patience = \"200ms\"` (`--outside-patience 200ms`) lets the clock \
             jump once it has been silent that long."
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
        Hold::Traffic => {
            "The clock stays still until the kernel delivers it. No option changes that; check \
             whether a firewall drops loopback packets."
        }
        Hold::StaticLock => {
            "A thread outside the bubble may hold it, so the clock stays still. \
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
    /// The line that says why the seed may not repeat this run, if there is a reason.
    pub fn replay_warning(&self) -> Option<String> {
        let hold = self.unrepeatable?;
        Some(format!("This run may not replay: it depended on real time because of {hold}."))
    }
}
