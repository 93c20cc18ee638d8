//! Busy loops end, and work takes no time.

use crate::prelude::*;
use std::hint::{black_box, spin_loop};

/// Repeats `turn` until a thread that sleeps for 20 ms has woken.
#[track_caller]
fn outlasts_a_sleeper(mut turn: impl FnMut()) {
    let flag = raised_after(ms(20));
    while !flag.load(SeqCst) {
        turn();
    }
    assert_about(ms(20), ms(1));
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

#[synctest::test]
fn a_spin_lets_a_ready_thread_run_in_no_time() {
    let (timer, flag) = (raised_after(ms(1)), raised_after(NO_TIME));
    while !flag.load(SeqCst) {}
    assert_eq!((elapsed(), timer.load(SeqCst)), (NO_TIME, false));
}

#[synctest::test]
fn spinners_pass_a_turn_around() {
    let turn = AtomicU64::new(0);
    side_by_side::<_, 3>(|index| {
        for round in 0..3 {
            while turn.load(SeqCst) != round * 3 + index {
                spin_loop();
            }
            turn.fetch_add(1, SeqCst);
        }
    });
    assert_eq!((turn.into_inner(), elapsed()), (9, NO_TIME));
}

#[synctest::test]
fn a_loop_on_the_clock_does_not_cross_a_deadline() {
    let (start, sleeper) = (Instant::now(), after(ms(7), elapsed));
    while start.elapsed() < ms(20) {}
    assert_eq!(sleeper.join().unwrap(), ms(7));
    assert_about(ms(20), ms(1));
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
    assert_about(ms(20), ms(2));
}

#[synctest::test(clock = "ticking")]
fn a_spin_until_a_byte_arrives() {
    let (mut near, far) = connection();
    after(ms(20), move || near.write_all(b"x"));
    while rustix::io::ioctl_fionread(&far).unwrap() == 0 {}
    assert!(elapsed() >= ms(20));
}

#[synctest::test]
fn a_spin_that_a_signal_ends() {
    static RANG: AtomicBool = AtomicBool::new(false);
    extern "C" fn ring(_: i32) {
        RANG.store(true, SeqCst);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { (libc::signal(libc::SIGALRM, ring as *const () as usize), libc::alarm(1)) };
    while !RANG.load(SeqCst) {
        spin_loop();
    }
    assert_about(secs(1), ms(1));
}

/// Thousands of instructions and an allocation that come to nothing.
fn long_turn() {
    black_box((0..black_box(100_u64)).collect::<Vec<_>>());
}

#[synctest::test]
fn a_long_spin_counts_as_blocked() {
    let flag = raised_after(HOUR);
    while !flag.load(SeqCst) {
        long_turn();
    }
    assert_eq!(elapsed(), HOUR);
}

#[synctest::test(clock = "ticking")]
fn long_spins_that_share_a_lock_end() {
    let (flag, last) = (raised_after(ms(20)), Mutex::new(0));
    side_by_side::<_, 2>(|own| {
        while !flag.load(SeqCst) {
            *last.lock().unwrap() = own;
            long_turn();
        }
    });
    assert!(elapsed() >= ms(20));
}

#[synctest::test]
fn a_spin_on_a_c_mutex_counts_as_blocked() {
    let (flag, mut mutex) = (raised_after(HOUR), libc::PTHREAD_MUTEX_INITIALIZER);
    while !flag.load(SeqCst) {
        // SAFETY: the mutex is initialised, and stays where it is.
        unsafe { (libc::pthread_mutex_lock(&mut mutex), libc::pthread_mutex_unlock(&mut mutex)) };
    }
    assert_eq!(elapsed(), HOUR);
}

#[synctest::test]
fn a_long_loop_that_counts_on_the_heap_is_no_spin() {
    let (flag, left) = (raised_after(ms(1)), Box::new(AtomicU64::new(20_000)));
    while left.fetch_sub(1, SeqCst) != 1 {
        long_turn();
    }
    assert_eq!((flag.load(SeqCst), elapsed()), (false, NO_TIME));
}

#[synctest::test]
fn a_loop_whose_only_count_is_a_file_offset_is_no_spin() {
    use std::os::fd::FromRawFd;
    // SAFETY: the name ends in NUL, and the descriptor is new.
    let mut zeros = unsafe { std::fs::File::from_raw_fd(libc::memfd_create(c"zeros".as_ptr(), 0)) };
    zeros.set_len(20_000).unwrap();
    let flag = raised_after(ms(1));
    while zeros.read(&mut [0]).unwrap() != 0 {
        long_turn();
    }
    assert_eq!((flag.load(SeqCst), elapsed()), (false, NO_TIME));
}

/// Runs `action` under a lock that makes no calls.
fn under_spin_lock<T>(lock: &AtomicBool, action: impl FnOnce() -> T) -> T {
    while lock.swap(true, SeqCst) {
        spin_loop();
    }
    (action(), lock.store(false, SeqCst)).0
}

/// One thread polls a flag under a spin lock, which another needs once an hour, and at last to set it.
fn polls_under_a_spin_lock(work: fn()) {
    let (lock, flag) = (AtomicBool::new(false), AtomicBool::new(false));
    let _timeout = raised_after(HOUR * 24);
    thread::scope(|scope| {
        scope.spawn(|| while !under_spin_lock(&lock, || (work(), flag.load(SeqCst)).1) {});
        for hours in 1..=4 {
            sleep(HOUR);
            under_spin_lock(&lock, || flag.store(hours == 4, SeqCst));
            assert_eq!(elapsed(), HOUR * hours);
        }
    });
}

#[synctest::test]
fn a_spin_does_not_keep_its_spin_lock() {
    polls_under_a_spin_lock(|| {});
}

#[synctest::test]
fn a_longer_spin_does_not_keep_its_spin_lock() {
    polls_under_a_spin_lock(|| _ = black_box((0..black_box(5_u64)).sum::<u64>()));
}

#[synctest::test]
fn many_spinners_meet_under_one_spin_lock() {
    let (lock, arrived) = (AtomicBool::new(false), AtomicU64::new(0));
    side_by_side::<_, 6>(|_| {
        under_spin_lock(&lock, || arrived.fetch_add(1, SeqCst));
        while under_spin_lock(&lock, || arrived.load(SeqCst)) != 6 {}
    });
    assert_eq!(elapsed(), NO_TIME);
}

#[synctest::test]
fn a_spin_does_not_keep_its_lock_from_a_thread_that_backs_off() {
    static LOCK: AtomicBool = AtomicBool::new(false);
    let is_over = raised_after(HOUR);
    thread::spawn(|| while !under_spin_lock(&LOCK, || is_over.load(SeqCst)) {});
    for back_off in [thread::yield_now, || sleep(ms(1))].repeat(5) {
        sleep(secs(1));
        while LOCK.load(SeqCst) {
            back_off();
        }
    }
    assert_about(secs(10), secs(1));
}

#[synctest::test]
fn short_and_long_spins_count_as_blocked_together() {
    let flag = raised_after(HOUR);
    side_by_side::<_, 4>(|index| {
        while !flag.load(SeqCst) {
            if index % 2 == 0 {
                long_turn()
            }
        }
    });
    assert_eq!(elapsed(), HOUR);
}

#[synctest::test]
fn a_long_job_under_a_spin_lock_is_no_spin() {
    let (lock, done) = (AtomicBool::new(false), AtomicU64::new(0));
    let timer = raised_after(ms(1));
    side_by_side::<_, 2>(|index| match index {
        0 => while under_spin_lock(&lock, || done.load(SeqCst)) < 300_000 {},
        _ => (0..300_000).for_each(|_| _ = under_spin_lock(&lock, || done.fetch_add(1, SeqCst))),
    });
    assert!(!timer.load(SeqCst));
}
