//! parking_lot, crossbeam and rayon.

use crate::prelude::*;
use rayon::prelude::*;

#[synctest::test]
fn parking_lot_gives_up_on_time() {
    let (mutex, shared) = (parking_lot::Mutex::new(()), parking_lot::RwLock::new(()));
    let (mut held, _written) = (mutex.lock(), shared.write());
    side_by_side::<_, 2>(|_| {
        assert!(takes(secs(3), || mutex.try_lock_for(secs(3))).is_none());
        assert!(takes(secs(4), || shared.try_read_for(secs(4))).is_none());
    });
    let condition = parking_lot::Condvar::new();
    assert!(takes(HOUR, || condition.wait_for(&mut held, HOUR)).timed_out());
}

#[synctest::test]
fn parking_lot_hands_a_lock_down_a_queue() {
    let mutex = parking_lot::FairMutex::new(());
    let turns: [_; 50] = side_by_side(|_| (mutex.lock(), sleep(secs(1)), elapsed()).2);
    assert_eq!(turns.iter().max(), Some(&secs(50)));
    assert_eq!(std::collections::BTreeSet::from(turns).len(), 50);
}

#[synctest::test]
fn crossbeam_selects_among_timers_and_messages() {
    let (sender, messages) = crossbeam_channel::bounded(0);
    let (ticks, end) = (crossbeam_channel::tick(secs(4)), crossbeam_channel::after(secs(10)));
    let _kept = sender.clone();
    after(secs(5), move || sender.send("message"));
    let next = || {
        let what = crossbeam_channel::select! {
            recv(messages) -> message => message.unwrap(),
            recv(ticks) -> _ => "tick",
            recv(end) -> _ => "end",
        };
        (what, elapsed().as_secs())
    };
    assert_eq!([(); 4].map(|()| next()), [("tick", 4), ("message", 5), ("tick", 8), ("end", 10)]);
}

#[synctest::test]
fn crossbeam_parks_and_waits_for_groups() {
    takes(HOUR, || crossbeam_utils::sync::Parker::new().park_timeout(HOUR));
    let group = crossbeam_utils::sync::WaitGroup::new();
    for length in [3, 9, 6] {
        let member = group.clone();
        after(secs(length), || drop(member));
    }
    takes(secs(9), || group.wait());
}

#[synctest::test]
fn rayon_computes_in_no_time() {
    let sum = takes(NO_TIME, || (1..=200_000_u64).into_par_iter().sum::<u64>());
    assert_eq!(sum, 20_000_100_000);
    assert_jumps();
}

#[synctest::test]
fn rayon_runs_as_many_sleepers_as_it_has_threads() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    takes(HOUR * 2, || pool.scope(|scope| (0..6).for_each(|_| scope.spawn(|_| sleep(HOUR)))));
}
