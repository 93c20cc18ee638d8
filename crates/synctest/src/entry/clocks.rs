//! Reading and setting clocks, sleeping and yielding.

use super::{call, is_in_bubble, replace, system_calls, to_libc, to_pthread};
use crate::calls::{self, Stop, args::decode, serve};
use crate::engine::{enter, leave};
use crate::model::{MILLISECOND, Scale, Stamp};
use crate::sys::kernel::zeroed;
use crate::sys::next::next;
use crate::sys::{tls, traps, vdso};
use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME};

/// From `<time.h>`.
const TIME_UTC: i32 = 1;

/// The vDSO reads the CPU's counter, which may still trap after this thread's last bubble.
#[inline(always)]
fn before_real_clock() {
    if tls::slots().traps_counter.get() && !is_in_bubble() {
        traps::release_counter();
    }
}

/// # Safety
/// The arguments are those of `clock_gettime`.
#[inline(never)]
unsafe fn other_clock(clock: usize, result: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        to_libc!(
            call!(SYS_clock_gettime(clock, result)),
            next!(clock_gettime(clock, result) -> isize)
        )
    }
}

/// Leaves in `span` what is left of it, if a signal ends the sleep.
fn sleep_for(span: &mut Stamp) -> calls::Reply {
    let span = &raw mut *span;
    // SAFETY: a `Stamp` is laid out as a `timespec`.
    unsafe { call!(cancellable SYS_clock_nanosleep(CLOCK_MONOTONIC, 0, span, span)) }
}

/// glibc's `struct timeb`.
#[repr(C)]
struct Timeb {
    seconds: i64,
    millis: u16,
    zone: [i16; 2],
}

/// Puts the calendar's time in an `ntptimeval`, which starts with it.
///
/// # Safety
/// `result` has just been filled by a call that returned `status`.
unsafe fn with_calendar(result: usize, status: isize) -> isize {
    // SAFETY: the caller's promise. A `timex` of zeros only asks for the clock's state.
    unsafe {
        let mut state: libc::timex = zeroed();
        if call!(SYS_adjtimex(&raw mut state)).is_ok() {
            *(result as *mut libc::timeval) = state.time;
        }
    }
    status
}

replace! {
    fn clock_gettime(clock, result) {
        match clock as i32 {
            _ if !is_in_bubble() => {}
            // By far the commonest, so it has a path with no choices in it.
            CLOCK_MONOTONIC if result != 0 => {
                if let Some(mut handle) = enter() {
                    *(result as *mut Stamp) = handle.read_clock(Scale::Monotonic);
                    leave(handle);
                    return 0;
                }
            }
            _ => return other_clock(clock, result),
        }
        before_real_clock();
        real!()
    }
    fn gettimeofday(time, zone) {
        to_libc!(call!(SYS_gettimeofday(time, zone)), {
            before_real_clock();
            real!()
        })
    }
    fn time(result) { to_libc!(call!(SYS_time(result)), real!()) }
    fn timespec_get(result, base) {
        if base as i32 == TIME_UTC && call!(SYS_clock_gettime(CLOCK_REALTIME, result)).is_ok() {
            return TIME_UTC as isize;
        }
        real!()
    }
    fn ntp_gettime(result) { with_calendar(result, real!()) }
    fn ntp_gettimex(result) { with_calendar(result, real!()) }
    fn adjtime(change, old) {
        to_libc!(serve(false, |_| Err(if change == 0 { Stop::Forward } else { Stop::Failed(libc::EPERM) })), real!())
    }

    fn clock_nanosleep(clock, flags, request, remainder) {
        to_pthread!(serve(true, |handle| decode!(calls::clocks::sleep(handle, clock, flags, request, remainder))), real!())
    }
    fn sleep(seconds) {
        let mut span = Stamp { seconds: (seconds as u32).into(), nanos: 0 };
        match to_libc!(sleep_for(&mut span), return real!()) {
            0 => 0,
            _ => span.seconds as isize,
        }
    }
    fn usleep(micros) { to_libc!(sleep_for(&mut Stamp::from_nanos(u64::from(micros as u32) * 1000)), real!()) }
}

// The names that older programs use.
replace! {
    fn __clock_gettime(clock, result) { clock_gettime(clock, result) }
    fn __gettimeofday(time, zone) { gettimeofday(time, zone) }
    fn __nanosleep(request, remainder) { nanosleep(request, remainder) }
    fn __sched_yield() { sched_yield() }
    fn pthread_yield() { sched_yield() }
    fn ftime(result) {
        let mut now = Stamp::default();
        clock_gettime(CLOCK_REALTIME as usize, &raw mut now as usize);
        let millis = (now.nanos as u64 / MILLISECOND) as u16;
        *(result as *mut Timeb) = Timeb { seconds: now.seconds, millis, zone: [0; 2] };
        0
    }
    fn stime(seconds) {
        let time = Stamp { seconds: *(seconds as *const i64), nanos: 0 };
        clock_settime(CLOCK_REALTIME as usize, &raw const time as usize)
    }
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
    adjtimex | __adjtimex | ntp_adjtime(a) => SYS_adjtimex(a);
    clock_adjtime(a, b) => SYS_clock_adjtime(a, b);
    sysinfo(a) => SYS_sysinfo(a);
    times(a) => SYS_times(a);
    pkey_alloc(a, b) => SYS_pkey_alloc(a, b);
    getrusage(a, b) => SYS_getrusage(a, b);
}
