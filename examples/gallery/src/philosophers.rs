//! Five threads in a ring each take the lock on their left and then the one on their right. The
//! deadlock needs all five to be between the two.

use parking_lot::Mutex;
use std::thread;

const SEATS: usize = 5;

fn forks_buggy(seat: usize) -> [usize; 2] {
    [seat, (seat + 1) % SEATS]
}

fn forks_fixed(seat: usize) -> [usize; 2] {
    let [left, right] = forks_buggy(seat);
    [left.min(right), left.max(right)]
}

fn dine(choose: fn(usize) -> [usize; 2]) {
    let forks = [(); SEATS].map(|()| Mutex::new(0));
    thread::scope(|scope| {
        for [first, second] in (0..SEATS).map(choose) {
            let forks = &forks;
            scope.spawn(move || {
                let mut first = forks[first].lock();
                let mut second = forks[second].lock();
                *first += 1;
                *second += 1;
            });
        }
    });
    assert!(forks.iter().all(|fork| *fork.lock() == 2));
}

#[synctest::test]
fn buggy() {
    dine(forks_buggy);
}

#[synctest::test]
fn fixed() {
    dine(forks_fixed);
}
