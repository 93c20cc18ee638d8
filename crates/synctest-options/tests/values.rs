//! Values as people type them.

use std::time::{Duration, UNIX_EPOCH};
use synctest_options::{Clock, Options, Start, parse};

#[test]
fn numbers() {
    for text in ["1000", " 1000\n", "1_000", "0x3E8", "+1000"] {
        assert_eq!(parse::seed(text), Ok(1000), "{text}");
    }
    for text in ["", "-1", "1.5", "seven", "18446744073709551616"] {
        assert!(parse::seed(text).is_err(), "{text}");
    }
    assert!(parse::count("0").is_err());
}

#[test]
fn durations() {
    for text in ["90s", "1m 30s", "1m30s", "1.5m", "90 seconds", "90000ms"] {
        assert_eq!(parse::duration(text), Ok(Duration::from_secs(90)), "{text}");
    }
    for text in ["90", "-1s", "soon", "99999999999999999999h"] {
        assert!(parse::duration(text).is_err(), "{text}");
    }
}

#[test]
fn latencies() {
    let ms = Duration::from_millis;
    assert_eq!(parse::latency("50ms"), Ok(ms(50).into()));
    for text in ["10ms..80ms", "10ms .. 80ms", "10ms..=80ms", "10..80ms", "0.01s..0.08s"] {
        assert_eq!(parse::latency(text), Ok((ms(10)..ms(80)).into()), "{text}");
    }
    for text in ["50", "80ms..10ms", "..80ms", "10ms..", "1..2", "slow"] {
        assert!(parse::latency(text).is_err(), "{text}");
    }
}

#[test]
fn starts() {
    let midnight = Start::At(UNIX_EPOCH + Duration::from_secs(1_488_240_000));
    for text in [
        "2017-02-28",
        "2017-02-28T00:00:00Z",
        "2017-02-28t00:00:00.000z",
        "2017-02-28 00:00:00",
        "2017-02-28T05:30:00+05:30",
        "2017-02-27 16:00:00 -08:00",
    ] {
        assert_eq!(parse::start(text), Ok(midnight), "{text}");
    }
    assert_eq!(parse::start("Now"), Ok(Start::Now));
    for text in ["2017-02-30", "1969-12-31", "1970-01-01T00:00:00+01:00", "yesterday", "é"] {
        assert!(parse::start(text).is_err(), "{text}");
    }
}

#[test]
fn words() {
    assert_eq!(parse::clock("Ticking"), Ok(Clock::Ticking));
    assert_eq!((parse::switch("1"), parse::switch("No")), (Ok(true), Ok(false)));
    assert!(parse::trace("out/a.SVG").is_ok() && parse::trace("1").is_err());
}

#[test]
fn every_option_can_be_set_and_overridden() {
    let all = |values: [&str; 10]| {
        let mut options = Options::default();
        for (name, text) in Options::NAMES.into_iter().zip(values) {
            options.set(name, text).unwrap();
        }
        options
    };
    let first = all(["1", "1", "now", "1s", "real", "1s", "1s", "inside", "off", "a.svg"]);
    let second = all(["2", "2", "2002-02-02", "2s", "exact", "2s", "2s", "outside", "on", "b.svg"]);
    assert_eq!(first.or(&second), first);
    assert_eq!(Options::default().or(&second), second);
}
