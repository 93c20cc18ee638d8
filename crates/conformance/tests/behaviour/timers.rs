//! Timers at the edges of a bubble, and the less common ways to read its clock.

use crate::prelude::*;
use std::ffi::CStr;
use std::mem::{transmute, zeroed};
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

/// Calls a function by the name that an older program would use.
fn by_name(name: &CStr, first: usize, second: usize) -> i32 {
    // SAFETY: each caller gives the arguments of the function that it names.
    unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        assert!(!function.is_null(), "{name:?}");
        transmute::<*mut libc::c_void, extern "C" fn(usize, usize) -> i32>(function)(first, second)
    }
}

#[synctest::test]
fn every_name_for_the_calendar_reads_the_same() {
    let (hour, set) = (spec(HOUR), 1_000_000_i64);
    assert_eq!(by_name(c"stime", &raw const set as usize, 0), 0);
    takes(HOUR, || by_name(c"__nanosleep", &raw const hour as usize, 0));
    for name in [c"ftime", c"__gettimeofday", c"ntp_gettime", c"ntp_gettimex"] {
        let mut result = [0_i64; 16];
        by_name(name, &raw mut result as usize, 0);
        assert_eq!(result[0], set + 3600, "{name:?}");
    }
    // SAFETY: zeroes only ask for the clock's state.
    let mut state: libc::timex = unsafe { zeroed() };
    by_name(c"clock_adjtime", libc::CLOCK_REALTIME as usize, &raw mut state as usize);
    assert_eq!(state.time.tv_sec, set + 3600);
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
    assert_eq!(by_name(c"__pthread_mutex_lock", mutex, 0), 0);
    let waiter = thread::spawn(move || by_name(c"__pthread_mutex_lock", mutex, 0));
    sleep(HOUR);
    assert_eq!(by_name(c"__pthread_mutex_unlock", mutex, 0), 0);
    assert_eq!((waiter.join().unwrap(), elapsed()), (0, HOUR));
    for name in [c"pthread_yield", c"__sched_yield"] {
        let other = thread::spawn(|| ());
        by_name(name, 0, 0);
        assert!(other.is_finished(), "{name:?}");
    }
}
