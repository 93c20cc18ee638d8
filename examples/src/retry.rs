//! Retries with a pause that doubles.

use std::thread;
use std::time::Duration;

/// When to try again.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The pause after the first failure.
    pub base: Duration,
    /// The longest pause.
    pub cap: Duration,
    /// How many times to try in all.
    pub attempts: u32,
}

impl Backoff {
    /// Calls `operation` until it succeeds or the attempts run out.
    pub fn retry<T, E>(self, operation: impl FnMut() -> Result<T, E>) -> Result<T, E> {
        self.retry_adjusted(|pause| pause, operation)
    }

    /// The same, with each pause drawn from the upper half of its range, so that clients which
    /// failed together do not come back together.
    pub fn retry_with_jitter<T, E>(
        self,
        seed: u64,
        operation: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        let mut random = fastrand::Rng::with_seed(seed);
        self.retry_adjusted(|pause| pause.mul_f64(0.5 + random.f64() / 2.0), operation)
    }

    fn retry_adjusted<T, E>(
        self,
        mut adjust: impl FnMut(Duration) -> Duration,
        mut operation: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        let mut failures = 0;
        loop {
            let result = operation();
            if result.is_ok() || failures + 1 >= self.attempts {
                return result;
            }
            let pause = self.base.saturating_mul(2u32.saturating_pow(failures));
            thread::sleep(adjust(pause.min(self.cap)));
            failures += 1;
        }
    }
}
