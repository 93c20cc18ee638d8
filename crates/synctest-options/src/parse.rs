//! One function for each kind of value. An error says what was expected, and the caller adds
//! which setting had which value.

use crate::{Children, Clock, Latency, Start};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// A whole number, in decimal or after `0x`, with or without underscores.
pub fn seed(text: &str) -> Result<u64, String> {
    let digits = text.trim().replace('_', "").to_ascii_lowercase();
    let number = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    number.map_err(|_| format!("expected a whole number from 0 to {}", u64::MAX))
}

/// A whole number above zero.
pub fn count(text: &str) -> Result<u64, String> {
    let count = seed(text).ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("expected a whole number from 1 to {}", u64::MAX))
}

/// A length of time with its unit: `200ms`, `1.5s`, `1h 30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text.trim())
        .map_err(|error| format!("expected a duration such as 200ms, 90s or 1h 30m ({error})"))
}

/// A duration, or a range of them: `50ms`, `0ms..80ms`. As in `10..80ms`, the first may leave its
/// unit to the second.
pub fn latency(text: &str) -> Result<Latency, String> {
    let (least, most) = text.split_once("..=").or(text.split_once("..")).unwrap_or((text, text));
    let unit = most.trim_start_matches(|c: char| !c.is_alphabetic());
    let least = duration(least).or_else(|_| duration(&format!("{least}{unit}")));
    match (least, duration(most)) {
        (Ok(least), Ok(most)) if least <= most => Ok(Latency { least, most }),
        (Ok(_), Ok(_)) => Err("expected the shorter time first".to_owned()),
        _ => Err("expected a duration such as 50ms, or a range such as 0ms..80ms".to_owned()),
    }
}

/// The name of a clock.
pub fn clock(text: &str) -> Result<Clock, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "exact" => Ok(Clock::Exact),
        "ticking" => Ok(Clock::Ticking),
        "real" => Ok(Clock::Real),
        _ => Err("expected exact, ticking or real".to_owned()),
    }
}

/// Where child processes run.
pub fn children(text: &str) -> Result<Children, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "inside" => Ok(Children::Inside),
        "outside" => Ok(Children::Outside),
        _ => Err("expected inside or outside".to_owned()),
    }
}

/// On or off.
pub fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("expected true or false".to_owned()),
    }
}

/// A file name whose extension is one of the timeline's formats.
pub fn trace(text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(text);
    let extension = path.extension().unwrap_or_default();
    if extension.eq_ignore_ascii_case("json") || extension.eq_ignore_ascii_case("svg") {
        Ok(path)
    } else {
        Err("expected a file name that ends in .json or .svg".to_owned())
    }
}

/// `now`, a date, or an RFC 3339 time. A time with no offset is in UTC.
pub fn start(text: &str) -> Result<Start, String> {
    let text = text.trim().to_ascii_uppercase();
    if text == "NOW" {
        return Ok(Start::Now);
    }
    let time = timestamp(&text).filter(|&time| time >= SystemTime::UNIX_EPOCH);
    time.map(Start::At).ok_or_else(|| {
        "expected now, or a time since 1970 such as 2017-02-28 or 2017-02-28T10:00:00Z".to_owned()
    })
}

/// humantime reads only whole times in UTC, so an offset is read as a time of day of its own.
fn timestamp(text: &str) -> Option<SystemTime> {
    let utc =
        |date: &str, time: &str| humantime::parse_rfc3339_weak(&format!("{date}T{time}")).ok();
    let (date, time) = text.split_once(['T', ' ']).unwrap_or((text, "00:00:00"));
    let Some((local, offset)) = time.split_once(['+', '-']) else {
        return utc(date, time);
    };
    let offset = utc("1970-01-01", &format!("{offset}:00"))?;
    let offset = offset.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    let local = utc(date, local.trim_end())?;
    if time.contains('+') { local.checked_sub(offset) } else { local.checked_add(offset) }
}
