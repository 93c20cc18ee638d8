//! The standard library's locks, channels and threads.

use crate::prelude::*;
use std::sync::{Barrier, LazyLock, Once, RwLock};

#[synctest::test]
fn holders_of_a_mutex_take_turns() {
    static LOCK: Mutex<()> = Mutex::new(());
    let mut turns: [_; 4] = side_by_side(|_| (LOCK.lock().unwrap(), sleep(HOUR), elapsed()).2);
    turns.sort();
    assert_eq!(turns, [1, 2, 3, 4].map(|turn| HOUR * turn));
}

#[synctest::test]
fn readers_overlap_and_a_writer_waits_for_them() {
    let lock = RwLock::new(());
    let ends = side_by_side(|index| {
        sleep(secs(index));
        match index {
            2 => (lock.write().unwrap(), sleep(secs(10))).1,
            _ => (lock.read().unwrap(), sleep(secs(10))).1,
        }
        elapsed()
    });
    assert_eq!(ends, [10, 11, 21, 31, 31].map(secs));
}

#[synctest::test]
fn a_notification_ends_a_timed_wait_early_and_leaves_no_timer() {
    let shared = Arc::new((Mutex::new(false), Condvar::new()));
    let theirs = shared.clone();
    after(secs(2), move || (*theirs.0.lock().unwrap() = true, theirs.1.notify_one()));
    let wait = |limit| shared.1.wait_timeout(shared.0.lock().unwrap(), limit).unwrap().1;
    assert!(!takes(secs(2), || wait(secs(5))).timed_out());
    assert!(takes(secs(60), || wait(secs(60))).timed_out());
}

#[synctest::test]
fn a_predicate_wait_needs_at_most_a_nanosecond_more() {
    let (lock, condition) = (Mutex::new(()), Condvar::new());
    let waited = condition.wait_timeout_while(lock.lock().unwrap(), HOUR, |()| true).unwrap();
    assert!(waited.1.timed_out());
    assert_about(HOUR, Duration::from_nanos(1));
}

#[synctest::test]
fn a_barrier_opens_for_its_last_thread_each_round() {
    let barrier = Barrier::new(3);
    let rounds: [_; 3] =
        side_by_side(|index| [(); 2].map(|()| (sleep(secs(index)), barrier.wait(), elapsed()).2));
    assert_eq!(rounds, [[secs(2), secs(4)]; 3]);
}

#[synctest::test]
fn slow_initialisers_run_once() {
    static ONCE: Once = Once::new();
    static LAZY: LazyLock<Duration> = LazyLock::new(|| (sleep(HOUR), elapsed()).1);
    let seen = side_by_side(|_| (ONCE.call_once(|| sleep(HOUR)), *LAZY, elapsed()));
    assert_eq!(seen, [((), HOUR * 2, HOUR * 2); 3]);
}

#[synctest::test]
fn a_bounded_channel_keeps_its_sender_to_the_receivers_pace() {
    let (sender, receiver) = mpsc::sync_channel(2);
    let sent = thread::spawn(move || [(); 5].map(|()| (sender.send(()).unwrap(), elapsed()).1));
    for _ in 0..5 {
        sleep(secs(1));
        receiver.recv().unwrap();
    }
    assert_eq!(sent.join().unwrap(), [0, 0, 1, 2, 3].map(secs));
}

#[synctest::test]
fn a_receive_ends_with_a_message_a_timeout_or_a_hang_up() {
    let (sender, receiver) = mpsc::channel();
    after(secs(3), move || (sender.send(1), sleep(secs(7))));
    let receive = || receiver.recv_timeout(secs(5));
    assert_eq!(takes(secs(3), receive), Ok(1));
    assert_eq!(takes(secs(5), receive), Err(mpsc::RecvTimeoutError::Timeout));
    assert_eq!(takes(secs(2), receive), Err(mpsc::RecvTimeoutError::Disconnected));
}

#[synctest::test]
fn parking_ends_on_its_token_or_its_deadline() {
    let own = thread::current();
    own.unpark();
    takes(NO_TIME, || thread::park_timeout(HOUR));
    takes(HOUR, || thread::park_timeout(HOUR));
    after(secs(1), move || own.unpark());
    takes(secs(1), thread::park);
}

#[synctest::test]
fn a_thread_may_block_while_it_panics() {
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            sleep(HOUR);
        }
    }
    let doomed = thread::spawn(|| {
        let _slow = Slow;
        std::panic::resume_unwind(Box::new(7))
    });
    sleep(secs(1));
    assert!(!thread::panicking());
    assert_eq!(doomed.join().err().unwrap().downcast_ref(), Some(&7));
    assert_eq!(elapsed(), HOUR);
}

#[synctest::test]
fn the_lock_on_standard_output_is_an_ordinary_lock() {
    thread::spawn(|| (std::io::stdout().lock(), sleep(HOUR)).1);
    synctest::wait();
    takes(HOUR, || drop(std::io::stdout().lock()));
}

#[synctest::test]
fn a_file_lock_waits_for_a_sleeping_holder() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut turns: [_; 3] = side_by_side(|_| {
        let own = file.reopen().unwrap();
        own.lock().unwrap();
        (sleep(HOUR), elapsed()).1
    });
    turns.sort();
    assert_eq!(turns, [HOUR, HOUR * 2, HOUR * 3]);
}
