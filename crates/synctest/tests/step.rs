//! `step()`.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[synctest::test]
fn each_step_stops_at_the_next_deadline_with_its_work_done() {
    let (sender, done) = mpsc::channel();
    for delay in [30, 10, 10] {
        let sender = sender.clone();
        thread::spawn(move || {
            thread::sleep(seconds(delay));
            thread::spawn(move || sender.send(delay));
        });
    }
    assert_eq!(synctest::step(), Some(seconds(10)));
    assert_eq!(done.try_iter().collect::<Vec<_>>(), [10, 10]);
    assert_eq!(synctest::step(), Some(seconds(30)));
    assert_eq!(done.try_iter().collect::<Vec<_>>(), [30]);
    assert_eq!((synctest::step(), synctest::elapsed()), (None, seconds(30)));
}

#[synctest::test(schedules = 20)]
fn a_timeout_that_has_been_beaten_is_no_deadline() {
    let (sender, receiver) = mpsc::channel();
    let worker = thread::spawn(move || (receiver.recv_timeout(seconds(60)), receiver.recv()));
    thread::spawn(move || {
        sender.send(1).unwrap();
        thread::park();
    });
    assert_eq!((synctest::step(), synctest::elapsed()), (None, Duration::ZERO));
    assert!(!worker.is_finished());
}

#[test]
#[should_panic = "synctest::step() was called outside a bubble"]
fn it_needs_a_bubble() {
    synctest::step();
}
