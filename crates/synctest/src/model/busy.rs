//! The allowances of busy loops: how long work is free, and how much time passes after that.

use super::rule::Passage;
use super::scheduler::Model;
use super::time::{MILLISECOND, SECOND};
use crate::config::Clock;
use crate::event::Hold;

/// One call that may be a step of a busy loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// A reading of the clock.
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

/// The turns that are free on the exact clock.
const IDLE_TURNS: u64 = 98 << 10;
const HAND_OFFS: u64 = 1 << 20;
const TRANSFERS: u64 = 1 << 23;

/// The CPU time that is free for a stretch and for a counted loop, when the clock is to stay exact
/// or the run is to replay. Otherwise both get [`SHORT_ALLOWANCE`].
const EXACT_STRETCH: u64 = 5 * SECOND;
const TICKING_STRETCH: u64 = 250 * MILLISECOND;
const COUNTED_LOOP: u64 = SECOND;
const SHORT_ALLOWANCE: u64 = 20 * MILLISECOND;

/// What the bubble has used since its last jump.
#[derive(Default)]
pub struct Allowance {
    hand_offs: u64,
    transfers: u64,
    /// The turns that moved the clock, and the CPU time that went with them.
    paid_turns: u64,
    loop_cpu: u64,
    /// The CPU time of all stretches since threads were first found to spin on each other.
    contested_cpu: Option<u64>,
    /// Why the clock follows the CPU, once it does.
    follows: Option<Hold>,
    /// Whether something outside may act, so that the clock must not run faster than the CPU.
    is_held: bool,
    /// Whether a deadline has ever had to wait for a whole allowance. No jump clears this.
    has_delayed_deadline: bool,
    last_charge: LastCharge,
}

/// How things stood when CPU time was last counted.
#[derive(Clone, Copy, Default)]
struct LastCharge {
    now: u64,
    was_metered: bool,
    did_follow: bool,
}

impl Allowance {
    #[inline(always)]
    pub(super) fn renew(&mut self) {
        (self.hand_offs, self.transfers, self.paid_turns, self.loop_cpu) = (0, 0, 0, 0);
        (self.contested_cpu, self.follows, self.is_held) = (None, None, false);
        (self.last_charge.was_metered, self.last_charge.did_follow) = (false, false);
    }

    /// Notes whether something outside may act while threads are busy.
    pub(super) fn hold(&mut self, hold: Option<Hold>) {
        (self.is_held, self.follows) = (hold.is_some(), hold.or(self.follows));
    }

    pub(super) fn is_held(&self) -> bool {
        self.is_held
    }
}

/// What a turn comes to.
#[derive(Clone, Copy)]
pub struct Counted {
    /// How many turns of its sort there have been, this one included.
    pub count: u64,
    /// How many of those are past the allowance.
    pub excess: u64,
    /// Whether it moves the clock.
    pub is_paid: bool,
}

impl Model {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn count(&mut self, turn: Turn) -> Counted {
        let (count, allowed) = match turn {
            Turn::HandOff => (&mut self.allowance.hand_offs, HAND_OFFS),
            Turn::Transfer => {
                let thread = &mut self.threads[self.current];
                (thread.idle_turns, thread.computed) = (0, 0);
                (&mut self.allowance.transfers, TRANSFERS)
            }
            _ => (&mut self.threads[self.current].idle_turns, IDLE_TURNS),
        };
        *count += 1;
        let (count, excess) = (*count, if *count > allowed { *count - allowed } else { 0 });
        let is_free = excess == 0
            && matches!(self.clock, Clock::Exact)
            && matches!(self.allowance.follows, None);
        Counted { count, excess, is_paid: !is_free }
    }

