//! Busy loops end, and work takes no time.

use crate::prelude::*;
use std::hint::{black_box, spin_loop};

/// On a slow machine the clock comes to follow the CPU, and then moves by a slice at a time.
const SLACK: Duration = Duration::from_millis(100);

/// Repeats `turn` until a thread that sleeps for 20 ms has woken.
#[track_caller]
fn outlasts_a_sleeper(mut turn: impl FnMut()) {
    let flag = raised_after(ms(20));
    while !flag.load(SeqCst) {
        turn();
    }
    assert_about(ms(20), SLACK);
}

#[synctest::test]
fn yielding() {
    outlasts_a_sleeper(thread::yield_now);
}

#[synctest::test]
fn reading_the_clock() {
    outlasts_a_sleeper(|| _ = black_box(SystemTime::now()));
}

#[synctest::test]
fn waiting_for_no_time() {
    outlasts_a_sleeper(|| thread::park_timeout(NO_TIME));
}

#[synctest::test]
fn reading_a_socket_that_does_not_block() {
    let (mut near, _far) = connection();
    near.set_nonblocking(true).unwrap();
    outlasts_a_sleeper(|| {
        assert_eq!(near.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock)
    });
}

#[synctest::test]
fn spinning_with_no_calls() {
    outlasts_a_sleeper(spin_loop);
}

#[synctest::test]
fn trying_a_channel() {
    let (_sender, receiver) = mpsc::channel::<()>();
    outlasts_a_sleeper(|| assert!(receiver.try_recv().is_err()));
}

#[synctest::test]
fn waking_another_thread() {
    let own = thread::current();
    let partner = thread::spawn(move || {
        loop {
            thread::park();
            own.unpark();
        }
    });
    outlasts_a_sleeper(|| (partner.thread().unpark(), thread::park()).1);
}

/// This counts as a computation, whose allowance is far smaller on the ticking clock.
#[synctest::test(clock = "ticking")]
fn looking_for_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, theirs) = (folder.path().join("ready"), folder.path().join("ready"));
    after(ms(20), || std::fs::write(theirs, ""));
    while !path.exists() {}
    assert!(elapsed() >= ms(20));
}

#[synctest::test]
fn counting_and_allocating() {
    let (flag, mut turns) = (raised_after(ms(20)), 0_u64);
    while !flag.load(SeqCst) {
        turns = *black_box(Box::new(turns + 1));
    }
    assert!(elapsed() >= ms(20));
}

/// The deadline lies between two readings. It comes a few readings after the allowance, so that the
/// clock does not yet follow the CPU, even on a slow machine.
#[synctest::test]
fn a_loop_on_the_clock_does_not_cross_a_deadline() {
    let deadline = Duration::from_nanos(1_010);
    let (start, sleeper) = (Instant::now(), after(deadline, elapsed));
    while start.elapsed() < 3 * deadline {}
    assert_eq!(sleeper.join().unwrap(), deadline);
    assert_about(3 * deadline, SLACK);
}

#[synctest::test]
fn each_jump_renews_the_allowance() {
    for _ in 0..3 {
        takes(NO_TIME, || (0..90_000).for_each(|_| _ = black_box(Instant::now())));
        sleep(ms(1));
    }
}

#[synctest::test]
fn sorting_takes_no_time() {
    let timer = raised_after(Duration::from_nanos(1));
    let mut random = fastrand::Rng::with_seed(1);
    let mut numbers: Vec<_> = (0..200_000).map(|_| random.u64(..)).collect();
    numbers.sort();
    assert_eq!((elapsed(), timer.load(SeqCst)), (NO_TIME, false));
}

#[synctest::test]
fn a_loop_that_changes_only_memory_is_no_spin() {
    let timer = raised_after(ms(1));
    assert_eq!(synctest_conformance::native::count_down_in_memory(), 0);
    assert_eq!((elapsed(), timer.load(SeqCst)), (NO_TIME, false));
}

#[synctest::test]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_restless_task_does_not_stop_a_timeout() {
    let restless = async {
        loop {
            tokio::task::yield_now().await;
        }
    };
    assert!(tokio::time::timeout(ms(20), tokio::spawn(restless)).await.is_err());
    assert_about(ms(20), SLACK);
}

