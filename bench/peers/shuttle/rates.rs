//! Correct tests whose schedules are counted. `build.rs` rewrites them for shuttle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::thread;

#[synctest::test]
fn mutex() {
    let count = Arc::new(Mutex::new(0));
    let threads = [(); 4].map(|()| {
        let count = count.clone();
        thread::spawn(move || (0..50).for_each(|_| *count.lock().unwrap() += 1))
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(*count.lock().unwrap(), 200);
}

#[synctest::test]
fn channel() {
    let (sender, receiver) = mpsc::sync_channel(4);
    let threads = [sender.clone(), sender.clone(), sender].map(|sender| {
        thread::spawn(move || (0..30).for_each(|number| sender.send(number).unwrap()))
    });
    assert_eq!(receiver.iter().count(), 90);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[synctest::test]
fn atomic() {
    let count = Arc::new(AtomicU32::new(0));
    let threads = [(); 2].map(|()| {
        let count = count.clone();
        thread::spawn(move || count.fetch_add(1, SeqCst))
    });
    threads.into_iter().for_each(|thread| _ = thread.join().unwrap());
    assert_eq!(count.load(SeqCst), 2);
}
