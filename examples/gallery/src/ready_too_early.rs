//! Any of twenty workers may publish the same settings, and each marks them ready first. One reader has
//! to come right after the first mark, and before any of the twenty has finished.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

#[derive(Default)]
struct Settings {
    is_ready: AtomicBool,
    port: AtomicU32,
}

fn publish_buggy(settings: &Settings) {
    settings.is_ready.store(true, SeqCst);
    settings.port.store(443, SeqCst);
}

fn publish_fixed(settings: &Settings) {
    settings.port.store(443, SeqCst);
    settings.is_ready.store(true, SeqCst);
}

fn read_among_publishers(publish: fn(&Settings)) {
    let settings = Settings::default();
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| publish(&settings));
        }
        scope.spawn(|| {
            if settings.is_ready.load(SeqCst) {
                assert_eq!(settings.port.load(SeqCst), 443);
            }
        });
    });
}

#[synctest::test]
fn buggy() {
    read_among_publishers(publish_buggy);
}

#[synctest::test]
fn fixed() {
    read_among_publishers(publish_fixed);
}