#[synctest::test(clock = "ticking")]
fn a_spin_until_a_byte_arrives() {
    let (mut near, far) = connection();
    after(ms(20), move || near.write_all(b"x"));
    while rustix::io::ioctl_fionread(&far).unwrap() == 0 {}
    assert!(elapsed() >= ms(20));
}

#[synctest::test]
fn a_slow_loop_on_the_clock_keeps_up_with_the_cpu() {
    let (start, mut turns) = (Instant::now(), 0);
    while start.elapsed() < ms(200) {
        black_box((0..black_box(200_u64)).fold(0, |sum, n| black_box(sum + n)));
        turns += 1;
    }
    assert!(turns < 9_000_000, "only the count moved the clock");
}

/// A worker holds a lock for all but an instant of each round, and the main thread wants it too.
fn takes_turns<Guard>(lock: impl Fn() -> Guard + Sync, work: impl Fn() + Sync) {
    let (has_begun, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                let _guard = lock();
                has_begun.store(true, SeqCst);
                work();
            }
        });
        for _ in 0..5 {
            while !has_begun.swap(false, SeqCst) {
                thread::yield_now();
            }
            drop(lock());
        }
        is_over.store(true, SeqCst);
    });
}

#[synctest::test(time_limit = "10s")]
fn a_worker_that_sleeps_under_a_lock_does_not_keep_it() {
    let (mutex, rwlock) = (Mutex::new(()), std::sync::RwLock::new(()));
    takes_turns(|| mutex.lock().unwrap(), || sleep(ms(1)));
    assert!(elapsed() < ms(50));
    takes_turns(|| rwlock.write().unwrap(), || sleep(ms(1)));
}

#[synctest::test(time_limit = "1s")]
fn a_worker_that_computes_under_a_lock_does_not_keep_it() {
    let (mutex, rounds) = (Mutex::new(()), AtomicU64::new(0));
    takes_turns(
        || mutex.lock().unwrap(),
        || (0..1000).for_each(|_| _ = rounds.fetch_add(1, SeqCst)),
    );
}

#[synctest::test(time_limit = "1h")]
fn a_worker_does_not_keep_a_lock_that_is_made_of_a_condition_variable() {
    struct Guard<'a>(&'a Mutex<bool>, &'a Condvar);
    impl Drop for Guard<'_> {
        fn drop(&mut self) {
            let mut is_held = self.0.lock().unwrap();
            *is_held = false;
            self.1.notify_one();
        }
    }
    let (is_held, released) = (Mutex::new(false), Condvar::new());
    let lock = || {
        *released.wait_while(is_held.lock().unwrap(), |is_held| *is_held).unwrap() = true;
        Guard(&is_held, &released)
    };
    takes_turns(lock, || sleep(ms(1)));
    assert!(elapsed() < secs(10));
}

#[synctest::test]
fn loops_that_read_the_clock_under_one_lock_end() {
    let turns = Mutex::new(0);
    side_by_side::<_, 2>(|_| {
        loop {
            let mut turns = turns.lock().unwrap();
            *turns += 1;
            if elapsed() > ms(1) {
                break;
            }
        }
    });
    assert!(turns.into_inner().unwrap() < 1_000_000);
}

/// The long work draws pokes, and some of them land in the short work.
#[synctest::test]
fn a_thread_that_has_just_begun_to_run_is_not_preempted() {
    let work = |steps: u64| black_box((0..steps).fold(0, |sum, n| black_box(sum ^ n)));
    // After its first preemption, a bubble has short slices.
    let has_run = raised_after(NO_TIME);
    while !has_run.load(SeqCst) {
        work(1000);
    }
    let is_working = AtomicBool::new(false);
    let short_work = |_| {
        let was_working = is_working.swap(true, SeqCst);
        work(2000);
        is_working.store(false, SeqCst);
        was_working
    };
    for _ in 0..200 {
        work(200_000);
        assert_eq!(side_by_side(short_work), [false; 8]);
    }
}
