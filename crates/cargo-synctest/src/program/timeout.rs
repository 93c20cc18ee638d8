//! Decides when a run has hung in real time.
//!
//! A bubble reports a deadlock itself. What it cannot judge is a wait for an outside that never
//! answers, or a computation that never ends.

use crate::flags::Settings;
use crate::screen::time;
use std::time::{Duration, Instant};
use synctest_options::Clock;

const IDLE_LIMIT: Duration = Duration::from_secs(2 * 60);
const TOTAL_LIMIT: Duration = Duration::from_secs(15 * 60);

/// A run is at work if its processes use this much CPU time in a sample period.
const WORK: Duration = Duration::from_millis(200);
const SAMPLE_PERIOD: Duration = Duration::from_secs(10);

/// A longer gap between checks means that the command was suspended, and the run with it.
const LONGEST_STEP: Duration = Duration::from_secs(1);

pub struct Timeout {
    total_limit: Option<Duration>,
    idle_limit: Option<Duration>,
    checked: Instant,
    age: Duration,
    /// The age and the CPU time at the last sample.
    sample: (Duration, Duration),
    /// The age at the last sample that showed work.
    worked: Duration,
}

impl Timeout {
    /// Without `by_default`, only a timeout in `settings` stops the run.
    pub fn new(settings: &Settings, by_default: bool) -> Self {
        let by_default = by_default && settings.timeout.is_none();
        let may_sleep = settings.options.clock == Some(Clock::Real);
        let timeout = settings.timeout.filter(|timeout| !timeout.is_zero());
        Self {
            total_limit: timeout.or(by_default.then_some(TOTAL_LIMIT)),
            idle_limit: (by_default && !may_sleep).then_some(IDLE_LIMIT),
            checked: Instant::now(),
            age: Duration::ZERO,
            sample: Default::default(),
            worked: Duration::ZERO,
        }
    }

    /// Why the run should be stopped now.
    pub fn check(&mut self, cpu_time: impl FnOnce() -> Duration) -> Option<String> {
        let step = std::mem::replace(&mut self.checked, Instant::now()).elapsed();
        let reason = self.advance(step.min(LONGEST_STEP), cpu_time)?;
        Some(format!("stopped as hung after {reason}. `--timeout` sets another limit, 0 for none."))
    }

    fn advance(&mut self, step: Duration, cpu_time: impl FnOnce() -> Duration) -> Option<String> {
        self.age += step;
        if let Some(limit) = self.total_limit.filter(|&limit| self.age >= limit) {
            return Some(format!("{} of real time", time(limit)));
        }
        let limit = self.idle_limit.filter(|_| self.age >= self.sample.0 + SAMPLE_PERIOD)?;
        let (_, before) = std::mem::replace(&mut self.sample, (self.age, cpu_time()));
        if self.sample.1.abs_diff(before) >= WORK {
            self.worked = self.age;
        }
        (self.age - self.worked >= limit)
            .then(|| format!("{} of waiting in real time", time(limit)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a run is stopped, if it computes for its first `busy` seconds.
    fn stopped_at(timeout: Option<u64>, by_default: bool, busy: u64) -> Option<u64> {
        let timeout = timeout.map(Duration::from_secs);
        let mut stop = Timeout::new(&Settings { options: Default::default(), timeout }, by_default);
        let second = Duration::from_secs(1);
        (1..10_000)
            .find(|&now| stop.advance(second, || Duration::from_secs(busy.min(now))).is_some())
    }

    #[test]
    fn by_default_work_puts_off_the_stop() {
        assert_eq!(stopped_at(None, true, 0), Some(120));
        assert_eq!(stopped_at(None, true, 300), Some(420));
        assert_eq!(stopped_at(None, true, u64::MAX), Some(900));
        assert_eq!(stopped_at(None, false, 0), None);
    }

    #[test]
    fn a_timeout_replaces_both_limits() {
        assert_eq!(stopped_at(Some(3000), true, 0), Some(3000));
        assert_eq!(stopped_at(Some(5), false, u64::MAX), Some(5));
        assert_eq!(stopped_at(Some(0), true, 0), None);
    }
}
