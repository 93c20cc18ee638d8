//! Stretches with no calls, as the watchdog's pokes find them: when one is preempted, and when it
//! moves the clock.

use super::busy::cpu_time;
use super::state::Engine;
use super::watchdog::UNSEEN_LIMIT;
use crate::config::Clock;
use crate::event::{EventKind, Hold, Wait};
use crate::model::{MILLISECOND, NEVER, SECOND};
use crate::sys::arch::Interrupted;
use crate::sys::kernel;
use crate::sys::objects::Objects;
use std::sync::atomic::Ordering::Relaxed;

/// Once one preemption has cost the run its replay, threads take turns of this length.
const SHORT_SLICE: u64 = 10 * MILLISECOND;

/// A thread that has used less CPU than this since its last call has only been descheduled.
const SHORTEST_STRETCH: u64 = 200_000;

/// The most that one poke moves the exact clock.
const LONGEST_STEP: u64 = 2 * MILLISECOND;

const LONGEST_REST: u64 = 200 * MILLISECOND;

/// Pokes at one place that are closer together than this have found the same call.
const UNSEEN_GAP: u64 = 100 * MILLISECOND;

/// Whether the current thread may go on, or another should now run.
#[derive(PartialEq, Eq)]
pub enum Slice {
    Left,
    Spent,
}

/// What the carrier has used and done so far.
#[derive(Clone, Copy, Default)]
struct Usage {
    cpu: u64,
    progress: u64,
    turns: u64,
}

#[derive(Default)]
pub struct Stretch {
    /// At the last poke.
    last: Usage,
    /// The CPU time used since the last call or switch.
    slice: u64,
    has_preempted: bool,
    /// The CPU time before which parked spins are not run again.
    spins_rest_until: u64,
}

impl Engine {
    /// Accounts for the CPU time since the last poke. Once the thread has had its slice or its
    /// allowance, that also readies whoever is due, and the result says so.
    pub(super) fn account_for_stretch(&mut self) -> Slice {
        let now = self.usage();
        let before = std::mem::replace(&mut self.stretch.last, now);
        let has_blocked = now.progress != before.progress;
        let has_called = now.turns != before.turns;
        let used = if has_blocked || before.cpu == 0 { 0 } else { now.cpu - before.cpu };
        self.stretch.slice = if has_blocked || has_called { 0 } else { self.stretch.slice + used };
        let (slice, allowance) = self.slice_and_allowance();
        let thread = &mut self.model.threads[self.model.current];
        thread.computed += used;
        let is_overlong = thread.computed > allowance;
        if !has_called || is_overlong {
            self.real_time.charge(Hold::Computation, used);
        }
        let is_due = self.model.headroom() == 0;
        if self.is_evicting() || !(is_overlong || is_due || self.stretch.slice >= slice) {
            return Slice::Left;
        }
        self.await_deliveries();
        self.advance(0, None);
        if now.cpu >= self.stretch.spins_rest_until {
            self.model.recheck();
        }
        let counts_as_blocked = is_overlong || self.model.stopped;
        if counts_as_blocked && !self.model.release_idlers() && is_overlong {
            self.follow_cpu(used);
        }
        if self.model.has_runnable() { Slice::Spent } else { Slice::Left }
    }

    fn usage(&self) -> Usage {
        Usage {
            cpu: cpu_time(),
            progress: self.carrier.progress.load(Relaxed),
            turns: self.pace.turns,
        }
    }

    /// The CPU time after which the current thread is preempted, and after which it moves the clock.
    fn slice_and_allowance(&self) -> (u64, u64) {
        let (first_slice, allowance) = match self.model.clock {
            // A loop whose turns are so slow that counting them would never end it.
            Clock::Exact if self.model.is_looping() => (500 * MILLISECOND, SECOND),
            Clock::Exact => (500 * MILLISECOND, 5 * SECOND),
            Clock::Ticking if !self.must_replay() => (SHORT_SLICE, 20 * MILLISECOND),
            Clock::Ticking => (50 * MILLISECOND, 250 * MILLISECOND),
            Clock::Real => (SHORT_SLICE, 0),
        };
        (if self.stretch.has_preempted { SHORT_SLICE } else { first_slice }, allowance)
    }

