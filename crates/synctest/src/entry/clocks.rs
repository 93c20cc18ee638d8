//! Clock readings, sleeps and timers whose libc form is more than a system call.

use super::{is_in_bubble, or_real, replace, system_calls, to_pthread, untyped_call, with_errno};
use crate::calls::{self, FORWARD, args::decode, serve};
use crate::engine::{enter, leave};
use crate::model::{Scale, Stamp};
use crate::sys::next::next;
use crate::sys::{tls, traps, vdso};
use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME};

/// The vDSO reads the CPU's counter, which may still trap after this thread's last bubble.
#[inline(always)]
fn before_real_clock() {
    if tls::slots().traps_counter.get() && !is_in_bubble() {
        traps::release_counter();
    }
}

#[inline(never)]
unsafe fn other_clock(clock: usize, result: usize) -> isize {
    // SAFETY: the program has made this call, and answers for its arguments.
    unsafe {
        or_real!(
            with_errno(untyped_call!(SYS_clock_gettime(clock, result))),
            next!(clock_gettime(clock, result) -> isize)
        )
    }
}

unsafe fn sleep_for(mut span: Stamp) -> (isize, Stamp) {
    // SAFETY: a `Stamp` is laid out as a `timespec`.
    (
        unsafe {
            untyped_call!(cancellable SYS_clock_nanosleep(CLOCK_MONOTONIC, 0, &raw const span, &raw mut span))
        },
        span,
    )
}

unsafe fn on_timer(timer: usize, call: impl FnOnce() -> isize) -> isize {
    match calls::timers::is_virtual_timer(timer) {
        true => or_real!(with_errno(call()), with_errno(-libc::EINVAL as isize)),
        false => FORWARD,
    }
}

replace! {
    fn clock_gettime(clock, result) {
        match clock as i32 {
            _ if !is_in_bubble() => {}
            // By far the commonest, so it has a path with no choices in it.
            CLOCK_MONOTONIC if result != 0 => {
                if let Some(mut engine) = enter() {
                    *(result as *mut Stamp) = engine.read_clock(Scale::Monotonic);
                    leave(engine);
                    return 0;
                }
            }
            _ => return other_clock(clock, result),
        }
        before_real_clock();
        real!()
    }
    fn gettimeofday(time, zone) {
        or_real!(untyped_call!(SYS_gettimeofday(time, zone)), {
            before_real_clock();
            real!()
        })
    }
    fn time(result) { or_real!(untyped_call!(SYS_time(result)), real!()) }
    fn timespec_get(result, base) {
        match if base as i32 == 1 { untyped_call!(SYS_clock_gettime(CLOCK_REALTIME, result)) } else { FORWARD } {
            0 => 1,
            _ => real!(),
        }
    }
    fn clock_nanosleep(clock, flags, request, remainder) {
        to_pthread!(serve(true, |handle| decode!(calls::clocks::sleep(handle, clock, flags, request, remainder))), real!())
    }
    fn sleep(seconds) {
        match sleep_for(Stamp { seconds: (seconds as u32).into(), nanos: 0 }) {
            (FORWARD, _) => real!(),
            (0, _) => 0,
            (result, left) => with_errno(result).max(left.seconds as isize),
        }
    }
    fn usleep(micros) { or_real!(with_errno(sleep_for(Stamp::from_nanos(u64::from(micros as u32) * 1000)).0), real!()) }
    fn ualarm(micros, interval) {
        let timeval = |micros: usize| [micros as u32 as i64 / 1_000_000, micros as u32 as i64 % 1_000_000];
        let (new, mut old) = ([timeval(interval), timeval(micros)], [[0_i64; 2]; 2]);
        match untyped_call!(SYS_setitimer(libc::ITIMER_REAL, &raw const new, &raw mut old)) {
            FORWARD => real!(),
            _ => (old[1][0] * 1_000_000 + old[1][1]) as isize,
        }
    }
    fn timer_create(clock, notification, result) {
        let mut timer = 0_i32;
        match untyped_call!(SYS_timer_create(clock, notification, &raw mut timer)) {
            FORWARD => real!(),
            0 => {
                *(result as *mut usize) = timer as usize;
                0
            }
            failure => with_errno(failure),
        }
    }
    fn timer_settime(timer, flags, new, old) { or_real!(on_timer(timer, || untyped_call!(SYS_timer_settime(timer, flags, new, old))), real!()) }
    fn timer_gettime(timer, setting) { or_real!(on_timer(timer, || untyped_call!(SYS_timer_gettime(timer, setting))), real!()) }
    fn timer_getoverrun(timer) { or_real!(on_timer(timer, || untyped_call!(SYS_timer_getoverrun(timer))), real!()) }
    fn timer_delete(timer) { or_real!(on_timer(timer, || untyped_call!(SYS_timer_delete(timer))), real!()) }
}

/// Sends programs that find the vDSO's clocks themselves to the functions above.
pub fn redirect_vdso() {
    /// The vDSO gives `-errno`.
    unsafe extern "C-unwind" fn vdso_clock_gettime(clock: usize, result: usize) -> isize {
        // SAFETY: the program has made this call, and answers for its arguments.
        match unsafe { clock_gettime(clock, result) } as i32 {
            0 => 0,
            _ => -crate::sys::kernel::errno() as isize,
        }
    }
    if !crate::engine::is_first_copy() {
        return;
    }
    // glibc looks these two up in the vDSO when they are first named, so that must come first.
    // SAFETY: both take null for any result that is not wanted.
    unsafe { (time(0), gettimeofday(0, 0)) };
    vdso::redirect(&[
        ("clock_gettime", vdso_clock_gettime as *const () as usize),
        ("gettimeofday", gettimeofday as *const () as usize),
        ("time", time as *const () as usize),
    ]);
}

system_calls! {
    nanosleep(a, b) => cancellable SYS_nanosleep(a, b);
    sched_yield() => SYS_sched_yield();
    clock_settime(a, b) => SYS_clock_settime(a, b);
    settimeofday(a, b) => SYS_settimeofday(a, b);
    alarm(a) => SYS_alarm(a);
    setitimer(a, b, c) => SYS_setitimer(a, b, c);
    getitimer(a, b) => SYS_getitimer(a, b);
    timerfd_create(a, b) => SYS_timerfd_create(a, b);
    timerfd_settime(a, b, c, d) => SYS_timerfd_settime(a, b, c, d);
    timerfd_gettime(a, b) => SYS_timerfd_gettime(a, b);
}
