//! Busy loops: how many turns they get for free, and what each later turn costs.

use super::scheduler::Model;
use crate::config::Clock;

/// One turn of what may be a busy loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Read,
    Yield,
    /// A call that would have blocked, had it been allowed to.
    Poll,
    /// A thread blocked while another could run.
    HandOff,
    /// Data moved through a socket or pipe.
    Transfer,
}

impl Turn {
    /// Nanoseconds, and no more than such a turn takes on a real machine.
    #[inline(always)]
    const fn cost(self) -> u64 {
        match self {
            Self::Read => 20,
            Self::Yield | Self::Poll | Self::Transfer => 200,
            Self::HandOff => 1_000,
        }
    }
}

/// A thread's first readings after a wait are this far apart on the ticking clock, because programs
/// often measure in whole microseconds.
const TICK: u64 = 1_000;
const FULL_TICKS: u64 = 256;

const IDLE_CALLS: u64 = 98 << 10;
const HAND_OFFS: u64 = 1 << 20;
const TRANSFERS: u64 = 1 << 23;

/// What has been used since the last jump.
#[derive(Default)]
pub struct Allowance {
    hand_offs: u64,
    transfers: u64,
}

impl Allowance {
    #[inline(always)]
    pub fn renew(&mut self) {
        (self.hand_offs, self.transfers) = (0, 0);
    }
}

/// What a turn comes to.
#[derive(Clone, Copy)]
pub struct Busy {
    /// How many turns of its sort there have been, this one included.
    pub count: u64,
    /// Whether that is past the allowance.
    pub is_loop: bool,
    /// How far it moves the clock.
    pub cost: u64,
}

impl Model {
    /// Since the last jump.
    pub fn hand_offs(&self) -> u64 {
        self.allowance.hand_offs
    }
    /// Whether the current thread has used up its allowance of clock reads, yields and polls.
    pub fn is_looping(&self) -> bool {
        self.threads[self.current].idle_calls > IDLE_CALLS
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn count(&mut self, turn: Turn) -> Busy {
        let (count, allowed) = match turn {
            Turn::HandOff => (&mut self.allowance.hand_offs, HAND_OFFS),
            Turn::Transfer => {
                let thread = &mut self.threads[self.current];
                (thread.idle_calls, thread.computed) = (0, 0);
                (&mut self.allowance.transfers, TRANSFERS)
            }
            _ => (&mut self.threads[self.current].idle_calls, IDLE_CALLS),
        };
        *count += 1;
        let is_loop = *count > allowed;
        let is_free = !is_loop && matches!(self.clock, Clock::Exact);
        let is_tick = matches!(turn, Turn::Read) && *count <= FULL_TICKS;
        let cost = if is_tick { TICK } else { turn.cost() };
        Busy { count: *count, is_loop, cost: if is_free { 0 } else { cost } }
    }
}
