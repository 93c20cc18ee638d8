//! A flag is set and announced without the waiter's mutex, between the waiter's check and its wait.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::thread;

#[derive(Default)]
struct Latch {
    is_open: AtomicBool,
    lock: Mutex<()>,
    opened: Condvar,
}

impl Latch {
    fn wait(&self) {
        let mut guard = self.lock.lock().unwrap();
        while !self.is_open.load(SeqCst) {
            guard = self.opened.wait(guard).unwrap();
        }
    }

    fn open_buggy(&self) {
        self.is_open.store(true, SeqCst);
        self.opened.notify_all();
    }

    fn open_fixed(&self) {
        let _guard = self.lock.lock().unwrap();
        self.open_buggy();
    }
}

fn wait_and_open(open: fn(&Latch)) {
    let latch = Latch::default();
    thread::scope(|scope| {
        scope.spawn(|| latch.wait());
        scope.spawn(|| open(&latch));
    });
}

#[synctest::test]
fn buggy() {
    wait_and_open(Latch::open_buggy);
}

#[synctest::test]
fn fixed() {
    wait_and_open(Latch::open_fixed);
}
