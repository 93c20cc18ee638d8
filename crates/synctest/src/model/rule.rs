//! What happens when nothing can run. This is the only place that decides to move the clock.

use super::queues::{END, Key};
use super::scheduler::{Model, thread_slot};
use super::time::NEVER;
use crate::config::Clock;
use crate::event::{Event, EventKind, Hold, Wait, Waker};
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

    /// Whether a hold has just ended, so that its last act may not have been collected.
    fn is_stale(&mut self) -> bool;

    /// Whether a signal or the like may be waiting to interrupt a thread.
    fn has_signal(&self) -> bool;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// A thread can run.
    Run,
    /// Wait in real time, with the clock still.
    Pause(Hold),
    /// Wait in real time, and let the clock follow.
    Follow(Hold),
    /// Nothing in the bubble can wake any thread.
    Stuck,
    Fail(Cause),
}

impl Model {
    /// Takes the first step of the rule that applies.
    #[inline(always)]
    pub fn decide(&mut self, surroundings: &mut impl Surroundings) -> Step {
        loop {
            self.fire_due();
            surroundings.collect(self);
            if self.stirred && !self.has_runnable() && !self.rechecks.is_empty() {
                self.recheck();
            }
            if self.has_runnable() {
                return Step::Run;
            }
            if let Some(hold) = surroundings.on_its_way(self) {
                return Step::Pause(hold);
            }
            if surroundings.is_stale() {
                self.stirred = true;
                continue;
            }
            if self.release_idlers() {
                return Step::Run;
            }
            if let Some(hold) = surroundings.outside(self) {
                return Step::Follow(hold);
            }
            if surroundings.is_stale() {
                self.stirred = true;
                continue;
            }
            let deadline = self.timers.earliest();
            if deadline == NEVER {
                return Step::Stuck;
            }
            if matches!(self.clock, Clock::Real) {
                return Step::Follow(Hold::RealClock);
            }
            if let Some(cause) = self.limit_before(deadline) {
                return Step::Fail(cause);
            }
            self.jump(deadline);
            // Nothing else can have changed, so threads that are now due need no second look.
            self.fire_due();
            if self.due_alarms.is_empty() {
                return Step::Run;
            }
        }
    }

    /// Takes the current thread through a whole sleep, if the rule would do nothing but jump to its
    /// end. That saves the trip through the timers and the run queue. Returns whether it has.
    #[inline(always)]
    pub fn sleep_alone(&mut self, deadline: u64, surroundings: &mut impl Surroundings) -> bool {
        if self.has_runnable() || deadline >= self.timers.earliest() {
            return false;
        }
        surroundings.collect(self);
        let is_alone = !self.has_runnable()
            && self.idlers == 0
            && self.rechecks.is_empty()
            && !self.stopped
            && !matches!(self.clock, Clock::Real)
            && deadline < self.timers.earliest()
            && self.limit_before(deadline).is_none()
            && surroundings.on_its_way(self).is_none()
            && surroundings.outside(self).is_none()
            && !surroundings.is_stale()
            && !surroundings.has_signal();
        if is_alone {
            self.begin_wait(Wait::Sleep);
            self.jump(deadline);
            self.record(EventKind::Woken(Waker::Deadline));
        }
        is_alone
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn fire_due(&mut self) {
        while self.timers.earliest() <= self.time.now && !self.stopped {
            let slot = self.timers.pop();
            if slot == thread_slot(slot / 2) {
                self.ready(slot / 2, Waker::Deadline);
            } else {
                self.due_alarms.push(slot / 2);
            }
        }
    }

    /// Releases the threads in `wait()` or, if there are none, a root that waits for the rest.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn release_idlers(&mut self) -> bool {
        (self.idlers != 0 && self.wake(Key::IDLE, !0, u32::MAX, Waker::Idle) != 0)
            || (self.stopped
                && self.call_outs == 0
                && self.wake(Key::DRAIN, !0, 1, Waker::Idle) != 0)
    }

    pub fn has_idlers(&self) -> bool {
        self.stopped || self.queues.first(Key::IDLE, !0) != END
    }

    #[inline(always)]
    fn limit_before(&self, deadline: u64) -> Option<Cause> {
        if deadline > self.time_limit {
            Some(Cause::TimeLimit(Duration::from_nanos(self.time_limit)))
        } else if self.jumps == JUMP_LIMIT && self.time_limit == NEVER {
            Some(Cause::JumpLimit(JUMP_LIMIT))
        } else {
            None
        }
    }

    #[inline(always)]
    fn jump(&mut self, deadline: u64) {
        let span = deadline - self.time.now;
        self.time.now = deadline;
        self.jumps += 1;
        self.skipped += span;
        self.allowance.renew();
        self.record(EventKind::Jump(span));
    }

    /// How far the clock may move before it meets a deadline.
    #[inline(always)]
    pub fn headroom(&self) -> u64 {
        match self.timers.earliest() {
            NEVER => NEVER,
            deadline if deadline > self.time.now => deadline - self.time.now,
            _ => 0,
        }
    }

    /// Moves the clock without a jump, by `span` or to the next deadline, whichever comes first.
    pub fn creep(&mut self, span: u64, kind: Option<fn(u64) -> EventKind>) -> Result<(), Cause> {
        let span = if self.stopped { 0 } else { span.min(self.headroom()) };
        if span > self.time_limit.saturating_sub(self.time.now) {
            return Err(Cause::TimeLimit(Duration::from_nanos(self.time_limit)));
        }
        self.time.now += span;
        if let (Some(kind), 1..) = (kind, span) {
            self.log.extend(Event { at: self.time.now, thread: self.number(), kind: kind(span) });
        }
        Ok(())
    }
}
