//! The options of a synctest bubble, as people write them.
//!
//! The attribute checks its options with this crate while it compiles, and the library and the
//! commands read theirs with it, so a value means the same everywhere. Depend on `synctest`: this
//! crate has no stable interface of its own.
#![warn(missing_docs)]

pub mod parse;

use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// Where this crate's source is. cargo-synctest's build script compiles it again.
pub const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

/// How a bubble's clock behaves between jumps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// A sleep of 1 s measures 1 s, and work takes no time.
    #[default]
    Exact,
    /// Each reading is a little later than the last, and deterministic. For code that assumes
    /// that work takes some time.
    Ticking,
    /// No jumps: for checking that a test means the same on a real clock.
    Real,
}

/// Where the processes that a bubble starts run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Children {
    /// In the bubble, on its clock.
    #[default]
    Inside,
    /// On real time, which the bubble follows while any of them lives.
    Outside,
}

/// What the calendar reads when a bubble starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// What the machine's calendar reads then.
    Now,
    /// That time.
    At(SystemTime),
}

/// How long a packet takes, one way, between the bubble's own sockets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    /// The shortest time.
    pub least: Duration,
    /// The longest time. The seed draws from the range for each packet.
    pub most: Duration,
}

impl From<Duration> for Latency {
    fn from(time: Duration) -> Self {
        Self { least: time, most: time }
    }
}

impl From<Range<Duration>> for Latency {
    fn from(range: Range<Duration>) -> Self {
        Self { least: range.start, most: range.end }
    }
}

impl From<RangeInclusive<Duration>> for Latency {
    fn from(range: RangeInclusive<Duration>) -> Self {
        Self { least: *range.start(), most: *range.end() }
    }
}

/// The options from one source. `None` leaves the choice to the next source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The seed, or the first seed of a search.
    pub seed: Option<u64>,
    /// How many seeds to try.
    pub schedules: Option<u64>,
    /// What the calendar reads at the start.
    pub start: Option<Start>,
    /// The virtual time past which the bubble fails.
    pub time_limit: Option<Duration>,
    /// How the clock behaves between jumps.
    pub clock: Option<Clock>,
    /// How long a silent outside holds the clock.
    pub outside_patience: Option<Duration>,
    /// How long a packet takes between the bubble's own sockets.
    pub latency: Option<Latency>,
    /// Where child processes run.
    pub children: Option<Children>,
    /// Whether leftovers fail a bubble that has its process to itself.
    pub deny_leaks: Option<bool>,
    /// Where to write the timeline.
    pub trace: Option<PathBuf>,
}

impl Options {
    /// The name of every option, as the attribute spells it.
    pub const NAMES: [&str; 10] = [
        "seed",
        "schedules",
        "start",
        "time_limit",
        "clock",
        "outside_patience",
        "latency",
        "children",
        "deny_leaks",
        "trace",
    ];

    /// Sets the option called `name` from its text. The error says what was expected.
    pub fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
        match name {
            "seed" => self.seed = Some(parse::seed(text)?),
            "schedules" => self.schedules = Some(parse::count(text)?),
            "start" => self.start = Some(parse::start(text)?),
            "time_limit" => self.time_limit = Some(parse::duration(text)?),
            "clock" => self.clock = Some(parse::clock(text)?),
            "outside_patience" => self.outside_patience = Some(parse::duration(text)?),
            "children" => self.children = Some(parse::children(text)?),
            "latency" => self.latency = Some(parse::latency(text)?),
            "deny_leaks" => self.deny_leaks = Some(parse::switch(text)?),
            "trace" => self.trace = Some(parse::trace(text)?),
            _ => return Err(format!("expected one of {}", Self::NAMES.join(", "))),
        }
        Ok(())
    }

    /// Reads every option's [`variable`]. The error names the variable and its value.
    pub fn from_env() -> Result<Self, String> {
        let mut options = Self::default();
        for name in Self::NAMES {
            read_variable(&variable(name), |text| options.set(name, text))?;
        }
        Ok(options)
    }

    /// These options, with `fallback` for the ones that they leave open.
    #[inline]
    pub fn or(&self, fallback: &Self) -> Self {
        Self {
            seed: self.seed.or(fallback.seed),
            schedules: self.schedules.or(fallback.schedules),
            start: self.start.or(fallback.start),
            time_limit: self.time_limit.or(fallback.time_limit),
            clock: self.clock.or(fallback.clock),
            outside_patience: self.outside_patience.or(fallback.outside_patience),
            children: self.children.or(fallback.children),
            latency: self.latency.or(fallback.latency),
            deny_leaks: self.deny_leaks.or(fallback.deny_leaks),
            trace: self.trace.as_ref().or(fallback.trace.as_ref()).cloned(),
        }
    }
}

/// The environment variable that overrides the option called `name`.
pub fn variable(name: &str) -> String {
    format!("SYNCTEST_{}", name.to_ascii_uppercase())
}

/// Parses an environment variable. An empty one counts as unset.
pub fn read_variable<T>(
    variable: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let Some(value) = std::env::var_os(variable).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let parsed = value.to_str().ok_or_else(|| "expected UTF-8".to_owned()).and_then(parse);
    parsed.map(Some).map_err(|reason| format!("invalid {variable}={value:?}: {reason}"))
}
