//! Virtual time, the two scales that programs read it on, and deadlines.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;
/// A time that is never reached: 584 years after the start.
pub const NEVER: u64 = u64::MAX;

/// Programs treat zero as long ago, and Python keeps this clock in a float.
const MONOTONIC_START: i64 = 131_072;

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Monotonic,
    Calendar,
}

/// A reading on one scale, or a span of time. Laid out as a `timespec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Stamp {
    pub seconds: i64,
    pub nanos: i64,
}

impl Stamp {
    #[inline(always)]
    pub fn from_nanos(nanos: u64) -> Self {
        Self { seconds: (nanos / SECOND) as i64, nanos: (nanos % SECOND) as i64 }
    }

    #[inline(always)]
    pub fn wide(self) -> i128 {
        self.seconds as i128 * SECOND as i128 + self.nanos as i128
    }

    pub fn from_wide(nanos: i128) -> Self {
        let second = SECOND as i128;
        Self { seconds: nanos.div_euclid(second) as i64, nanos: nanos.rem_euclid(second) as i64 }
    }

    /// Its length in nanoseconds, saturating at both ends.
    #[inline(always)]
    pub fn span(self) -> u64 {
        // Nearly every span is one that needs no wide arithmetic.
        if self.seconds as u64 <= u32::MAX as u64 && (self.nanos as u64) < SECOND {
            return self.seconds as u64 * SECOND + self.nanos as u64;
        }
        saturate(self.wide())
    }
}

impl From<SystemTime> for Stamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(UNIX_EPOCH) {
            Ok(since) => {
                Self { seconds: since.as_secs() as i64, nanos: since.subsec_nanos().into() }
            }
            Err(before) => Self::from_wide(-(before.duration().as_nanos() as i128)),
        }
    }
}

impl From<Stamp> for SystemTime {
    fn from(stamp: Stamp) -> Self {
        let seconds = Duration::from_secs(stamp.seconds.unsigned_abs());
        let whole = if stamp.seconds < 0 { UNIX_EPOCH - seconds } else { UNIX_EPOCH + seconds };
        whole + Duration::from_nanos(stamp.nanos as u64)
    }
}

#[inline(always)]
fn saturate(nanos: i128) -> u64 {
    match nanos {
        ..0 => 0,
        0..0xFFFF_FFFF_FFFF_FFFF => nanos as u64,
        _ => NEVER,
    }
}

/// When a wait ends. One on the calendar moves when the calendar is stepped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    /// Nanoseconds since the start.
    pub at: u64,
    pub scale: Scale,
}

impl Deadline {
    pub const NONE: Self = Self::at(NEVER);

    #[inline(always)]
    pub const fn at(at: u64) -> Self {
        Self { at, scale: Scale::Monotonic }
    }

    /// Where it falls once the calendar has been stepped forward by `step`.
    pub fn stepped(self, step: i128) -> Self {
        match self.scale {
            Scale::Calendar if self.at != NEVER => {
                Self { at: saturate(self.at as i128 - step), ..self }
            }
            _ => self,
        }
    }
}

#[derive(Default)]
pub struct Time {
    /// Nanoseconds since the start.
    pub(super) now: u64,
    /// What the calendar read, or would have read, at the start.
    pub(super) calendar: Stamp,
    /// The time that `elapsed()` counts from. It is zero unless the bubble has been retuned.
    began: u64,
}

impl Time {
    pub fn starting(calendar: Stamp, now: u64) -> Self {
        Self { now, calendar, began: 0 }
    }

    #[inline(always)]
    pub fn elapsed(&self) -> u64 {
        self.now - self.began
    }

    /// Makes [`Self::elapsed`] count from `began`, and the calendar read `calendar`.
    pub(super) fn count_from(&mut self, began: u64, calendar: Stamp) {
        self.began = began;
        self.set_calendar(calendar);
    }

    #[inline(always)]
    pub(super) fn origin(&self, scale: Scale) -> Stamp {
        match scale {
            Scale::Monotonic => Stamp { seconds: MONOTONIC_START, nanos: 0 },
            Scale::Calendar => self.calendar,
        }
    }

    #[inline(always)]
    pub fn read(&self, scale: Scale) -> Stamp {
        let (origin, since) = (self.origin(scale), Stamp::from_nanos(self.now));
        let (seconds, nanos) = (origin.seconds + since.seconds, origin.nanos + since.nanos);
        if nanos < SECOND as i64 {
            Stamp { seconds, nanos }
        } else {
            Stamp { seconds: seconds + 1, nanos: nanos - SECOND as i64 }
        }
    }

    #[inline(always)]
    pub fn after(&self, span: u64) -> Deadline {
        Deadline::at(if span < NEVER - self.now { self.now + span } else { NEVER })
    }

    #[inline(always)]
    pub fn until(&self, scale: Scale, stamp: Stamp) -> Deadline {
        Deadline { at: saturate(stamp.wide() - self.origin(scale).wide()), scale }
    }

    pub fn left(&self, deadline: Deadline) -> Stamp {
        Stamp::from_nanos(deadline.at.saturating_sub(self.now))
    }

    /// Makes the calendar read `stamp`, and returns how far forward that is.
    pub(super) fn set_calendar(&mut self, stamp: Stamp) -> i128 {
        let step = stamp.wide() - self.read(Scale::Calendar).wide();
        self.calendar = Stamp::from_wide(self.calendar.wide() + step);
        step
    }
}