    /// The time that a paid turn takes, and how many there have been since the last jump. `None` if
    /// the loop counts as blocked instead, because a thread is in `wait()`, which takes no time.
    pub fn price(&mut self, turn: Turn, counted: Counted) -> Option<(u64, Passage, u64)> {
        let is_loop = counted.excess != 0;
        if is_loop && self.has_idlers() {
            return None;
        }
        let is_tick = matches!((turn, self.clock), (Turn::Read, Clock::Ticking));
        let cost = match self.clock {
            _ if self.allowance.is_held => is_tick as u64,
            Clock::Exact if !is_loop => 0,
            _ if is_tick && counted.count <= FULL_TICKS => TICK,
            _ => turn.cost(),
        };
        self.allowance.paid_turns += 1;
        Some((cost, if is_loop { Passage::Loop } else { Passage::Tick }, self.allowance.paid_turns))
    }

    /// Notes whether something outside may act while a loop runs.
    pub fn note_outside(&mut self, hold: Option<Hold>) {
        self.allowance.hold(hold);
    }

    /// Notes that threads spin on each other. Until the next jump they share one allowance.
    pub fn note_contest(&mut self) {
        self.allowance.contested_cpu.get_or_insert(0);
    }

    /// Whether the clock follows the CPU, or will once the turns that are being paid for have used
    /// their allowance of it.
    pub fn is_metered(&self) -> bool {
        let allowance = &self.allowance;
        self.follows_cpu()
            || (!self.must_replay && allowance.paid_turns != 0)
            || self.threads[self.current].idle_turns > IDLE_TURNS
            || allowance.hand_offs > HAND_OFFS
            || allowance.transfers > TRANSFERS
    }

    /// Whether an allowance has run out, so that the clock follows the CPU until the next jump.
    pub fn follows_cpu(&self) -> bool {
        !matches!(self.allowance.follows, None)
    }

    /// The CPU time that the current thread has used since it last blocked.
    pub fn computed(&self) -> u64 {
        self.threads[self.current].computed
    }

    /// Counts the CPU time since the last call, and returns the time that is to pass for it.
    /// `is_stretch` says that no thread has blocked meanwhile. On the ticking clock, the threads
    /// that can run are taken to be spread over `cores`.
    pub fn charge(&mut self, cpu: u64, is_stretch: bool, cores: u64) -> Option<(u64, Passage)> {
        let last = self.allowance.last_charge;
        if last.was_metered && self.is_metered() {
            self.charge_loop(cpu);
        }
        if is_stretch {
            self.charge_stretch(cpu);
        }
        let (now, was_metered, did_follow) = (self.time.now, self.is_metered(), self.follows_cpu());
        self.allowance.last_charge = LastCharge { now, was_metered, did_follow };
        let hold = self.allowance.follows.filter(|_| last.did_follow && !self.has_idlers())?;
        let threads = if self.clock == Clock::Ticking { 1 + self.runnable.len } else { 1 };
        // Paid turns have moved the clock for a part of this time.
        let span = (cpu / cores.min(threads.into())).saturating_sub(now - last.now);
        let span = span.min(self.headroom());
        self.allowance.last_charge.now += span;
        self.allowance.has_delayed_deadline |= hold == Hold::Computation && span == self.headroom();
        Some((span, Passage::Real(hold)))
    }

    fn charge_loop(&mut self, cpu: u64) {
        self.allowance.loop_cpu += cpu;
        if self.allowance.loop_cpu > if self.must_replay { COUNTED_LOOP } else { SHORT_ALLOWANCE } {
            self.allowance.follows.get_or_insert(Hold::BusyLoop);
        }
    }

    /// Past its allowance, a thread also counts as blocked for `wait()`.
    fn charge_stretch(&mut self, cpu: u64) {
        let allowance = match self.clock {
            Clock::Exact if !self.allowance.has_delayed_deadline => EXACT_STRETCH,
            Clock::Exact => TICKING_STRETCH,
            Clock::Ticking if self.must_replay => TICKING_STRETCH,
            Clock::Ticking | Clock::Real => SHORT_ALLOWANCE,
        };
        let thread = &mut self.threads[self.current];
        thread.computed += cpu;
        self.allowance.contested_cpu = self.allowance.contested_cpu.map(|used| used + cpu);
        let used = thread.computed.max(self.allowance.contested_cpu.unwrap_or(0));
        if used > allowance && !self.release_idlers() {
            self.allowance.follows.get_or_insert(Hold::Computation);
        }
    }
}
