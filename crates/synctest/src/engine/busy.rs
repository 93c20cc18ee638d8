//! Busy loops that make calls: letting others run, and moving the clock by count.

use super::state::Engine;
use crate::config::Clock;
use crate::event::{EventKind, Hold};
use crate::model::{Busy, MILLISECOND, NEVER, SECOND, Surroundings, Turn};
use crate::report::Cause;
use crate::sys::kernel;
use std::sync::atomic::Ordering::Relaxed;

/// A loop looks around once in this many turns. Every allowance is a multiple of it.
const ROUND: u64 = 1024;
const EARLY_TURNS: u64 = 128 * ROUND;
/// How often I/O is collected while threads keep each other busy.
const COLLECT_EVERY: u64 = 64;
/// A loop with nothing to wait for fails after this many turns, or, if it reads the clock and so
/// may be waiting for a time, after this much CPU time.
const LONELY_TURNS: u64 = 10_000_000;
const LONELY_CPU: u64 = 20 * SECOND;
/// A loop that moves the clock this many times slower than it uses the CPU is a computation.
const SLOWEST_LOOP: u64 = 100;

/// On the ticking clock, the turns between two looks at the CPU time, and the CPU time that turns
/// may take between two jumps before the clock keeps up with it.
const STRIDE: u64 = 16;
const FREE_CPU: u64 = 10 * MILLISECOND;
/// A longer stride had a computation in it, which has an allowance of its own.
const LONGEST_STRIDE: u64 = 10 * MILLISECOND;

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
    stride: Stride,
}

/// How things stood at the last look at the CPU time.
#[derive(Clone, Copy, Default)]
struct Stride {
    jumps: u64,
    now: u64,
    cpu: u64,
    /// The CPU time at the first look since the last jump.
    began: u64,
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
        self.pace.reads += matches!(turn, Turn::Read) as u64;
        let is_routine = match turn {
            Turn::Read => busy.count % ROUND != 0 && !self.model.is_seeded(),
            Turn::HandOff => busy.count % COLLECT_EVERY != 0,
            Turn::Poll => {
                busy.count % COLLECT_EVERY != 0
                    && !self.model.has_runnable()
                    && self.world.descriptors.waiting == 0
            }
            _ => false,
        };
        if busy.cost != 0 || !is_routine {
            self.act_on(turn, busy);
        }
    }

    #[inline(never)]
    fn act_on(&mut self, turn: Turn, busy: Busy) {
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
                if matches!(turn, Turn::Transfer) {
                    self.carrier.note_progress();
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
        #[cfg(target_arch = "x86_64")]
        self.remove_pauses_if_due();
        if count % ROUND == 0 {
            self.world.descriptors.touch();
        }
        self.model.fire_due();
        self.world.collect(&mut self.model);
        // Oftener while the clock is still, because a parked spin may hold a lock that this loop wants.
        if count % (if count > EARLY_TURNS { 16 } else { 4 } * ROUND) == 0 {
            self.model.recheck();
        }
    }

    /// Waits until the turns have cost more than reading the program's code will. A process that
    /// other tests share is left as it is.
    #[cfg(target_arch = "x86_64")]
    fn remove_pauses_if_due(&mut self) {
        use crate::sys::{objects::Objects, pauses};
        const BYTES_READ_IN_A_TURN: u64 = 256;
        static REMOVED: std::sync::Once = std::sync::Once::new();
        if !self.world.sharing.is_shared
            && !REMOVED.is_completed()
            && self.pace.turns * BYTES_READ_IN_A_TURN > Objects::get().program.code().len() as u64
        {
            REMOVED.call_once(pauses::remove);
        }
    }

    /// Returns whether the clock has met a deadline.
    #[inline(never)]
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
        let cost = match self.pace.followed_to {
            Some(_) => is_tick as u64,
            None if self.pace.turns.is_multiple_of(STRIDE) => busy.cost + self.lag_behind_cpu(),
            None => busy.cost,
        };
        let meets_deadline = cost >= self.model.headroom();
        if meets_deadline {
            self.await_deliveries();
        }
        self.advance(cost, if busy.is_loop { Some(EventKind::Busy) } else { None });
        meets_deadline
    }

    /// How much longer the last stride took than it was counted for. A turn of an unoptimised
    /// runtime takes a hundred times its count, so without this a task that spins beside a sleep
    /// is that much slower than on the real clock.
    fn lag_behind_cpu(&mut self) -> u64 {
        if self.model.clock != Clock::Ticking || self.must_replay() {
            return 0;
        }
        let (last, cpu) = (self.pace.stride, cpu_time());
        let (jumps, now) = (self.model.jumps, self.model.time.now);
        let began = if last.jumps == jumps && last.began != 0 { last.began } else { cpu };
        let (used, headroom) = (cpu - last.cpu, self.model.headroom());
        let is_behind = cpu - began > FREE_CPU && used <= LONGEST_STRIDE && headroom != NEVER;
        let lag =
            if is_behind { self.side_by_side(used).saturating_sub(now - last.now) } else { 0 };
        if lag != 0 {
            self.real_time.unrepeatable.get_or_insert(Hold::BusyLoop);
        }
        self.pace.stride = Stride { jumps, now: now + lag.min(headroom), cpu, began };
        lag
    }

    /// A run with real entropy cannot replay anyway, so its clock may follow the CPU sooner.
    pub(super) fn must_replay(&self) -> bool {
        self.config.entropy.is_some()
    }

    /// The real time that `cpu` would take with the threads that can run spread over the cores.
    pub(super) fn side_by_side(&self, cpu: u64) -> u64 {
        cpu / (1 + self.model.runnable_count()).min(kernel::cores())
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
