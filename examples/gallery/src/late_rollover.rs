//! After two thousand records a log rolls over, and for one moment it has no open segment. Another
//! thread asks for the segment just once.

use std::sync::Mutex;
use std::thread;

struct Log {
    records: Mutex<u32>,
    segment: Mutex<Option<u32>>,
}

fn roll_buggy(log: &Log) {
    let old = log.segment.lock().unwrap().take();
    *log.segment.lock().unwrap() = old.map(|number| number + 1);
}

fn roll_fixed(log: &Log) {
    let mut segment = log.segment.lock().unwrap();
    *segment = segment.map(|number| number + 1);
}

fn ask_during_a_long_run(roll: fn(&Log)) {
    let log = Log { records: Mutex::new(0), segment: Mutex::new(Some(1)) };
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..2000 {
                *log.records.lock().unwrap() += 1;
            }
            roll(&log);
        });
        scope.spawn(|| {
            let segment = *log.segment.lock().unwrap();
            assert!(segment.is_some(), "no open segment");
        });
    });
}

#[synctest::test]
fn buggy() {
    ask_during_a_long_run(roll_buggy);
}

#[synctest::test]
fn fixed() {
    ask_during_a_long_run(roll_fixed);
}
