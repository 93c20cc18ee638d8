//! New options for a bubble that is running.

use super::busy::Allowance;
use super::fairness::Fairness;
use super::scheduler::Model;
use super::time::{NEVER, nanoseconds};
use crate::config::Config;
use std::time::Duration;

impl Model {
    /// Goes on as if the bubble had started with `config` when its clock read `origin`, except that
    /// every calendar reads `config.start` now. Every wait keeps the time that it has left.
    pub fn retune(&mut self, config: &Config, origin: u64) {
        self.time.count_from(origin, config.start.into());
        self.calendars.fill(self.time.calendar);
        (self.unrepeatable, self.must_replay) = (None, config.entropy.is_some());
        (self.has_chosen, self.has_chosen_root) = (false, false);
        self.clock = config.clock;
        self.set_limits(origin, config.time_limit);
        self.log.restart(config.trace);
        self.fairness = Fairness::default();
        for &id in self.threads.indices().iter() {
            let thread = &mut self.threads[id];
            (thread.idle_turns, thread.computed, thread.preempted_after) = (0, 0, NEVER);
        }
        self.reseed(config.seed, &config.steering);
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
}
