//! The three clocks, and the order of things that are due together.

use crate::prelude::*;
use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW};

#[synctest::test]
fn every_monotonic_clock_starts_at_the_same_time_and_follows_sleeps() {
    let clocks = [CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME];
    let mut expected = secs(131_072);
    for length in [NO_TIME, Duration::from_nanos(1), Duration::new(7, 999_999_999), HOUR * 9000] {
        sleep(length);
        expected += length;
        assert_eq!(clocks.map(now), [expected; 4]);
    }
}

#[synctest::test]
fn equal_deadlines_wake_in_the_order_they_were_set() {
    let order = Mutex::new(Vec::new());
    side_by_side::<_, 5>(|index| {
        let first_leg = secs(5 - index);
        sleep(first_leg);
        sleep(secs(10) - first_leg);
        order.lock().unwrap().push(index);
    });
    assert_eq!(order.into_inner().unwrap(), [4, 3, 2, 1, 0]);
}

#[synctest::test]
fn wait_lets_work_finish_and_leaves_timers_alone() {
    let (soon, at_once) = (raised_after(Duration::from_nanos(1)), raised_after(NO_TIME));
    takes(NO_TIME, || side_by_side::<_, 3>(|_| synctest::wait()));
    assert_eq!((at_once.load(SeqCst), soon.load(SeqCst)), (true, false));
}

#[synctest::test]
fn the_settling_sleep_outlasts_timers_set_after_it() {
    let flag = after(secs(1), || raised_after(secs(1)));
    synctest::sleep(secs(2));
    assert!(flag.join().unwrap().load(SeqCst));
}

#[synctest::test]
fn the_longest_timeouts_do_not_wrap_around() {
    let (sender, receiver) = mpsc::channel();
    let waiters = [
        thread::spawn(|| sleep(Duration::MAX)),
        thread::spawn(|| sleep(secs(i64::MAX as u64))),
        thread::spawn(|| thread::park_timeout(Duration::MAX)),
        thread::spawn(move || receiver.recv_timeout(Duration::MAX).unwrap()),
    ];
    takes(HOUR * 24 * 365 * 200, || synctest::sleep(HOUR * 24 * 365 * 200));
    assert!(!waiters.iter().any(JoinHandle::is_finished));
    sender.send(()).unwrap();
}

#[synctest::test]
fn many_threads_each_wake_on_time() {
    let woken: [_; 1500] = side_by_side(|index| {
        let length = ms(index * 7919 % 1000);
        sleep(length);
        elapsed() == length
    });
    assert_eq!(woken, [true; 1500]);
}

#[synctest::test(clock = "ticking")]
fn ticking_readings_rise_across_threads_and_clocks() {
    let readings = Mutex::new(Vec::new());
    side_by_side::<_, 4>(|_| {
        for _ in 0..100 {
            readings.lock().unwrap().push((Instant::now(), SystemTime::now()));
            thread::yield_now();
        }
    });
    assert!(readings.into_inner().unwrap().is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1));
}

#[synctest::test(clock = "ticking")]
fn a_ticking_sleep_measures_a_little_more() {
    let start = Instant::now();
    sleep(secs(30));
    assert!(start.elapsed() > secs(30));
    assert_about(secs(30), ms(1));
}

#[test]
fn the_ticking_clock_repeats() {
    let run = || {
        let bubble = synctest::Bubble::new().clock(synctest::Clock::Ticking);
        bubble.run(|| side_by_side::<_, 3>(|index| (sleep(ms(index)), Instant::now())))
    };
    assert_eq!(run(), run());
}

#[test]
fn the_real_clock_does_not_jump() {
    let start = Instant::now();
    let measured = synctest::Bubble::new().clock(synctest::Clock::Real).run(|| {
        after(ms(50), || ()).join().unwrap();
        elapsed()
    });
    assert!(ms(50) <= measured && measured <= start.elapsed(), "{measured:?}");
}
