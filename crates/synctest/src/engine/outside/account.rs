//! The real time that a bubble has spent, and on what.

use crate::config::Clock;
use crate::event::Hold;
use crate::heap::List;
use crate::sys::kernel;
use std::mem::discriminant;
use std::time::Duration;

#[derive(Default)]
pub struct Account {
    /// The real time that virtual time zero stands for, when the clock is real.
    origin: u64,
    /// The time spent on each sort of hold.
    held: List<(Hold, u64)>,
    /// The real time spent since any thread last made progress, and the part of it with no hold.
    waited: u64,
    stuck: u64,
    progress: u64,
    has_given_notice: bool,
}

impl Account {
    pub fn starting(clock: Clock, now: u64) -> Self {
        let origin =
            if matches!(clock, Clock::Real) { kernel::real_now().wrapping_sub(now) } else { 0 };
        Self { origin, ..Self::default() }
    }

    pub fn origin(&self) -> u64 {
        self.origin
    }

    pub fn set_origin(&mut self, origin: u64) {
        self.origin = origin;
    }

    pub fn charge(&mut self, hold: Hold, span: u64) {
        match self.held.iter_mut().find(|(other, _)| discriminant(other) == discriminant(&hold)) {
            Some((_, total)) => *total += span,
            None => self.held.push((hold, span)),
        }
    }

    /// As [`Self::charge`], for a time in which no thread ran.
    pub fn charge_wait(&mut self, hold: Hold, span: u64) {
        self.waited += span;
        self.charge(hold, span);
    }

    pub fn waited(&self) -> u64 {
        self.waited
    }

    /// Notes that nothing held the clock for that part of the wait.
    pub fn note_stuck(&mut self, span: u64) {
        self.stuck += span;
    }

    /// Another process has run, so the bubble has not been stuck after all.
    pub fn forget_stuck(&mut self) {
        (self.waited, self.stuck) = (0, 0);
    }

    pub fn stuck(&self) -> u64 {
        self.stuck
    }

    /// True only the first time, since a bubble says what holds it just once.
    pub fn take_notice(&mut self) -> bool {
        !std::mem::replace(&mut self.has_given_notice, true)
    }

    pub fn note_progress(&mut self, progress: u64) {
        if std::mem::replace(&mut self.progress, progress) != progress {
            (self.waited, self.stuck) = (0, 0);
        }
    }

    /// How far a real clock that reads `now` is behind.
    pub fn lag(&self, now: u64) -> u64 {
        kernel::real_now().wrapping_sub(self.origin).saturating_sub(now)
    }

    /// The hold that took most, and the time that all of them took.
    pub fn held(&self) -> Option<(Hold, Duration)> {
        let &(most, _) = self.held.iter().max_by_key(|(_, span)| span)?;
        Some((most, Duration::from_nanos(self.held.iter().map(|(_, span)| span).sum())))
    }
}
