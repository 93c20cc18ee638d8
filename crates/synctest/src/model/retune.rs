//! New options for a bubble that is running.

use super::busy::Allowance;
use super::chooser::{Act, Policy};
use super::fairness::Fairness;
use super::scheduler::{Id, Model};
use super::time::{NEVER, nanoseconds};
use crate::config::Config;
use crate::heap::List;
use std::time::Duration;

impl Model {
    /// Goes on as if the bubble had started with `config` when its clock read `origin`, except that
    /// the calendar reads `config.start` now. Every wait keeps the time that it has left.
    pub fn retune(&mut self, config: &Config, origin: u64) {
        self.time.count_from(origin, config.start.into());
        (self.unrepeatable, self.must_replay) = (None, config.entropy.is_some());
        self.clock = config.clock;
        self.set_limits(origin, config.time_limit);
        self.log.restart(config.trace);
        self.fairness = Fairness::default();
        for &id in self.threads.indices().iter() {
            let thread = &mut self.threads[id];
            (thread.idle_turns, thread.computed, thread.preempted_after) = (0, 0, NEVER);
        }
        self.reseed(config.seed);
    }

    /// Allows `time_limit` from the time `origin`, or else the whole limit on jumps.
    pub fn set_limits(&mut self, origin: u64, time_limit: Option<Duration>) {
        self.time_limit = origin.saturating_add(time_limit.map_or(NEVER, nanoseconds));
        (self.jumps, self.limits_jumps) = (0, time_limit.is_none());
        // It may have counted on time that a limit then kept from passing.
        self.allowance = Allowance::default();
    }

    /// Allows no more than `span` from now, and keeps the limit on jumps.
    pub fn limit_time(&mut self, span: Duration) {
        self.time_limit = self.time_limit.min(self.time.after(nanoseconds(span)).at);
    }

    /// Lets `seed` make the choices from here on. Only the current thread draws from it, so threads
    /// that stay blocked make no difference to the schedule.
    pub fn reseed(&mut self, seed: u64) {
        let mut queued: List<Id> = List::new();
        while self.has_runnable() {
            queued.push(self.runnable.pop());
        }
        self.runnable.restart(Policy::of(seed));
        for id in 0..self.threads.capacity() {
            self.runnable.note(id, Act::SteppedAside);
        }
        self.runnable.note(self.current, Act::Started);
        queued.iter().for_each(|&id| self.runnable.push(id));
    }
}
