//! Each mistake gets a panic that says what is wrong.

use super::*;
use std::panic::{AssertUnwindSafe, catch_unwind};
use synctest::net;

#[track_caller]
fn assert_refused<T>(phrase: &str, call: impl FnOnce() -> T) {
    let panic = catch_unwind(AssertUnwindSafe(call)).err().expect("it panics");
    let message = panic
        .downcast::<String>()
        .map_or_else(|other| other.downcast_ref::<&str>().unwrap().to_string(), |text| *text);
    assert!(message.contains(phrase), "{message}");
}

#[synctest::test]
fn a_bad_or_repeated_name() {
    for name in
        ["", "a b", "a..b", "db:80", "é", "a\0", "10.0.0.1", "0x7f", "LocalHost", &"a".repeat(65)]
    {
        assert_refused(&format!("invalid name {name:?}"), || Host::new(name));
    }
    assert_eq!(Host::new("db").name(), "db");
    assert_refused("already has a host named \"DB\"", || Host::new("DB"));
}

#[synctest::test]
fn a_bad_setting() {
    let [a, b] = ["a", "b"].map(Host::new);
    for loss in [-0.1, 25.0, f64::NAN] {
        assert_refused(&format!("invalid loss({loss})"), || net::link(&a, &b).loss(loss));
    }
    assert_refused("invalid bandwidth(0)", || net::link(&a, &b).bandwidth(0));
    assert_refused("\"a\" is on both sides", || net::partition([&a], [&b, &a]));
    assert_refused("invalid latency(2s..1s)", || synctest::Bubble::new().latency(secs(2)..secs(1)));
}

#[test]
fn a_host_outside_its_bubble() {
    assert_refused("Host::new() was called outside a bubble", || Host::new("a"));
    assert_refused("heal() was called outside a bubble", net::heal);
    let old = synctest::run(|| Host::new("old"));
    let phrase = "host \"old\" was used outside its bubble";
    assert_refused(phrase, || old.enter(|| ()));
    synctest::run(|| {
        let new = Host::new("old2");
        assert_refused(phrase, || old.spawn(|| ()));
        assert_refused(phrase, || old.crash());
        assert_refused(phrase, || net::link(&new, &old));
        assert_refused(phrase, || net::partition([&new], [&old]));
    });
}

#[synctest::test]
fn a_crash_of_the_callers_own_host() {
    let [a, b] = ["a", "b"].map(Host::new);
    let phrase = "cannot crash its own host";
    assert_refused(phrase, || a.enter(|| a.crash()));
    a.spawn(move || assert_refused(phrase, || b.enter(|| a.crash()))).join().unwrap();
    a.crash();
}

#[synctest::test]
fn the_longest_times_overflow_nothing() {
    let ([app, db], mut near, _far) = connected_hosts();
    net::link(&app, &db).latency(Duration::MAX).jitter(Duration::MAX).bandwidth(1);
    near.write_all(b"x").unwrap();
    assert_eq!(read_error(&near), ErrorKind::TimedOut);
}
