//! Times that count from the start of a test, where a bubble has served earlier ones.

use super::{Cause, Failure, Timeline};
use std::time::Duration;

impl Failure {
    pub(crate) fn count_from(&mut self, origin: Duration) {
        let shift = |time: &mut Duration| *time = time.saturating_sub(origin);
        for thread in &mut self.threads {
            shift(&mut thread.since);
            thread.deadline.iter_mut().for_each(shift);
        }
        if let Cause::TimeLimit(limit) = &mut self.cause {
            shift(limit);
        }
        shift(&mut self.summary.elapsed);
        self.timeline.count_from(origin);
    }
}

impl Timeline {
    pub fn count_from(&mut self, origin: Duration) {
        let origin = origin.as_nanos() as u64;
        self.events.iter_mut().for_each(|event| event.at = event.at.saturating_sub(origin));
    }
}
