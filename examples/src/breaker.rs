//! A circuit breaker.

use std::time::{Duration, Instant};

/// Whether calls go through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// They do.
    Closed,
    /// They are refused.
    Open,
    /// The next one decides.
    HalfOpen,
}

/// Opens after some failures in a row, and stays open for a window.
#[derive(Debug)]
pub struct Breaker {
    threshold: u32,
    window: Duration,
    failures: u32,
    opened: Option<Instant>,
}

impl Breaker {
    /// A closed breaker.
    pub fn new(threshold: u32, window: Duration) -> Self {
        Breaker { threshold, window, failures: 0, opened: None }
    }

    /// Its state now.
    pub fn state(&self) -> State {
        match self.opened {
            None => State::Closed,
            Some(opened) if opened.elapsed() >= self.window => State::HalfOpen,
            Some(_) => State::Open,
        }
    }

    /// Runs `operation`, unless the breaker is open.
    pub fn call<T, E>(&mut self, operation: impl FnOnce() -> Result<T, E>) -> Option<Result<T, E>> {
        if self.state() == State::Open {
            return None;
        }
        let result = operation();
        self.failures = if result.is_ok() { 0 } else { self.failures.saturating_add(1) };
        self.opened = (self.failures >= self.threshold).then(Instant::now);
        Some(result)
    }
}