    /// Moves the clock for CPU time that was used past the allowance.
    fn follow_cpu(&mut self, used: u64) {
        self.real_time.unrepeatable.get_or_insert(Hold::Computation);
        let span = match self.model.clock {
            Clock::Real => return self.catch_up(),
            // In small steps, because the loop may be watching for a deadline of its own.
            Clock::Exact => {
                self.carrier.wants_pokes.store(true, Relaxed);
                used.min(LONGEST_STEP)
            }
            // Whoever sleeps is due at about the real time that it asked for.
            Clock::Ticking if self.model.has_blocked_on(Wait::Sleep) => used,
            Clock::Ticking => self.side_by_side(used),
        };
        self.advance(span, Some(EventKind::RealTime));
    }

    pub(super) fn preempt(&mut self) {
        self.real_time.unrepeatable.get_or_insert(Hold::Computation);
        (self.stretch.has_preempted, self.stretch.slice) = (true, 0);
        self.model.record(EventKind::Preempted);
        let left_at = cpu_time();
        self.while_away(Self::step_aside);
        // Probes of many spins would otherwise leave a thread that works next to no time.
        if self.probe.has_parked() {
            let now = self.stretch.last.cpu;
            self.stretch.spins_rest_until = now + LONGEST_REST.min(4 * (now - left_at));
        }
    }

    /// Runs `leave`, by which a thread that makes no calls lets others run. If one of them then has
    /// to wait for it again, they are taking turns, and the watchdog is to hurry the next switch.
    pub(super) fn while_away(&mut self, leave: impl FnOnce(&mut Self)) {
        let (id, progress, jumps) =
            (self.model.current, self.carrier.progress.load(Relaxed), self.model.jumps);
        self.model.threads[id].preempted_after = Some(jumps);
        leave(self);
        if self.model.jumps != jumps {
            self.model.threads[id].computed = 0;
        }
        // The switches are not the thread's own progress, so its time until the next poke counts.
        (self.stretch.last, self.stretch.slice) = (self.usage(), 0);
        self.carrier
            .is_hurried
            .store(self.stretch.last.progress != progress && !self.must_replay(), Relaxed);
    }

    /// The watchdog found the current thread running, with no progress for a while.
    pub fn poked(&mut self, interrupted: &mut Interrupted<'_>) {
        if self.is_sampling() {
            return self.look(interrupted);
        }
        let is_under_probe = self.is_being_probed(interrupted);
        if self.carrier.is_hurried.swap(false, Relaxed)
            && self.model.has_runnable()
            && !is_under_probe
        {
            self.account_for_stretch();
            return self.preempt_soon(interrupted);
        }
        let before = self.stretch.slice;
        let slice = self.account_for_stretch();
        if !Objects::get().is_system_code(interrupted.pc()) {
            self.notice_if_overdue(Hold::Computation);
        }
        let used = self.stretch.slice.saturating_sub(before);
        let is_probed = is_under_probe
            || (self.stretch.slice >= SHORTEST_STRETCH && self.probe_if_due(used, interrupted));
        if slice == Slice::Spent && !is_probed {
            self.preempt_soon(interrupted);
        }
    }

    /// A poke came while the engine was running, and the current thread is now leaving it.
    pub(super) fn poked_late(&mut self) {
        self.notice_if_overdue(Hold::Computation);
        if self.account_for_stretch() == Slice::Spent && !self.has_probe() {
            self.preempt();
        }
    }

    /// The current thread has spent a tick in a call that the bubble cannot take over, and will make
    /// it again. Another thread may be about to end it, so the others run, and the clock follows
    /// real time. Returns whether that has gone on too long.
    pub fn sit_out_unseen_call(&mut self, pc: usize) -> bool {
        let now = kernel::real_now();
        let unseen = &mut self.threads.hosts[self.model.current].unseen_call;
        let (since, last) = match *unseen {
            Some((same, since, last)) if same == pc && now - last < UNSEEN_GAP => (since, last),
            _ => (now, now),
        };
        *unseen = Some((pc, since, now));
        self.await_deliveries();
        if self.model.stopped {
            self.model.release_idlers();
        }
        self.real_time.unrepeatable.get_or_insert(Hold::Computation);
        self.advance(now - last, Some(EventKind::RealTime));
        if self.model.has_runnable()
            || self.model.headroom() != NEVER
            || self.world.descriptors.waiting != 0
        {
            self.carrier.wants_pokes.store(true, Relaxed);
        }
        self.step_aside();
        now - since >= UNSEEN_LIMIT
    }
}
