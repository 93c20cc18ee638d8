//! A worker finds its queue empty and then sees that it is to stop. The last job came in between.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

#[derive(Default)]
struct Queue {
    jobs: Mutex<Vec<u32>>,
    is_closed: AtomicBool,
}

/// The next job if there is one, and whether no more will come.
type Look = fn(&Queue) -> (Option<u32>, bool);

fn look_buggy(queue: &Queue) -> (Option<u32>, bool) {
    let job = queue.jobs.lock().unwrap().pop();
    (job, queue.is_closed.load(SeqCst))
}

fn look_fixed(queue: &Queue) -> (Option<u32>, bool) {
    let is_closed = queue.is_closed.load(SeqCst);
    (queue.jobs.lock().unwrap().pop(), is_closed)
}

fn work(queue: &Queue, look: Look) -> u32 {
    let mut done = 0;
    loop {
        match look(queue) {
            (Some(_), _) => done += 1,
            (None, true) => return done,
            (None, false) => thread::yield_now(),
        }
    }
}

fn submit_and_stop(look: Look) {
    let queue = Queue::default();
    thread::scope(|scope| {
        let worker = scope.spawn(|| work(&queue, look));
        (0..5).for_each(|job| queue.jobs.lock().unwrap().push(job));
        queue.is_closed.store(true, SeqCst);
        assert!(worker.join().unwrap() == 5, "a job was lost");
    });
}

#[synctest::test]
fn buggy() {
    submit_and_stop(look_buggy);
}

#[synctest::test]
fn fixed() {
    submit_and_stop(look_fixed);
}
