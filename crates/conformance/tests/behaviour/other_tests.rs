//! `run` beside tests that share locks and workers with it. Each case has a process to itself, so
//! that it knows what the other threads do.

use crate::prelude::*;
use synctest::{Bubble, run};

macro_rules! alone {
    ($(fn $name:ident() $body:block)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn passes() {
                let name = concat!("other_tests::", stringify!($name), "::case");
                Run::of(fixture::command(name).arg("--test-threads=2")).passed();
            }

            #[test]
            #[ignore = "fixture"]
            fn case() $body
        }
    )*};
}

/// Longer than any grace period that would pass for proof.
const LONG: Duration = ms(1200);

/// Asserts that a bubble's clock stays still while it waits in `take` for what `guard` holds.
fn stays_still<T>(guard: T, take: fn()) {
    let bubble = thread::spawn(move || {
        run(|| {
            let timer = after(ms(1), || ());
            takes(NO_TIME, take);
            timer.join().unwrap();
        });
    });
    sleep(LONG);
    drop(guard);
    bubble.join().unwrap();
}

/// One thread holds `lock` through a sleep while another waits for it.
fn contend(lock: &'static Mutex<()>, length: Duration) {
    let guard = lock.lock().unwrap();
    let waiter = thread::spawn(|| drop(lock.lock()));
    takes(length, || sleep(length));
    drop(guard);
    waiter.join().unwrap();
}

/// Starts `work` on a thread that no later bubble counts as a helper.
fn leave_worker(work: impl FnOnce() + Send + 'static) {
    let (report, started) = mpsc::channel();
    thread::spawn(move || {
        // SAFETY: takes no arguments.
        report.send(unsafe { libc::gettid() }).unwrap();
        work();
    });
    let path = format!("/proc/self/task/{}/syscall", started.recv().unwrap());
    let waiting = format!("{} ", libc::SYS_futex);
    while !std::fs::read_to_string(&path).unwrap().starts_with(&waiting) {
        sleep(ms(1));
    }
}

fn in_a_later_test(body: impl FnOnce() + Send + 'static) {
    thread::spawn(|| run(body)).join().unwrap();
}

alone! {
    fn a_mutex_that_is_held_for_long() {
        static LOCK: Mutex<()> = Mutex::new(());
        stays_still(LOCK.lock(), || drop(LOCK.lock()));
    }

    fn a_read_write_lock_that_is_held_for_long() {
        static LOCK: std::sync::RwLock<()> = std::sync::RwLock::new(());
        stays_still(LOCK.read(), || drop(LOCK.write()));
    }

    fn a_lock_that_parks_its_waiters_and_is_held_for_long() {
        static LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        stays_still(LOCK.lock(), || drop(LOCK.lock()));
    }

    fn a_lock_on_the_heap_is_no_deadlock() {
        let lock = Arc::new(Mutex::new(()));
        let (guard, shared) = (lock.lock(), lock.clone());
        let bubble = thread::spawn(move || run(|| drop(shared.lock())));
        sleep(LONG);
        drop(guard);
        bubble.join().unwrap();
    }

    fn a_wake_that_comes_after_a_jump_is_named() {
        let lock = Arc::new(Mutex::new(()));
        let (guard, shared, (jumped, has_jumped)) = (lock.lock(), lock.clone(), mpsc::channel());
        let body = move || {
            after(HOUR, move || jumped.send(()));
            drop(shared.lock());
        };
        let bubble = thread::spawn(|| Bubble::new().try_run(body));
        while has_jumped.try_recv().is_err() {
            sleep(ms(1));
        }
        drop(guard);
        assert!(bubble.join().unwrap().unwrap_err().to_string().contains("synctest::test"));
    }

    fn a_holder_inside_lets_the_clock_jump() {
        static LOCK: Mutex<()> = Mutex::new(());
        leave_worker(|| loop { thread::park() });
        let (server, _runtime) = (listener(), tokio::runtime::Runtime::new().unwrap());
        thread::spawn(move || server.accept());
        in_a_later_test(|| (0..20).for_each(|_| contend(&LOCK, HOUR)));
    }

    fn a_static_condition_lets_the_clock_jump() {
        static STATE: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());
        run(|| {
            let setter = after(HOUR, || (*STATE.0.lock().unwrap() = true, STATE.1.notify_one()));
            takes(HOUR, || drop(STATE.1.wait_while(STATE.0.lock().unwrap(), |is_set| !*is_set)));
            setter.join().unwrap();
        });
    }

    fn bubbles_do_not_wait_for_each_other_for_ever() {
        static LOCKS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
        side_by_side::<_, 6>(|n| run(|| contend(&LOCKS[n as usize % 2], HOUR * (n as u32 + 1))));
    }

    fn a_deadlock_on_a_static_lock_is_reported() {
        static LOCK: Mutex<()> = Mutex::new(());
        let twice = || drop((LOCK.lock(), LOCK.lock()));
        for failure in side_by_side::<_, 2>(|_| Bubble::new().try_run(twice).unwrap_err()) {
            assert!(failure.is_deadlock(), "{failure}");
        }
    }

    fn a_worker_on_a_static_condition_answers_in_time() {
        static JOB: (Mutex<Option<mpsc::Sender<()>>>, Condvar) = (Mutex::new(None), Condvar::new());
        leave_worker(|| {
            let job = JOB.1.wait_while(JOB.0.lock().unwrap(), |job| job.is_none()).unwrap().take();
            sleep(LONG);
            job.unwrap().send(()).unwrap();
        });
        in_a_later_test(|| {
            let (job, answer) = mpsc::channel();
            *JOB.0.lock().unwrap() = Some(job);
            JOB.1.notify_one();
            answer.recv_timeout(HOUR).unwrap();
            sleep(HOUR);
        });
    }

    fn a_worker_on_a_channel_gets_its_time() {
        static IS_DONE: AtomicBool = AtomicBool::new(false);
        let (jobs, queue) = mpsc::channel();
        leave_worker(move || queue.iter().for_each(|()| (sleep(LONG), IS_DONE.store(true, SeqCst)).1));
        in_a_later_test(move || {
            jobs.send(()).unwrap();
            sleep(HOUR);
            assert!(IS_DONE.load(SeqCst));
        });
    }

    fn many_large_bubbles_keep_their_own_time() {
        side_by_side::<_, 100>(|bubble| {
            let sleeper = |thread| sleep(secs(bubble + thread));
            run(|| takes(secs(bubble + 99), || side_by_side::<_, 100>(sleeper)));
        });
    }
}
