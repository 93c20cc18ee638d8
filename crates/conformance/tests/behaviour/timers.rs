//! Timers at the edges of a bubble, and the less common ways to read its clock.

use crate::prelude::*;
use std::mem::zeroed;
use std::ptr::null_mut;

/// Arms a `SIGEV_THREAD` timer that counts its expiries.
fn counting_timer(first: Duration, interval: Duration) -> &'static AtomicU64 {
    extern "C" fn count(counter: *const AtomicU64) {
        // SAFETY: the counter is never freed.
        unsafe { (*counter).fetch_add(1, SeqCst) };
    }
    let counter: &AtomicU64 = Box::leak(Box::default());
    // SAFETY: the function shares a union with the thread's id, and the rest are plain calls.
    unsafe {
        let (mut event, mut timer) = (zeroed::<libc::sigevent>(), null_mut());
        event.sigev_notify = libc::SIGEV_THREAD;
        event.sigev_value.sival_ptr = counter.as_ptr().cast();
        (&raw mut event.sigev_notify_thread_id).cast::<*const ()>().write(count as *const ());
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        let setting = libc::itimerspec { it_value: spec(first), it_interval: spec(interval) };
        assert_eq!(libc::timer_settime(timer, 0, &setting, null_mut()), 0);
    }
    counter
}

fn leave_timers_pending() -> [&'static AtomicU64; 2] {
    let counters = [counting_timer(ms(2), ms(2)), counting_timer(HOUR, NO_TIME)];
    sleep(ms(5));
    assert_eq!(counters.map(|counter| counter.load(SeqCst)), [2, 0]);
    counters
}

#[synctest::test(deny_leaks)]
fn a_pending_callback_is_no_leak() {
    leave_timers_pending();
}

#[test]
fn a_pending_callback_is_no_leftover_and_never_runs() {
    let counters = synctest::run(leave_timers_pending);
    sleep(ms(20));
    assert_eq!(counters.map(|counter| counter.load(SeqCst)), [2, 0]);
}

#[synctest::test]
fn a_loop_on_the_time_left_ends() {
    // SAFETY: each setting outlives its call.
    unsafe {
        let timer = libc::timerfd_create(libc::CLOCK_MONOTONIC, 0);
        let mut left = libc::itimerspec { it_value: spec(ms(1)), it_interval: spec(NO_TIME) };
        libc::timerfd_settime(timer, 0, &left, null_mut());
        while left.it_value.tv_nsec != 0 {
            libc::timerfd_gettime(timer, &mut left);
        }
    }
    assert_about(ms(1), ms(1));
}

fn new_timerfd() -> i32 {
    // SAFETY: takes no pointers.
    unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC) }
}

fn arm(timer: i32, flags: i32, value: libc::timespec) {
    let setting = libc::itimerspec { it_value: value, it_interval: spec(NO_TIME) };
    // SAFETY: the setting outlives the call.
    assert_eq!(unsafe { libc::timerfd_settime(timer, flags, &setting, null_mut()) }, 0);
}

#[test]
fn an_earlier_timerfd_that_the_bubble_sets_follows_its_clock() {
    let timer = new_timerfd();
    synctest::run(|| {
        sleep(secs(60));
        arm(timer, libc::TFD_TIMER_ABSTIME, deadline(libc::CLOCK_MONOTONIC, HOUR));
        assert!(takes(HOUR, || is_readable_within(timer, 2 * HOUR)));
    });
}

#[test]
fn a_real_timerfd_is_due_after_a_longer_sleep() {
    let timer = new_timerfd();
    arm(timer, 0, spec(ms(100)));
    synctest::run(|| {
        sleep(HOUR);
        assert!(is_readable_within(timer, NO_TIME));
    });
}

/// Fixtures, because a real timer holds every bubble of its process.
mod real {
    use super::*;

    static HAS_RUNG: AtomicBool = AtomicBool::new(false);

    fn rings_within_an_hour(arm: impl FnOnce()) {
        extern "C" fn ring(_: i32) {
            HAS_RUNG.store(true, SeqCst);
        }
        // SAFETY: the handler only sets a flag.
        unsafe { libc::signal(libc::SIGALRM, ring as *const () as usize) };
        synctest::run(assert_jumps);
        arm();
        synctest::run(|| {
            while !HAS_RUNG.swap(false, SeqCst) {
                sleep(ms(10));
                assert!(elapsed() < HOUR);
            }
            assert_jumps();
        });
    }

    #[test]
    #[ignore = "fixture"]
    fn timers() {
        // SAFETY: each setting outlives its call.
        unsafe {
            rings_within_an_hour(|| _ = libc::alarm(1));
            rings_within_an_hour(|| {
                let mut timer = null_mut();
                libc::timer_create(libc::CLOCK_MONOTONIC, null_mut(), &mut timer);
                let once = libc::itimerspec { it_value: spec(secs(1)), it_interval: spec(NO_TIME) };
                libc::timer_settime(timer, 0, &once, null_mut());
            });
            libc::alarm(7200);
            synctest::run(|| {
                assert!(libc::alarm(0) > 3600);
                assert_jumps();
            });
        }
    }
}

