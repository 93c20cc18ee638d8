//! The rule for when the clock moves. No other code changes it.
//!
//! The clock [jumps](Model::decide) when no thread can run and nothing else can act first. Otherwise
//! time can only [pass](Model::pass), at the pace of a busy loop or of real time.

use super::queues::{END, Key};
use super::scheduler::{Model, NETWORK_SLOT, thread_slot};
use super::time::NEVER;
use crate::config::Clock;
use crate::event::{Event, EventKind, Hold, ThreadNumber, Wait, Waker};
use crate::report::Cause;
use std::time::Duration;

/// A heartbeat can hide a hang, so a bubble without a time limit may jump only this often.
pub const JUMP_LIMIT: u64 = 10_000_000;

/// What the rule needs to know about the kernel and the rest of the machine.
pub trait Surroundings {
    /// Acts on due alarms, and wakes the threads whose I/O, signal or outside wake has come.
    fn collect(&mut self, model: &mut Model);

    /// Something that will reach the bubble shortly, with no thread of it acting.
    fn on_its_way(&mut self, model: &mut Model) -> Option<Hold>;

    /// Something outside that may yet act.
    fn outside(&mut self, model: &mut Model) -> Option<Hold>;

    /// The outside has been sent a request, and may still answer. `wait()` waits for that.
    fn answer_due(&mut self, _: &mut Model) -> Option<Hold> {
        None
    }

    /// What the other processes of the bubble need before the clock may move.
    #[inline(always)]
    fn others(&mut self, _: &mut Model) -> Option<Step> {
        None
    }

    /// Called when nothing stands in the way of a jump to that time. Returns false if another process
    /// has moved the clock meanwhile.
    #[inline(always)]
    fn before_jump(&mut self, _: &mut Model, _: u64) -> bool {
        true
    }

    /// Time has passed until then. Returns where the clock is, which another process may have moved too.
    #[inline(always)]
    fn after_passage(&mut self, time: u64) -> u64 {
        time
    }

    /// Whether a hold has just ended, so that its last act may not have been collected.
    fn is_stale(&mut self) -> bool;

    /// Whether a signal or the like may be waiting to interrupt a thread.
    fn has_signal(&self) -> bool;
}

/// What the engine is to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Run a thread.
    Run,
    /// Ask again, since something may have changed.
    Again,
    /// Let another process run.
    HandOver,
    /// Wait in real time, with the clock still.
    Pause(Hold),
    /// Wait in real time, and let that time pass.
    Follow(Hold),
    /// Nothing in the bubble can wake any thread.
    Stuck,
    /// The bubble has come to a limit. [`Model::limit`] says which.
    Fail,
}

/// Why time passes without a jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// A turn on the ticking clock.
    Tick,
    /// A turn of a loop that is past its allowance.
    Loop,
    /// The clock follows real time because of this hold, so the run may not replay.
    Real(Hold),
}

impl Model {
    /// Called when no thread can run. Jumps if it may, and says what is to happen then.
    #[inline(always)]
    pub fn decide(&mut self, surroundings: &mut impl Surroundings) -> Step {
        self.fire_due();
        surroundings.collect(self);
        if self.stirred && !self.has_runnable() && !self.rechecks.is_empty() {
            self.recheck();
        }
        let deadline = self.next_deadline();
        if let Some(step) = self.step_before(deadline, surroundings) {
            self.stirred |= matches!(step, Step::Again);
            return step;
        }
        self.jump(deadline, self.number());
        // Only the clock has changed, so the threads that are now due can run at once.
        self.fire_due();
        if self.has_runnable() && self.due_alarms.is_empty() && !self.is_network_due {
            Step::Run
        } else {
            Step::Again
        }
    }

    /// [`Self::decide`] for a thread that is about to sleep until the earliest deadline of all. If
    /// nothing stands in the way, it jumps there, and the thread need not block. Returns whether it has.
    #[inline(always)]
    pub fn decide_for_sleep(&mut self, end: u64, surroundings: &mut impl Surroundings) -> bool {
        let is_alone = !self.has_runnable() && self.idlers == 0 && self.rechecks.is_empty();
        if !is_alone || self.stopped || end >= self.timers.earliest() {
            return false;
        }
        surroundings.collect(self);
        let may_jump = end < self.next_deadline()
            && matches!(self.step_before(end, surroundings), None)
            && !surroundings.has_signal();
        if may_jump {
            let thread = self.begin_wait(Wait::Sleep);
            self.jump(end, thread);
            self.log.record(end, thread, EventKind::Woken(Waker::Deadline));
        }
        may_jump
    }

