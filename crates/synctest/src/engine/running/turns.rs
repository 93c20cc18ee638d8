//! Busy loops that make calls. Each call is a turn, which may let other threads run and time pass.

use super::{away, spin};
use crate::config::Clock;
use crate::engine::core::{Handle, real_time};
use crate::event::Hold;
use crate::model::{Counted, Deadline, Passage, Scale, Stamp, State, Surroundings, Turn};

/// A loop that keeps the CPU lets the other threads run once in this many turns.
const ROUND: u64 = 1024;
/// How often I/O is collected while threads keep each other busy.
const COLLECT_EVERY: u64 = 64;
/// Locks and channels yield fewer times than this before they block.
const BACKOFF: u64 = 64;
/// How often the threads with a recheck look again. One of them may hold a lock that the loop wants.
const RECHECK_EVERY: u64 = 4 * ROUND;
/// How often the CPU time of paid turns is measured, which takes a system call.
const MEASURE_EVERY: u64 = 16;

impl Handle {
    /// Counts one turn of what may be a busy loop.
    #[inline(always)]
    pub fn turn(&mut self, turn: Turn) {
        let engine = &mut **self;
        if matches!(turn, Turn::Yield | Turn::Poll) && engine.carrier.skips_turns() {
            return;
        }
        let counted = engine.model.count(turn);
        engine.busy.turns += 1;
        engine.busy.reads += matches!(turn, Turn::Read) as u64;
        let is_routine = match turn {
            Turn::Read => counted.count % ROUND != 0 && !engine.model.is_seeded(),
            Turn::Poll => {
                counted.count % COLLECT_EVERY != 0
                    && !engine.model.has_runnable()
                    && !engine.world.descriptors.has_waiters()
            }
            _ => false,
        };
        if counted.is_paid || !is_routine || engine.model.elsewhere.is_running {
            act_on(self, turn, counted);
        }
    }

    /// [`Self::turn`] for a thread that blocks while another can run. Every switch comes this way.
    #[inline(always)]
    pub(super) fn count_hand_off(&mut self) {
        let engine = &mut **self;
        let counted = engine.model.count(Turn::HandOff);
        engine.busy.turns += 1;
        if counted.is_paid
            || counted.count % COLLECT_EVERY == 0
            || engine.model.elsewhere.is_running
        {
            act_on(self, Turn::HandOff, counted);
        }
    }

    /// A reading of the clock by the program.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn read_clock(&mut self, scale: Scale) -> Stamp {
        self.turn(Turn::Read);
        match scale {
            Scale::Calendar => self.world.files.read_calendar(&self.model),
            Scale::Monotonic => self.model.time.read(scale),
        }
    }

    /// The deadline of a wait that starts now.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn deadline_in(&mut self, span: u64) -> Deadline {
        if matches!(self.model.clock, Clock::Real) {
            real_time::catch_up(self);
        } else if self.model.elsewhere.is_running {
            real_time::pass(self, 0, Passage::Tick);
        }
        self.model.time.after(span)
    }
}

#[inline(never)]
fn act_on(handle: &mut Handle, turn: Turn, counted: Counted) {
    // A turn that is free must still see how far another process has moved the clock.
    if !counted.is_paid && handle.model.elsewhere.is_running && !handle.is_evicting() {
        real_time::pass(handle, 0, Passage::Tick);
    }
    let has_met_deadline = counted.is_paid && pay(handle, turn, counted);
    let count = counted.count;
    match turn {
        Turn::HandOff => {
            if count % COLLECT_EVERY == 0 {
                look_around(handle, count);
            }
            // Threads that keep waking each other must not starve the rest under a seed. Nor must
            // one whose wait is so short that it is over already.
            let model = &mut handle.model;
            if count % ROUND == 0 || matches!(model.threads[model.current].state, State::Runnable) {
                model.note_step_aside();
            }
        }
        Turn::Yield | Turn::Poll => {
            if count % COLLECT_EVERY == 0 || !handle.model.has_runnable() {
                look_around(handle, count);
            }
            // A busy thread gives the CPU back at once to a thread that it wakes, but only after a
            // slice to one that has yielded. So this one gets the chance to block first.
            if count > BACKOFF || !handle.model.is_next_busy() {
                handle.step_aside();
            }
            if counted.excess == 1 || (counted.excess != 0 && count.is_power_of_two()) {
                spin::probe_turns(handle, count);
            }
        }
        Turn::Read | Turn::Transfer => {
            if matches!(turn, Turn::Transfer) {
                handle.carrier.note_progress();
            }
            if count % ROUND == 0 || has_met_deadline {
                look_around(handle, count);
                let is_on_clock = u32::from(matches!(turn, Turn::Read));
                handle.model.paused_loops += is_on_clock;
                handle.step_aside();
                handle.model.paused_loops -= is_on_clock;
            } else {
                handle.offer_switch();
            }
        }
    }
}

/// Collects what has happened, as the rule would if the threads ever all blocked.
fn look_around(handle: &mut Handle, count: u64) {
    let engine = &mut **handle;
    if count % ROUND == 0 {
        engine.world.descriptors.look_again();
    }
    engine.model.fire_due();
    engine.world.collect(&mut engine.model);
    if count % RECHECK_EVERY == 0 {
        engine.model.recheck();
    }
}

/// Lets time pass for a turn. Returns whether a loop has brought the clock to a deadline.
#[inline(never)]
fn pay(handle: &mut Handle, turn: Turn, counted: Counted) -> bool {
    if handle.is_evicting() {
        return false;
    }
    let model = &mut handle.model;
    let Some((cost, why, paid)) = model.price(turn, counted) else {
        if counted.count % ROUND == 0 || !model.has_runnable() {
            model.release_idlers();
        }
        return false;
    };
    let (before, headroom) = (model.now(), model.headroom());
    if matches!(model.clock, Clock::Real) {
        real_time::catch_up(handle);
        return false;
    }
    real_time::pass(handle, cost, why);
    if paid % MEASURE_EVERY == 0 && handle.model.is_metered() {
        away::charge(handle);
    }
    if paid % ROUND == 0 {
        let engine = &mut **handle;
        let hold = engine.world.outside(&mut engine.model);
        engine.model.note_outside(hold);
        real_time::notice_if_overdue(engine, hold.unwrap_or(Hold::BusyLoop));
    }
    let model = &handle.model;
    model.now() - before >= headroom && (counted.excess != 0 || model.follows_cpu())
}

/// A reading of the CPU's counter by the program.
pub fn read_counter(handle: &mut Handle) -> u64 {
    // One that follows a reading of the clock is of the same instant, as a calibration assumes.
    if handle.busy.counter.reads == handle.busy.reads {
        handle.turn(Turn::Read);
    }
    let engine = &mut **handle;
    engine.busy.counter.reads = engine.busy.reads;
    engine.busy.counter.ticks_at(engine.model.now(), engine.world.outside.is_process_shared())
}
