//! Reading and setting clocks, sleeping and yielding: clock_gettime(2), clock_nanosleep(2).

use super::Stop::{Failed, Forward};
use super::args::{In, Out, decode};
use super::number::{
    SYS_clock_settime, SYS_gettimeofday, SYS_nanosleep, SYS_settimeofday, SYS_time,
};
use super::waiting::{interrupted, is_valid};
use super::{Reply, cpu_time};
use crate::engine::Handle;
use crate::engine::alarms::Mode;
use crate::model::{Scale, Stamp, Turn};
use crate::sys::arch::Args;
use libc::{EFAULT, EINVAL, clockid_t};

/// Seconds and microseconds.
pub type Timeval = [i64; 2];

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
#[allow(non_upper_case_globals)]
pub unsafe fn dispatch(handle: &mut Handle, number: i64, &[a, b, ..]: &Args) -> Option<Reply> {
    // SAFETY: the caller's promise, and each handler takes the types of its call.
    Some(unsafe {
        match number {
            SYS_gettimeofday => decode!(time_of_day(handle, a, b)),
            SYS_time => decode!(seconds(handle, a)),
            SYS_clock_settime => decode!(set_clock(handle, a, b)),
            SYS_settimeofday => decode!(set_time_of_day(handle, a)),
            SYS_nanosleep => decode!(sleep(handle, libc::CLOCK_MONOTONIC, 0, a, b)),
            _ => return None,
        }
    })
}

/// `None` for the clocks that count CPU time, and for those that do not exist.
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

#[inline(never)]
pub fn read_clock(handle: &mut Handle, clock: clockid_t, result: Out<Stamp>) -> Reply {
    match scale_of(clock) {
        Some(_) if result.is_null() => return Err(Failed(EFAULT)),
        Some(scale) => result.put(handle.read_clock(scale)),
        None => return cpu_time::read_clock(handle, clock, result),
    }
    Ok(0)
}

fn time_of_day(handle: &mut Handle, time: Out<Timeval>, zone: Out<[i32; 2]>) -> Reply {
    time.put(to_timeval(handle.read_clock(Scale::Calendar)));
    zone.put([0; 2]);
    Ok(0)
}

fn seconds(handle: &mut Handle, result: Out<i64>) -> Reply {
    let seconds = handle.read_clock(Scale::Calendar).seconds;
    result.put(seconds);
    Ok(seconds as usize)
}

/// Steps the bubble's calendar, and never the machine's.
pub fn set_calendar(handle: &mut Handle, time: Stamp) -> Reply {
    if !is_valid(time) {
        return Err(Failed(EINVAL));
    }
    handle.step_calendar(time);
    Ok(0)
}

fn set_clock(handle: &mut Handle, clock: clockid_t, time: In<Stamp>) -> Reply {
    if clock != libc::CLOCK_REALTIME {
        return Err(Forward);
    }
    set_calendar(handle, time.get().ok_or(Failed(EFAULT))?)
}

fn set_time_of_day(handle: &mut Handle, time: In<Timeval>) -> Reply {
    time.get().map_or(Ok(0), |time| set_calendar(handle, from_timeval(time)))
}

pub fn from_timeval([seconds, micros]: Timeval) -> Stamp {
    Stamp { seconds, nanos: micros.saturating_mul(1000) }
}

pub fn to_timeval(stamp: Stamp) -> Timeval {
    [stamp.seconds, stamp.nanos / 1000]
}

/// `clock_nanosleep`. The ABI makes a panic abort, since libc's symbol leads straight here.
#[inline(never)]
#[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
pub extern "C" fn sleep(
    handle: &mut Handle,
    clock: clockid_t,
    flags: i32,
    request: In<Stamp>,
    remainder: Out<Stamp>,
) -> Reply {
    use libc::{CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW, CLOCK_REALTIME_COARSE};
    let scale = match (clock, scale_of(clock)) {
        (CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_REALTIME_COARSE, _) => {
            return Err(Forward);
        }
        (_, None) => {
            let mode =
                if flags & libc::TIMER_ABSTIME == 0 { Mode::Relative } else { Mode::Absolute };
            return cpu_time::sleep(handle, clock, mode, request, remainder);
        }
        (_, Some(scale)) => scale,
    };
    let Some(request) = request.get() else { return Err(Failed(EFAULT)) };
    if !is_valid(request) {
        return Err(Failed(EINVAL));
    }
    let is_absolute = flags & libc::TIMER_ABSTIME != 0;
    let deadline = if is_absolute {
        handle.model().time.until(scale, request)
    } else {
        handle.deadline_in(request.span())
    };
    if deadline.at <= handle.model().now() {
        return give_way(handle);
    }
    if handle.sleep(deadline) {
        return Ok(0);
    }
    if !is_absolute {
        remainder.put(handle.model().time.left(deadline).min(request));
    }
    interrupted(handle, false)
}

#[inline(never)]
pub fn give_way(handle: &mut Handle) -> Reply {
    handle.threads().note_yield();
    handle.turn(Turn::Yield);
    Ok(0)
}