    /// The conditions for a jump to `deadline`, in order. `None` means that all are met. The
    /// surroundings have just been collected.
    #[inline(always)]
    fn step_before(&mut self, deadline: u64, surroundings: &mut impl Surroundings) -> Option<Step> {
        if self.has_runnable() {
            return Some(Step::Run);
        }
        if let Some(hold) = surroundings.on_its_way(self) {
            return Some(Step::Pause(hold));
        }
        if let Some(step) = surroundings.others(self) {
            return Some(step);
        }
        if self.idlers != 0 || self.stopped || self.elsewhere.has_idlers {
            if (self.idlers != 0 || (self.elsewhere.has_idlers && !self.stopped))
                && let Some(hold) = surroundings.answer_due(self)
            {
                return Some(Step::Pause(hold));
            }
            if surroundings.is_stale() {
                return Some(Step::Again);
            }
            if self.release_idlers() {
                return Some(if self.has_runnable() { Step::Run } else { Step::Again });
            }
        }
        let outside = surroundings.outside(self);
        if surroundings.is_stale() {
            return Some(Step::Again);
        }
        Some(match outside {
            Some(hold) => Step::Follow(hold),
            None if deadline == NEVER || self.stopped => Step::Stuck,
            None if matches!(self.clock, Clock::Real) => Step::Follow(Hold::RealClock),
            None if deadline > self.time_limit => Step::Fail,
            None if self.jumps == JUMP_LIMIT && self.limits_jumps => Step::Fail,
            None if surroundings.before_jump(self, deadline) => return None,
            None => Step::Again,
        })
    }

    /// `thread` is the one that ran last.
    #[inline(always)]
    fn jump(&mut self, deadline: u64, thread: ThreadNumber) {
        let span = deadline - self.time.now;
        self.time.now = deadline;
        self.jumps += 1;
        self.skipped += span;
        self.allowance.renew();
        self.log.record(deadline, thread, EventKind::Jump(span));
    }

    /// Lets `span` pass, and fires what comes due. Unless the clock is real, it stops at the next
    /// deadline, and it does not get there while something is on its way.
    pub fn pass(&mut self, mut span: u64, why: Passage, around: &mut impl Surroundings) -> Step {
        if self.stopped {
            return Step::Run;
        }
        let deadline = self.next_deadline();
        let headroom = if deadline > self.time.now { deadline - self.time.now } else { 0 };
        let meets_deadline = span >= headroom;
        if meets_deadline && !matches!(self.clock, Clock::Real) {
            if let Some(hold) = around.on_its_way(self) {
                return Step::Pause(hold);
            }
            // A counted turn may be quicker than its count, which would be unfair to the outside.
            let is_paced = matches!(why, Passage::Real(_)) || self.allowance.is_held();
            if !is_paced && let Some(hold) = around.outside(self) {
                self.allowance.hold(Some(hold));
                return Step::Run;
            }
            around.collect(self);
            span = headroom;
        }
        if span > NEVER - self.time.now || self.time.now + span > self.time_limit {
            return Step::Fail;
        }
        self.time.now = around.after_passage(self.time.now + span);
        if !matches!(why, Passage::Tick) && span != 0 {
            self.record_passage(span, why);
        }
        if meets_deadline {
            self.fire_due();
            around.collect(self);
        }
        Step::Run
    }

    fn record_passage(&mut self, span: u64, why: Passage) {
        let kind = match why {
            Passage::Real(hold) => {
                self.note_unrepeatable(hold);
                EventKind::RealTime(span)
            }
            _ => EventKind::Busy(span),
        };
        self.log.extend(Event { at: self.time.now, thread: self.number(), kind });
    }

    /// The limit that ends this bubble. A time limit takes the place of the limit on jumps.
    #[cold]
    pub fn limit(&self) -> Cause {
        match (self.limits_jumps, self.jumps) {
            (true, JUMP_LIMIT) => Cause::JumpLimit(JUMP_LIMIT),
            _ => Cause::TimeLimit(Duration::from_nanos(self.time_limit)),
        }
    }

    #[inline(always)]
    fn next_deadline(&self) -> u64 {
        let (own, other) = (self.timers.earliest(), self.elsewhere.deadline);
        if own < other { own } else { other }
    }

    /// How far the clock may move before it meets one of this bubble's deadlines.
    pub fn headroom(&self) -> u64 {
        match self.next_deadline() {
            NEVER => NEVER,
            deadline => deadline.saturating_sub(self.time.now),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn fire_due(&mut self) {
        while self.timers.earliest() <= self.time.now && !self.stopped {
            let slot = self.timers.pop();
            if slot == thread_slot(slot / 2) {
                self.ready(slot / 2, Waker::Deadline);
            } else if slot == NETWORK_SLOT {
                self.is_network_due = true;
            } else {
                self.due_alarms.push(slot / 2 - 1);
            }
        }
    }

    /// Releases the threads in `wait()` or, if there are none, a root that waits for the rest.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn release_idlers(&mut self) -> bool {
        if self.release_own_idlers() {
            return true;
        }
        self.elsewhere.owes_release = self.elsewhere.has_idlers;
        self.elsewhere.has_idlers
    }

    /// As [`Self::release_idlers`], for this process alone.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn release_own_idlers(&mut self) -> bool {
        (self.idlers != 0 && self.wake(Key::IDLE, !0, u32::MAX, Waker::Idle) != 0)
            || (self.stopped
                && self.call_outs == 0
                && self.wake(Key::DRAIN, !0, 1, Waker::Idle) != 0)
    }

    pub(super) fn has_idlers(&self) -> bool {
        self.elsewhere.has_idlers || self.has_own_idlers()
    }

    pub fn has_own_idlers(&self) -> bool {
        self.stopped || (self.idlers != 0 && self.queues.first(Key::IDLE, !0) != END)
    }
}
