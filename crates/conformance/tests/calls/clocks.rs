//! Clocks and sleeps.

use crate::handlers::*;
use crate::tools::*;

cases!(readings, calendar_forms_agree, sleeps, bad_sleeps, interrupted_sleeps, errno_is_kept);

const SLEEPABLE: [clockid_t; 4] = [CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI];

unsafe fn readings() {
    let others = [CLOCK_MONOTONIC_RAW, CLOCK_MONOTONIC_COARSE, CLOCK_REALTIME_COARSE];
    for clock in SLEEPABLE.into_iter().chain(others) {
        let before = now(clock);
        usleep(50_000);
        see!(now(clock) > before);
        call!(clock_getres(clock, new()), clock_getres(clock, null_mut()));
        call!(syscall(SYS_clock_gettime, clock, new::<timespec>()));
    }
    call!(
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, new()),
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, new()),
        clock_gettime(99, new()),
        clock_getres(99, new()),
        syscall(SYS_clock_gettime, CLOCK_MONOTONIC, null::<timespec>()),
        gettimeofday(null_mut(), null_mut()),
    );
}

unsafe fn calendar_forms_agree() {
    let (before, day, stored) = (now(CLOCK_REALTIME).as_secs() as i64, new::<timeval>(), new());
    gettimeofday(day, null_mut());
    let (returned, direct) = (time(stored), new::<timeval>());
    syscall(SYS_gettimeofday, direct, 0);
    // `time` reads the coarse clock, which may be a tick behind.
    let span = before - 1..=now(CLOCK_REALTIME).as_secs() as i64;
    see!([(*day).tv_sec, returned, *stored, (*direct).tv_sec].map(|time| span.contains(&time)));
}

unsafe fn sleeps() {
    expires!(nanosleep(&spec(BRIEF), null_mut()));
    expires!(usleep(BRIEF.as_micros() as u32));
    expires!(syscall(SYS_nanosleep, &spec(BRIEF), 0));
    for clock in SLEEPABLE {
        expires!(clock_nanosleep(clock, 0, &spec(BRIEF), null_mut()));
        expires!(clock_nanosleep(clock, TIMER_ABSTIME, &deadline(clock, BRIEF), null_mut()));
        call!(clock_nanosleep(clock, TIMER_ABSTIME, &ZERO, null_mut()));
    }
    call!(sleep(0), usleep(0), nanosleep(&ZERO, null_mut()), sched_yield());
}

unsafe fn bad_sleeps() {
    let negative = timespec { tv_sec: -1, tv_nsec: 0 };
    call!(
        nanosleep(&INVALID, null_mut()),
        nanosleep(&negative, null_mut()),
        nanosleep(null(), null_mut()),
        clock_nanosleep(CLOCK_MONOTONIC, 0, &INVALID, null_mut()),
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &negative, null_mut()),
        clock_nanosleep(99, 0, &ZERO, null_mut()),
        clock_nanosleep(CLOCK_THREAD_CPUTIME_ID, 0, &ZERO, null_mut()),
        clock_nanosleep(CLOCK_MONOTONIC_RAW, 0, &ZERO, null_mut()),
        clock_nanosleep(CLOCK_MONOTONIC_COARSE, 0, &ZERO, null_mut()),
    );
}

unsafe fn interrupted_sleeps() {
    let interrupt = interrupter(SA_RESTART);
    let is_most = |left: *mut timespec| (HOUR / 2..HOUR + secs(1)).contains(&length(*left));
    let [relative, on_clock, absolute] = [new(), new(), new()];
    woken!(nanosleep(&spec(HOUR), relative), interrupt());
    woken!(clock_nanosleep(CLOCK_MONOTONIC, 0, &spec(HOUR), on_clock), interrupt());
    let end = deadline(CLOCK_REALTIME, HOUR);
    woken!(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &end, absolute), interrupt());
    woken!(sleep(3600) > 1800, interrupt());
    woken!(usleep(u32::MAX), interrupt());
    see!(is_most(relative), is_most(on_clock), length(*absolute), caught());
}

unsafe fn errno_is_kept() {
    let other = start(|| (usleep(1000), close(-1)));
    *__errno_location() = EDOM;
    usleep(5000);
    clock_gettime(CLOCK_MONOTONIC, new());
    clock_nanosleep(CLOCK_MONOTONIC, 0, &INVALID, null_mut());
    let errno = *__errno_location();
    see!(errno, other.join().unwrap());
}
