//! The clocks and timers that count CPU time.

use crate::handlers::*;
use crate::tools::*;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

cases!(
    each_thread_has_its_own_clock,
    usage_of_one_thread,
    timers_on_a_threads_clock,
    sleeping_on_a_cpu_clock,
    a_spin_waits_for_an_interval_timer,
    a_spin_waits_for_a_posix_timer,
    a_spin_waits_for_the_cpu_limit,
);

/// Far more than a thread uses to start, block and wake.
const WORK: Duration = ms(60);

static HAS_RUNG: AtomicBool = AtomicBool::new(false);

extern "C" fn ring(_: c_int) {
    HAS_RUNG.store(true, SeqCst);
}

fn spin_until_rung() {
    while !HAS_RUNG.load(SeqCst) {
        std::hint::spin_loop();
    }
    HAS_RUNG.store(false, SeqCst);
}

unsafe fn work() {
    let end = now(CLOCK_THREAD_CPUTIME_ID) + WORK;
    while now(CLOCK_THREAD_CPUTIME_ID) < end {}
}

unsafe fn own_clock() -> clockid_t {
    let clock = new();
    assert_eq!(pthread_getcpuclockid(pthread_self(), clock), 0);
    *clock
}

unsafe fn timer_on(clock: clockid_t) -> timer_t {
    let timer = new();
    assert_eq!(timer_create(clock, null_mut(), timer), 0);
    handle(SIGALRM, 0, ring as *const ());
    *timer
}

unsafe fn each_thread_has_its_own_clock() {
    let (first, before) = (own_clock(), now(CLOCK_THREAD_CPUTIME_ID));
    for _ in 0..2 {
        elsewhere(|| {
            see!(now(CLOCK_THREAD_CPUTIME_ID) < WORK / 2);
            work();
            see!(now(own_clock()) >= WORK, now(first) - before < WORK / 2);
        });
    }
    work();
    see!(elsewhere(|| now(first) - before >= WORK));
}

unsafe fn usage_of_one_thread() {
    let used = || {
        let usage = new::<rusage>();
        assert_eq!(getrusage(RUSAGE_THREAD, usage), 0);
        let length = |time: timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        length((*usage).ru_utime) + length((*usage).ru_stime)
    };
    let before = used();
    see!(elsewhere(|| (used() < WORK / 2, work(), used() > WORK / 2)), used() - before < WORK / 2);
    call!(getrusage(RUSAGE_THREAD, null_mut()));
}

unsafe fn timers_on_a_threads_clock() {
    let (timer, left) = (timer_on(CLOCK_THREAD_CPUTIME_ID), new::<itimerspec>());
    call!(timer_settime(timer, 0, &setting(WORK / 2, Duration::ZERO), null_mut()));
    elsewhere(|| work());
    see!(HAS_RUNG.load(SeqCst), timer_gettime(timer, left), (*left).it_value.tv_nsec > 0);
    spin_until_rung();
    see!(timer_gettime(timer, left), (*left).it_value.tv_nsec);
}

unsafe fn sleeping_on_a_cpu_clock() {
    let is_done = AtomicBool::new(false);
    let sleep = |clock, flags, time| clock_nanosleep(clock, flags, &time, null_mut());
    let worker = start(|| {
        while !is_done.load(SeqCst) {
            std::hint::spin_loop()
        }
    });
    let before = now(CLOCK_PROCESS_CPUTIME_ID);
    see!(
        sleep(CLOCK_PROCESS_CPUTIME_ID, 0, spec(BRIEF)),
        now(CLOCK_PROCESS_CPUTIME_ID) - before >= BRIEF
    );
    is_done.store(true, SeqCst);
    worker.join().unwrap();
    see!(
        sleep(CLOCK_PROCESS_CPUTIME_ID, TIMER_ABSTIME, spec(BRIEF)),
        sleep(CLOCK_PROCESS_CPUTIME_ID, 0, INVALID)
    );
    see!(sleep(CLOCK_THREAD_CPUTIME_ID, 0, spec(BRIEF)), sleep(own_clock(), 0, spec(BRIEF)));
}

/// Spins until the signal comes, beside a wait that would time out if the clock jumped.
unsafe fn outlasts_a_timeout(arm: impl FnOnce() -> c_int) {
    let (input, output) = new_pipe();
    let waiter = blocked(|| {
        mask(SIG_BLOCK, &[SIGVTALRM, SIGPROF, SIGALRM, SIGXCPU]);
        poll(&mut pollfd { fd: input, events: POLLIN, revents: 0 }, 1, 3_600_000)
    });
    call!(arm());
    spin_until_rung();
    see!(put(output, 1), waiter.join().unwrap());
}

unsafe fn a_spin_waits_for_an_interval_timer() {
    for (which, signal) in [(ITIMER_VIRTUAL, SIGVTALRM), (ITIMER_PROF, SIGPROF)] {
        handle(signal, 0, ring as *const ());
        let once = itimerval { it_value: val(WORK), it_interval: val(Duration::ZERO) };
        outlasts_a_timeout(|| setitimer(which, &once, null_mut()));
    }
}

unsafe fn a_spin_waits_for_a_posix_timer() {
    for clock in [CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID] {
        let timer = timer_on(clock);
        outlasts_a_timeout(|| timer_settime(timer, 0, &setting(WORK, Duration::ZERO), null_mut()));
    }
}

unsafe fn a_spin_waits_for_the_cpu_limit() {
    handle(SIGXCPU, 0, ring as *const ());
    outlasts_a_timeout(|| setrlimit(RLIMIT_CPU, &rlimit { rlim_cur: 1, rlim_max: 60 }));
}
