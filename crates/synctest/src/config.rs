//! The options of one bubble, with every default and override already applied.

use std::time::{Duration, SystemTime};

/// How a bubble's clock behaves between jumps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// A sleep of 1 s measures 1 s, and work takes no time.
    #[default]
    Exact,
    /// Each reading is a little later than the last, and deterministic.
    Ticking,
    /// No jumps: for checking that a test means the same on a real clock.
    Real,
}

/// What the engine needs to know to run a bubble.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Fixes the schedule and the order of ties. Zero is first-come order.
    pub seed: u64,
    /// Mixed with the seed to make the bubble's entropy. `None` leaves entropy real.
    pub entropy: Option<u64>,
    /// What the calendar reads at the start.
    pub start: SystemTime,
    /// How the clock behaves between jumps.
    pub clock: Clock,
    /// The virtual time past which the bubble fails.
    pub time_limit: Option<Duration>,
    /// How long a silent outside holds the clock.
    pub outside_patience: Option<Duration>,
    /// Whether leftover threads fail a bubble that has its process to itself.
    pub deny_leaks: bool,
    /// Whether to keep a full timeline instead of only the last events.
    pub trace: bool,
    /// The descriptor that notices are written to, past any output capture.
    pub notices: i32,
}
