//! The options of one bubble, with every default and override already applied.

use std::time::{Duration, SystemTime};

pub use synctest_options::{Children, Clock, Latency};

/// What the engine needs to know to run a bubble.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Fixes the schedule and the order of ties. Zero is first-come order.
    pub seed: u64,
    /// What a search adds to a seed other than 0.
    pub steering: crate::model::Steering,
    /// Mixed with the seed to make the bubble's entropy. `None` leaves entropy real, so the run
    /// cannot replay.
    pub entropy: Option<u64>,
    /// What the calendar reads at the start.
    pub start: SystemTime,
    /// How the clock behaves between jumps.
    pub clock: Clock,
    /// The virtual time past which the bubble fails.
    pub time_limit: Option<Duration>,
    /// How long a silent outside holds the clock.
    pub outside_patience: Option<Duration>,
    /// How long a packet takes between the bubble's own sockets.
    pub latency: Latency,
    /// Where child processes run, if the bubble has its process to itself.
    pub children: Children,
    /// Whether leftover threads fail a bubble that has its process to itself.
    pub deny_leaks: bool,
    /// Whether to keep a full timeline instead of only the last events.
    pub trace: bool,
    /// The descriptor that notices are written to, past any output capture.
    pub notices: i32,
    /// What notices call the bubble, in place of its root's name.
    pub name: Option<&'static str>,
}
