//! `cancel` sets a flag and returns. A tick that has already read the flag still runs, after the
//! caller has closed what it writes to.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(10);

struct Heartbeat {
    cancelled: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Heartbeat {
    fn start(log: Arc<Mutex<Vec<Instant>>>) -> Self {
        let cancelled = Arc::new(AtomicBool::new(false));
        let flag = cancelled.clone();
        let thread = thread::spawn(move || {
            loop {
                thread::sleep(PERIOD);
                if flag.load(SeqCst) {
                    break;
                }
                let now = Instant::now();
                log.lock().unwrap().push(now);
            }
        });
        Heartbeat { cancelled, thread }
    }

    fn cancel_buggy(self) {
        self.cancelled.store(true, SeqCst);
    }

    fn cancel_fixed(self) {
        self.cancelled.store(true, SeqCst);
        self.thread.join().unwrap();
    }
}

fn cancel_on_the_third_beat(cancel: fn(Heartbeat)) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let heartbeat = Heartbeat::start(log.clone());
    thread::sleep(3 * PERIOD);
    cancel(heartbeat);
    log.lock().unwrap().clear();
    synctest::sleep(PERIOD);
    assert!(log.lock().unwrap().is_empty(), "a beat after cancel returned");
}

#[synctest::test]
fn buggy() {
    cancel_on_the_third_beat(Heartbeat::cancel_buggy);
}

#[synctest::test]
fn fixed() {
    cancel_on_the_third_beat(Heartbeat::cancel_fixed);
}
