//! Timers that send signals.

use crate::handlers::*;
use crate::tools::*;

cases!(
    a_child_arms_a_timerfd,
    alarms,
    interval_timer,
    posix_timer,
    overruns,
    timer_for_one_thread,
    timer_with_a_callback,
    cpu_timer
);

const NEVER: Duration = Duration::ZERO;

unsafe fn next(signal: c_int) -> c_int {
    sigwaitinfo(set_of(&[signal]), null_mut())
}

fn is_most_of_an_hour(seconds: impl Into<i64>) -> bool {
    (1800..=3600).contains(&seconds.into())
}

unsafe fn alarms() {
    call!(alarm(3600), is_most_of_an_hour(alarm(0)), alarm(0));
    catch(SIGALRM, 0);
    mask(SIG_BLOCK, &[SIGALRM]);
    call!(alarm(1), sigsuspend(set_of(&[])), caught(), alarm(0));
}

unsafe fn interval_timer() {
    let set = |first, interval, old: *mut itimerval| {
        let setting = itimerval { it_value: val(first), it_interval: val(interval) };
        syscall(SYS_setitimer, ITIMER_REAL, &setting, old)
    };
    mask(SIG_BLOCK, &[SIGALRM]);
    let old = new::<itimerval>();
    call!(set(HOUR, secs(7), null_mut()), getitimer(ITIMER_REAL, old));
    see!(is_most_of_an_hour((*old).it_value.tv_sec), (*old).it_interval.tv_sec);
    call!(is_most_of_an_hour(alarm(0)), getitimer(ITIMER_REAL, old), (*old).it_value.tv_sec);
    expires!((set(BRIEF / 2, BRIEF / 2, null_mut()), next(SIGALRM), next(SIGALRM)).2);
    call!(set(NEVER, NEVER, old), (*old).it_interval.tv_usec, getitimer(99, old));
    let invalid = itimerval { it_value: timeval { tv_sec: 0, tv_usec: 1_000_000 }, ..*old };
    call!(setitimer(ITIMER_REAL, &invalid, null_mut()));
}

unsafe fn timer(clock: clockid_t, event: *mut sigevent) -> timer_t {
    let timer = new();
    call!(timer_create(clock, event, timer));
    *timer
}

unsafe fn event(notify: c_int) -> *mut sigevent {
    let event = new::<sigevent>();
    ((*event).sigev_notify, (*event).sigev_signo) = (notify, SIGUSR1);
    (*event).sigev_value.sival_ptr = 7 as _;
    event
}

unsafe fn arm(timer: timer_t, first: Duration, interval: Duration) -> c_int {
    timer_settime(timer, 0, &setting(first, interval), null_mut())
}

unsafe fn posix_timer() {
    mask(SIG_BLOCK, &[SIGALRM, SIGUSR1]);
    let (info, left) = (new::<siginfo_t>(), new::<itimerspec>());
    for clock in [CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME] {
        let timer = timer(clock, event(SIGEV_SIGNAL));
        expires!(arm(timer, BRIEF, NEVER) + sigwaitinfo(set_of(&[SIGUSR1]), info));
        see!((*info).si_code, (*info).si_value().sival_ptr);
        let end = || setting(now(clock) + BRIEF, NEVER);
        expires!(timer_settime(timer, TIMER_ABSTIME, &end(), null_mut()) + next(SIGUSR1));
        call!(timer_gettime(timer, left), (*left).it_value.tv_nsec);
        call!(timer_settime(timer, 0, &itimerspec { it_value: INVALID, ..*left }, null_mut()));
        call!(timer_delete(timer), timer_delete(timer), timer_gettime(timer, left));
    }
    let plain = timer(CLOCK_MONOTONIC, null_mut());
    expires!(arm(plain, BRIEF, NEVER) + next(SIGALRM));
    let silent = timer(CLOCK_MONOTONIC, event(SIGEV_NONE));
    call!(arm(silent, HOUR, NEVER), timer_gettime(silent, left));
    call!(is_most_of_an_hour((*left).it_value.tv_sec), timer_create(99, null_mut(), new()));
}

unsafe fn overruns() {
    mask(SIG_BLOCK, &[SIGUSR1]);
    let timer = timer(CLOCK_MONOTONIC, event(SIGEV_SIGNAL));
    call!(arm(timer, ms(1), ms(1)), usleep(20_000), next(SIGUSR1));
    see!(timer_getoverrun(timer) >= 10);
}

unsafe fn timer_for_one_thread() {
    mask(SIG_BLOCK, &[SIGUSR1]);
    let bystander = blocked(|| next(SIGUSR1));
    elsewhere(|| {
        let event = event(SIGEV_THREAD_ID);
        (*event).sigev_notify_thread_id = gettid();
        let timer = timer(CLOCK_MONOTONIC, event);
        expires!(arm(timer, BRIEF, NEVER) + next(SIGUSR1));
    });
    see!(bystander.is_finished(), kill(getpid(), SIGUSR1), bystander.join().unwrap());
}

unsafe fn timer_with_a_callback() {
    unsafe extern "C" fn post(semaphore: sigval) {
        sem_post(semaphore.sival_ptr.cast());
    }
    let (event, semaphore) = (event(SIGEV_THREAD), new::<sem_t>());
    sem_init(semaphore, 0, 0);
    (*event).sigev_value.sival_ptr = semaphore.cast();
    // The callback shares a union with the thread's id.
    (&raw mut (*event).sigev_notify_thread_id).cast::<*const ()>().write(post as *const ());
    let timer = timer(CLOCK_MONOTONIC, event);
    expires!(arm(timer, BRIEF, NEVER) + sem_wait(semaphore));
    call!(timer_delete(timer));
}

unsafe fn cpu_timer() {
    catch(SIGPROF, SA_RESTART);
    let once = itimerval { it_value: val(BRIEF), it_interval: val(NEVER) };
    call!(setitimer(ITIMER_PROF, &once, null_mut()));
    let mut turns = 0_u64;
    while caught() == 0 {
        turns = std::hint::black_box(turns + 1);
    }
    expires!(poll(null_mut(), 0, BRIEF_MS));
}

unsafe fn a_child_arms_a_timerfd() {
    let (fd, count) = (timerfd_create(CLOCK_MONOTONIC, 0), new::<u64>());
    // The first expires while the child lives, and the second is meant to outlast it.
    for span in [Duration::from_nanos(1), ms(300)] {
        see!(status_of(forked(|| timerfd_settime(fd, 0, &setting(span, ms(0)), null_mut()))));
        call!(poll(&mut pollfd { fd, events: POLLIN, revents: 0 }, 1, 60_000));
        call!(read(fd, count.cast(), 8), *count);
    }
}
