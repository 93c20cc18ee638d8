//! Busy loops that make calls: letting others run, and moving the clock by count.

use super::state::Engine;
use crate::config::Clock;
use crate::event::{EventKind, Hold};
use crate::model::{Busy, NEVER, SECOND, Surroundings, Turn};
use crate::report::Cause;
use crate::sys::kernel;
use std::sync::atomic::Ordering::Relaxed;

/// A loop looks around once in this many turns. Every allowance is a multiple of it.
const ROUND: u64 = 1024;
/// How often I/O is collected while threads keep each other busy.
const COLLECT_EVERY: u64 = 64;
/// A loop with nothing to wait for fails after this many turns, or, if it reads the clock and so
/// may be waiting for a time, after this much CPU time.
const LONELY_TURNS: u64 = 10_000_000;
const LONELY_CPU: u64 = 20 * SECOND;
/// A loop that moves the clock this many times slower than it uses the CPU is a computation.
const SLOWEST_LOOP: u64 = 100;

#[derive(Default)]
pub struct Pace {
    /// All the turns so far, and the clock reads among them.
    pub turns: u64,
    pub reads: u64,
    /// While something outside may act, real time moves the clock instead of the count. This is
    /// the real time up to which it has.
    followed_to: Option<u64>,
    lonely: Option<Lonely>,
    /// The CPU time when the last round of a loop ended, and the progress then.
    round: (u64, u64),
}

/// How things stood when a loop was first found with nothing to wait for.
struct Lonely {
    progress: u64,
    turns: u64,
    reads: u64,
    cpu: u64,
}

impl Engine {
    /// Counts one turn of what may be a busy loop.
    #[inline(always)]
    pub fn turn(&mut self, turn: Turn) {
        let busy = self.model.count(turn);
        self.pace.turns += 1;
        let met_deadline = busy.cost != 0 && self.spend(turn, busy);
        match turn {
            Turn::HandOff if busy.count % COLLECT_EVERY == 0 => self.look_around(busy.count),
            Turn::HandOff => {}
            Turn::Yield | Turn::Poll => {
                if busy.count % COLLECT_EVERY == 0 || !self.model.has_runnable() {
                    self.look_around(busy.count);
                }
                self.step_aside();
            }
            Turn::Read | Turn::Transfer => {
                match turn {
                    Turn::Read => self.pace.reads += 1,
                    _ => self.carrier.note_progress(),
                }
                if busy.count % ROUND == 0 || (met_deadline && busy.is_loop) {
                    self.look_around(busy.count);
                    self.step_aside();
                } else {
                    self.offer_switch();
                }
            }
        }
    }

    /// Does for threads that never all block what the rule's first step does.
    fn look_around(&mut self, count: u64) {
        if count % ROUND == 0 {
            self.world.descriptors.touch();
        }
        self.model.fire_due();
        self.world.collect(&mut self.model);
        if count % (16 * ROUND) == 0 {
            self.model.recheck();
        }
    }

    /// Returns whether the clock has met a deadline.
    fn spend(&mut self, turn: Turn, busy: Busy) -> bool {
        if self.is_evicting() {
            return false;
        }
        let ends_round = busy.count % ROUND == 0;
        if busy.is_loop && self.model.has_idlers() {
            // A loop counts as blocked for `wait()`, which never moves the clock.
            if ends_round || !self.model.has_runnable() {
                self.model.release_idlers();
            }
            return false;
        }
        if ends_round {
            self.end_round(turn, busy);
        }
        if matches!(self.model.clock, Clock::Real) {
            self.catch_up();
            return false;
        }
        let is_tick = matches!((turn, self.model.clock), (Turn::Read, Clock::Ticking));
        let cost = if self.pace.followed_to.is_some() { is_tick as u64 } else { busy.cost };
        let meets_deadline = cost >= self.model.headroom();
        if meets_deadline {
            self.await_deliveries();
        }
        self.advance(cost, if busy.is_loop { Some(EventKind::Busy) } else { None });
        meets_deadline
    }

    /// No deadline may come while something is on its way.
    pub(super) fn await_deliveries(&mut self) {
        while let Some(hold) = self.world.on_its_way(&mut self.model) {
            self.pause(hold, NEVER);
            self.world.collect(&mut self.model);
            if self.model.has_runnable() && hold == Hold::StaticLock {
                break;
            }
        }
        self.world.collect(&mut self.model);
    }

    fn end_round(&mut self, turn: Turn, busy: Busy) {
        let thread = &mut self.model.threads[self.model.current];
        if busy.is_loop {
            thread.computed = thread.computed.saturating_sub(ROUND * busy.cost * SLOWEST_LOOP);
        }
        let hold = self.world.outside(&mut self.model).filter(|_| self.model.clock != Clock::Real);
        let now = hold.map(|_| kernel::real_now());
        if let (Some(hold), Some(now), Some(before)) = (hold, now, self.pace.followed_to) {
            self.real_time.unrepeatable.get_or_insert(hold);
            // A longer gap had waits in it, which the clock has followed already.
            self.advance((now - before).min(ROUND * 2_000), Some(EventKind::RealTime));
        }
        self.pace.followed_to = now;
        if !busy.is_loop {
            return;
        }
        let (cpu, progress) = (cpu_time(), self.carrier.progress.load(Relaxed));
        let (cpu_before, progress_before) =
            std::mem::replace(&mut self.pace.round, (cpu, progress));
        if progress - progress_before <= 2 * ROUND && cpu_before != 0 {
            self.real_time.charge(Hold::BusyLoop, cpu - cpu_before);
        }
        self.notice_if_overdue(hold.unwrap_or(Hold::BusyLoop));
        let is_lonely = !matches!(turn, Turn::HandOff | Turn::Transfer)
            && self.model.headroom() == NEVER
            && self.model.time_limit == NEVER
            && self.world.any_outside().is_none()
            && !(self.may_serve && self.world.is_listening(&self.model));
        if !is_lonely {
            self.pace.lonely = None;
        } else if self.is_lonely_too_long(cpu, progress) {
            self.fail(Cause::BusyLimit);
        }
    }

    fn is_lonely_too_long(&mut self, cpu: u64, progress: u64) -> bool {
        let Pace { turns, reads, ref mut lonely, .. } = self.pace;
        lonely.take_if(|since| since.progress != progress);
        let since = lonely.get_or_insert(Lonely { progress, turns, reads, cpu });
        cpu - since.cpu >= LONELY_CPU
            || (since.reads == reads && turns - since.turns >= LONELY_TURNS)
    }
}

pub fn cpu_time() -> u64 {
    kernel::read_clock(libc::CLOCK_THREAD_CPUTIME_ID).span()
}
