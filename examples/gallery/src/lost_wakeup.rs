//! A worker checks for a job, lets go of the lock, and then waits. A job that arrives in between
//! notifies nobody.

use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Default)]
struct Inbox {
    job: Mutex<Option<&'static str>>,
    arrived: Condvar,
    idle_since: Mutex<Option<Instant>>,
}

impl Inbox {
    fn put(&self, job: &'static str) {
        *self.job.lock().unwrap() = Some(job);
        self.arrived.notify_one();
    }

    fn take_buggy(&self) -> Option<&'static str> {
        if let Some(job) = self.job.lock().unwrap().take() {
            return Some(job);
        }
        *self.idle_since.lock().unwrap() = Some(Instant::now());
        self.arrived.wait(self.job.lock().unwrap()).unwrap().take()
    }

    fn take_fixed(&self) -> Option<&'static str> {
        *self.idle_since.lock().unwrap() = Some(Instant::now());
        self.arrived.wait_while(self.job.lock().unwrap(), |job| job.is_none()).unwrap().take()
    }
}

fn deliver_a_job(take: fn(&Inbox) -> Option<&'static str>) {
    let inbox = Inbox::default();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_secs(1));
            inbox.put("resize");
        });
        thread::sleep(Duration::from_secs(1));
        assert_eq!(take(&inbox), Some("resize"));
    });
}

#[synctest::test]
fn buggy() {
    deliver_a_job(Inbox::take_buggy);
}

#[synctest::test]
fn fixed() {
    deliver_a_job(Inbox::take_fixed);
}
