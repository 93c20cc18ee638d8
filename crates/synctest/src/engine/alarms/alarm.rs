//! One alarm, as plain data.

use crate::engine::cpu_clocks::CpuClock;
use crate::engine::io::EndpointId;
use crate::engine::threads::Start;
use crate::event::{HOME, HostNumber};
use crate::model::{Deadline, Id, NEVER, Scale};

/// What an alarm does when it comes due.
#[derive(Clone, Copy)]
pub enum Bell {
    /// Makes that real timerfd readable.
    Descriptor(EndpointId),
    /// Sends `SIGALRM`, for `alarm` and `ITIMER_REAL`.
    Interval,
    /// Wakes the thread that sleeps on a CPU clock.
    Sleeper,
    /// It is a POSIX timer.
    Timer(Notification),
}

/// What a POSIX timer does: sigevent(3type).
#[derive(Clone, Copy)]
pub enum Notification {
    /// Nothing: the program only reads the time left.
    None,
    Signal {
        signal: i32,
        value: usize,
        target: Option<Id>,
    },
    Thread(Callback),
}

/// What `SIGEV_THREAD` runs on a new thread for each expiry.
#[derive(Clone, Copy)]
pub struct Callback {
    pub start: Start,
    /// Zero for the default.
    pub stack_size: usize,
}

/// The clock that an alarm counts on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    Virtual(Scale),
    Cpu(CpuClock),
    /// The CPU time of a thread that has ended.
    Ended,
}

#[derive(Clone, Copy)]
pub struct Alarm {
    pub bell: Bell,
    pub base: Base,
    /// The first expiry that has not been counted. On a CPU clock it is a reading of that clock.
    pub deadline: Deadline,
    pub interval: u64,
    /// Expiries that the program has not been told of.
    pub expiries: u64,
    /// The expiries that were merged into its last notification.
    pub overruns: u64,
    /// Whether a step of the calendar cancels it, and whether one has.
    pub cancels_on_step: bool,
    pub is_cancelled: bool,
    /// The host on whose calendar it was set.
    pub host: HostNumber,
}

impl Alarm {
    pub fn new(bell: Bell, base: Base) -> Self {
        Self {
            bell,
            base,
            deadline: Deadline::NONE,
            interval: 0,
            expiries: 0,
            overruns: 0,
            cancels_on_step: false,
            is_cancelled: false,
            host: HOME,
        }
    }

    /// Counts the expiries up to `now`. An unread timerfd is not kept among the model's timers, so
    /// that it costs no jumps and hides no deadlock.
    pub fn catch_up(&mut self, now: u64) {
        if self.deadline.at > now {
            return;
        }
        let count = (now - self.deadline.at).checked_div(self.interval).unwrap_or(0) + 1;
        self.expiries += count;
        self.deadline.at = match self.interval {
            0 => NEVER,
            interval => self.deadline.at.saturating_add(count.saturating_mul(interval)),
        };
    }

    /// Whether it will do something at its deadline.
    pub fn will_ring(&self) -> bool {
        self.deadline.at != NEVER && !matches!(self.bell, Bell::Timer(Notification::None))
    }

    pub fn waits_for_cpu(&self) -> bool {
        matches!(self.base, Base::Cpu(_)) && self.will_ring()
    }

    pub fn callback(&self) -> Option<Callback> {
        match self.bell {
            Bell::Timer(Notification::Thread(callback)) => Some(callback),
            _ => None,
        }
    }
}
