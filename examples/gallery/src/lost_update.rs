//! Two threads raise a high-water mark with a load and a store. The lower value can land last.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

fn record_buggy(peak: &AtomicU64, size: u64) {
    if size > peak.load(Relaxed) {
        peak.store(size, Relaxed);
    }
}

fn record_fixed(peak: &AtomicU64, size: u64) {
    peak.fetch_max(size, Relaxed);
}

fn record_two_sizes(record: fn(&AtomicU64, u64)) {
    let peak = AtomicU64::new(0);
    thread::scope(|scope| {
        scope.spawn(|| record(&peak, 300));
        scope.spawn(|| record(&peak, 700));
    });
    assert_eq!(peak.load(Relaxed), 700);
}

#[synctest::test]
fn buggy() {
    record_two_sizes(record_buggy);
}

#[synctest::test]
fn fixed() {
    record_two_sizes(record_fixed);
}
