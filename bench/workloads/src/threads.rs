//! Workloads on std's threads and channels. `peers/go` has the same ones in Go.

use crate::{period, share};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::thread::{self, Builder, Thread};
use std::time::Duration;

/// For threads that come in thousands.
pub(crate) fn small_thread() -> Builder {
    Builder::new().stack_size(128 * 1024)
}

/// Sleeps now and then. A bubble takes threads that never stop waking each other for a busy loop.
fn breathe(op: u64) {
    if op % 100_000 == 99_999 {
        thread::sleep(Duration::from_micros(1));
    }
}

/// An operation is one sleep by one of `size` threads.
pub fn sleepers(size: u64, ops: u64) {
    thread::scope(|scope| {
        for index in 0..size {
            let sleeps =
                move || (0..share(ops, size, index)).for_each(|_| thread::sleep(period(index)));
            small_thread().spawn_scoped(scope, sleeps).unwrap();
        }
    });
}

/// An operation is a message to another thread and its reply.
pub fn pingpong(ops: u64) {
    let ((ping, pings), (pong, pongs)) = (sync_channel(1), sync_channel(1));
    let echo = thread::spawn(move || pings.iter().for_each(|op| pong.send(op).unwrap()));
    for op in 0..ops {
        ping.send(op).unwrap();
        assert_eq!(pongs.recv(), Ok(op));
        breathe(op);
    }
    drop(ping);
    echo.join().unwrap();
}

/// An operation is a receive that times out after a minute.
pub fn timeout(ops: u64) {
    let (_sender, silence) = sync_channel::<()>(0);
    for _ in 0..ops {
        assert_eq!(silence.recv_timeout(Duration::from_secs(60)), Err(RecvTimeoutError::Timeout));
    }
}

/// An operation is a message to another thread, then `wait` until that thread blocks again.
pub fn wait(ops: u64, wait: fn()) {
    let (sender, messages) = sync_channel(1);
    let sink = thread::spawn(move || messages.iter().count());
    for op in 0..ops {
        sender.send(op).unwrap();
        wait();
        breathe(op);
    }
    drop(sender);
    assert_eq!(sink.join().unwrap() as u64, ops);
}

/// An operation starts a thread that does nothing, and joins it.
pub fn spawn(ops: u64) {
    for op in 0..ops {
        thread::spawn(|| ()).join().unwrap();
        breathe(op);
    }
}

/// A wait whose timeout is cancelled by the wake-up.
pub fn park_for_an_hour() {
    thread::park_timeout(Duration::from_secs(3600));
}

/// An operation is one futex hand-off, from one of `size` threads to the next.
pub fn ring(size: u64, ops: u64, park: fn()) {
    let (turn, members) = (&AtomicU64::new(0), &OnceLock::<Vec<Thread>>::new());
    thread::scope(|scope| {
        let start = |index: u64| {
            let take_turns = move || {
                let next = &members.wait()[((index + 1) % size) as usize];
                for op in (index..ops).step_by(size as usize) {
                    while turn.load(SeqCst) != op {
                        park();
                    }
                    breathe(op);
                    turn.store(op + 1, SeqCst);
                    next.unpark();
                }
            };
            small_thread().spawn_scoped(scope, take_turns).unwrap().thread().clone()
        };
        members.set((0..size).map(start).collect()).unwrap();
    });
}
