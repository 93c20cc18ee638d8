//! Reading and setting clocks, sleeping and yielding: clock_gettime(2), clock_nanosleep(2).

use super::waiting::is_valid;
use super::{FORWARD, give, given};
use crate::engine::Engine;
use crate::model::{Scale, Stamp, Turn};
use crate::sys::arch::Args;
use crate::sys::kernel::{error, raw};
use libc::{EFAULT, EINVAL};

/// `None` for the clocks that count CPU time, which stay real.
#[inline(always)]
pub fn scale_of(clock: libc::clockid_t) -> Option<Scale> {
    use libc::*;
    match clock {
        CLOCK_MONOTONIC
        | CLOCK_MONOTONIC_RAW
        | CLOCK_MONOTONIC_COARSE
        | CLOCK_BOOTTIME
        | CLOCK_BOOTTIME_ALARM => Some(Scale::Monotonic),
        CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => {
            Some(Scale::Calendar)
        }
        _ => None,
    }
}

/// # Safety
/// `result` is null or points to a `timespec`.
#[inline(never)]
pub unsafe fn read_clock(engine: &mut Engine, clock: libc::clockid_t, result: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        match scale_of(clock) {
            Some(scale) if result != 0 => *(result as *mut Stamp) = engine.read_clock(scale),
            _ => return raw!(SYS_clock_gettime, clock, result),
        }
    }
    0
}

pub unsafe fn time_of_day(engine: &mut Engine, &[time, zone, ..]: &Args) -> isize {
    let Stamp { seconds, nanos } = engine.read_clock(Scale::Calendar);
    // SAFETY: the arguments are null, or a `timeval` and a `timezone`.
    unsafe {
        give(time, [seconds, nanos / 1000]);
        give(zone, [0_i32; 2]);
    }
    0
}

pub unsafe fn seconds(engine: &mut Engine, result: usize) -> isize {
    let seconds = engine.read_clock(Scale::Calendar).seconds;
    // SAFETY: the argument is null or a `time_t`.
    unsafe { give(result, seconds) };
    seconds as isize
}

/// Steps the bubble's calendar, and never the machine's.
fn set_calendar(engine: &mut Engine, time: Option<Stamp>) -> isize {
    match time {
        None => return error(EFAULT),
        Some(time) if is_valid(time) => engine.step_calendar(time),
        Some(_) => return error(EINVAL),
    }
    0
}

pub unsafe fn set_clock(engine: &mut Engine, &[clock, time, ..]: &Args) -> isize {
    if clock as i32 == libc::CLOCK_REALTIME {
        // SAFETY: the argument is null or a `timespec`.
        set_calendar(engine, unsafe { given(time) })
    } else {
        FORWARD
    }
}

pub unsafe fn set_time_of_day(engine: &mut Engine, &[time, ..]: &Args) -> isize {
    // SAFETY: the argument is null or a `timeval`.
    unsafe { given(time) }.map_or(0, |time| set_calendar(engine, Some(from_timeval(time))))
}

pub fn from_timeval([seconds, micros]: [i64; 2]) -> Stamp {
    Stamp { seconds, nanos: micros.saturating_mul(1000) }
}

pub fn to_timeval(stamp: Stamp) -> [i64; 2] {
    [stamp.seconds, stamp.nanos / 1000]
}

/// # Safety
/// The call is sound with these arguments.
#[inline(never)]
pub unsafe extern "C" fn sleep(
    engine: &mut Engine,
    &[clock, flags, request, remainder, ..]: &Args,
) -> isize {
    use libc::{CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW, CLOCK_REALTIME_COARSE};
    let scale = match (clock as i32, scale_of(clock as i32)) {
        (CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_REALTIME_COARSE, _) | (_, None) => {
            return FORWARD;
        }
        (_, Some(scale)) => scale,
    };
    if request == 0 {
        return error(EFAULT);
    }
    // SAFETY: the argument is a `timespec`.
    let request = unsafe { *(request as *const Stamp) };
    if !is_valid(request) {
        return error(EINVAL);
    }
    let is_absolute = flags as i32 & libc::TIMER_ABSTIME != 0;
    let deadline = if is_absolute {
        engine.model.time.until(scale, request)
    } else {
        engine.deadline_in(request.span())
    };
    if deadline.at <= engine.model.time.now {
        return give_way(engine);
    }
    if engine.sleep(deadline) {
        return 0;
    }
    if !is_absolute {
        // SAFETY: the argument is null or a `timespec`.
        unsafe { give(remainder, engine.model.time.left(deadline).min(request)) };
    }
    engine.interrupted(false)
}

#[inline(never)]
pub fn give_way(engine: &mut Engine) -> isize {
    engine.threads.hosts[engine.model.current].has_yielded = true;
    engine.turn(Turn::Yield);
    0
}
