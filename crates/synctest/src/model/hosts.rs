//! Which host each thread is on, and the calendar of each host.

use super::scheduler::{Id, Model, State};
use super::time::Stamp;
use crate::event::{EventKind, HostNumber};

impl Model {
    /// The host that the current thread is on.
    #[inline(always)]
    pub fn host(&self) -> HostNumber {
        self.threads[self.current].host
    }

    /// Adds the next host, whose calendar starts as the current thread's.
    pub fn add_host(&mut self) {
        if self.calendars.is_empty() {
            self.calendars.push(self.time.calendar);
        }
        self.calendars.push(self.time.calendar);
    }

    /// Moves the current thread to a host, and gives the one that it was on.
    pub fn move_to(&mut self, host: HostNumber) -> HostNumber {
        let old = std::mem::replace(&mut self.threads[self.current].host, host);
        self.show_calendar(self.current);
        old
    }

    /// Whether the thread may have been switched out in the middle of its work, rather than at a wait.
    pub fn may_be_interrupted(&self, id: Id) -> bool {
        let thread = &self.threads[id];
        thread.state == State::Runnable
            && (self.is_seeded() || thread.preempted_after == self.jumps)
    }

    /// Called before a thread runs, so that it reads the calendar of its host.
    #[inline(always)]
    pub fn show_calendar(&mut self, id: Id) {
        if !self.calendars.is_empty() {
            self.time.calendar = self.calendars[self.threads[id].host as u32];
        }
    }

    /// The calendar has been set, for the current thread's host.
    pub(super) fn keep_calendar(&mut self) {
        if !self.calendars.is_empty() {
            let host = self.host();
            self.calendars[host.into()] = self.time.calendar;
        }
    }

    /// Steps the calendar of the current thread's host, and returns how far forward.
    pub fn set_calendar(&mut self, stamp: Stamp) -> i128 {
        let step = self.time.set_calendar(stamp);
        self.follow_step(step);
        self.record(EventKind::CalendarStep);
        step
    }

    /// Moves the deadlines of that host's threads with its calendar. The engine moves its alarms.
    pub(super) fn follow_step(&mut self, step: i128) {
        self.keep_calendar();
        let (host, threads) = (self.host(), &self.threads);
        self.timers.step_calendar(step, |slot| slot % 2 == 0 && threads[slot / 2].host == host);
    }
}