#[test]
fn a_timer_from_before_the_bubble_holds_the_clock() {
    Run::of(&mut fixture::command("timers::real::timers")).passed();
}

// SAFETY: these are glibc's declarations, from before it hid some of them.
unsafe extern "C" {
    fn stime(seconds: *const i64) -> i32;
    fn ftime(result: *mut i64) -> i32;
    fn ntp_gettime(result: *mut i64) -> i32;
    fn ntp_gettimex(result: *mut i64) -> i32;
    fn __gettimeofday(result: *mut i64, zone: usize) -> i32;
    fn __nanosleep(request: *const libc::timespec, remainder: usize) -> i32;
    fn __pthread_mutex_lock(mutex: usize) -> i32;
    fn __pthread_mutex_unlock(mutex: usize) -> i32;
    safe fn __sched_yield() -> i32;
    safe fn pthread_yield() -> i32;
}

#[synctest::test]
fn every_name_for_the_calendar_reads_the_same() {
    const SET: i64 = 1_000_000;
    // SAFETY: each result has room, and starts with the seconds. Zeroes only ask for the clock's state.
    unsafe {
        assert_eq!(stime(&SET), 0);
        takes(HOUR, || __nanosleep(&spec(HOUR), 0));
        let mut results = [[0_i64; 16]; 4];
        ftime(results[0].as_mut_ptr());
        ntp_gettime(results[1].as_mut_ptr());
        ntp_gettimex(results[2].as_mut_ptr());
        __gettimeofday(results[3].as_mut_ptr(), 0);
        assert_eq!(results.map(|result| result[0]), [SET + 3600; 4]);
        let mut states: [libc::timex; 2] = zeroed();
        libc::adjtimex(&mut states[0]);
        libc::clock_adjtime(libc::CLOCK_REALTIME, &mut states[1]);
        assert_eq!(states.map(|state| state.time.tv_sec), [SET + 3600; 2]);
    }
}

#[synctest::test]
fn uptime_and_ticks_follow_the_clock() {
    // SAFETY: both structures are plain data that the calls fill.
    let read = || unsafe {
        let mut machine: libc::sysinfo = zeroed();
        assert_eq!(libc::sysinfo(&mut machine), 0);
        (machine.uptime, libc::times(&mut zeroed()) / libc::sysconf(libc::_SC_CLK_TCK))
    };
    let before = read();
    sleep(HOUR);
    assert_eq!(read(), (before.0 + 3600, before.1 + 3600));
}

#[synctest::test]
fn the_older_names_for_locking_and_yielding_stay_in_the_bubble() {
    let mutex = Box::into_raw(Box::new(libc::PTHREAD_MUTEX_INITIALIZER)) as usize;
    // SAFETY: the mutex is never freed.
    unsafe {
        assert_eq!(__pthread_mutex_lock(mutex), 0);
        let waiter = thread::spawn(move || libc::pthread_mutex_lock(mutex as *mut _));
        sleep(HOUR);
        assert_eq!(__pthread_mutex_unlock(mutex), 0);
        assert_eq!((waiter.join().unwrap(), elapsed()), (0, HOUR));
    }
    for give_way in [pthread_yield, __sched_yield] {
        let other = thread::spawn(|| ());
        give_way();
        assert!(other.is_finished());
    }
}

#[test]
fn the_newer_futex_calls_cross_the_edge_of_a_bubble() {
    use std::sync::atomic::AtomicU32;
    const FLAGS: usize = 2 | 128;
    static WORDS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
    fn await_word(word: &AtomicU32) {
        let entry = [0, word.as_ptr() as usize, FLAGS];
        while word.load(SeqCst) == 0 {
            // SAFETY: the entry is a `futex_waitv` for a live word.
            unsafe { libc::syscall(libc::SYS_futex_waitv, &entry, 1, 0, 0_usize, 0) };
        }
    }
    fn raise_word(word: &AtomicU32) {
        const SYS_WAKE: i64 = 454;
        word.store(1, SeqCst);
        // SAFETY: the word is live. A kernel before Linux 6.7 has only the second call.
        unsafe {
            if libc::syscall(SYS_WAKE, word, u32::MAX as usize, 1, FLAGS) < 0 {
                libc::syscall(
                    libc::SYS_futex,
                    word,
                    libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG,
                    1,
                );
            }
        }
    }
    let helper = thread::spawn(|| {
        await_word(&WORDS[0]);
        sleep(ms(20));
        raise_word(&WORDS[1]);
    });
    synctest::run(|| {
        sleep(ms(20));
        raise_word(&WORDS[0]);
        await_word(&WORDS[1]);
    });
    helper.join().unwrap();
}
