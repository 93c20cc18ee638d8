//! Two workers drain a channel while it is not empty. Both see the last job, and one waits for ever.

use crossbeam_channel::Receiver;
use std::thread;

fn drain_buggy(jobs: &Receiver<u32>) -> u32 {
    let mut sum = 0;
    while !jobs.is_empty() {
        sum += jobs.recv().unwrap();
    }
    sum
}

fn drain_fixed(jobs: &Receiver<u32>) -> u32 {
    jobs.try_iter().sum()
}

fn drain_ten_jobs(drain: fn(&Receiver<u32>) -> u32) {
    let (sender, jobs) = crossbeam_channel::unbounded();
    (1..=10).for_each(|job| sender.send(job).unwrap());
    let sum: u32 = thread::scope(|scope| {
        let workers = [(); 2].map(|()| scope.spawn(|| drain(&jobs)));
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    assert_eq!(sum, 55);
}

#[synctest::test]
fn buggy() {
    drain_ten_jobs(drain_buggy);
}

#[synctest::test]
fn fixed() {
    drain_ten_jobs(drain_fixed);
}
