//! Calls that give the time among other facts about the machine: adjtimex(2), sysinfo(2), times(2).
#![allow(non_upper_case_globals)]

use super::Reply;
use super::Stop::{Failed, Forward};
use super::args::{Arg, Call, In, Out};
use crate::engine::Handle;
use crate::model::{SECOND, Scale, Stamp};
use crate::sys::arch::Args;
use crate::sys::kernel::args;
use libc::{SYS_adjtimex, SYS_clock_adjtime, SYS_sysinfo, SYS_times, timex};

/// `USER_HZ`, which is the same on every supported CPU.
const TICKS_A_SECOND: u64 = 100;

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn dispatch(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    let &[a, b, ..] = args;
    // SAFETY: the caller's promise. A `sysinfo` starts with the uptime.
    Some(unsafe {
        let call = Call::new(number, *args);
        match number {
            SYS_adjtimex => adjust(handle, In::decode(a), Out::decode(a)),
            SYS_clock_adjtime if a as i32 == libc::CLOCK_REALTIME => {
                adjust(handle, In::decode(b), Out::decode(b))
            }
            SYS_sysinfo => describe(handle, call, Out::decode(a)),
            SYS_times => ticks(handle, call),
            // The rights to a protection key are in a register, which a bubble's threads would share.
            // This is the answer of a CPU that has no keys: pkeys(7).
            libc::SYS_pkey_alloc => Err(Failed(libc::ENOSPC)),
            _ => return None,
        }
    })
}

/// It may step the bubble's calendar. Nothing may tune the machine's clock, so the other changes fail
/// as they do for a user without the right.
fn adjust(handle: &mut Handle, request: In<timex>, result: Out<timex>) -> Reply {
    let mut state = request.get().ok_or(Forward)?;
    let (modes, step) = (state.modes, state.time);
    if modes & !libc::ADJ_NANO == libc::ADJ_SETOFFSET {
        let unit = if modes & libc::ADJ_NANO == 0 { 1000 } else { 1 };
        let (now, nanos) = (handle.read_clock(Scale::Calendar), step.tv_usec.saturating_mul(unit));
        if !(0..SECOND as i64).contains(&nanos) {
            return Err(Failed(libc::EINVAL));
        }
        let carried = Stamp::from_nanos((now.nanos + nanos) as u64);
        let seconds = (now.seconds + carried.seconds).saturating_add(step.tv_sec);
        super::clocks::set_calendar(handle, Stamp { seconds, ..carried })?;
        state.modes = 0;
    } else if modes != 0 && modes != libc::ADJ_OFFSET_SS_READ {
        return Err(Failed(libc::EPERM));
    }
    // SAFETY: the argument is a `timex` that only asks for the clock's state.
    let status = unsafe { Call::new(SYS_adjtimex, args!(&raw mut state)) }.make()?;
    let now = handle.read_clock(Scale::Calendar);
    let unit = if state.status & libc::STA_NANO == 0 { 1000 } else { 1 };
    (state.modes, state.time.tv_sec, state.time.tv_usec) = (modes, now.seconds, now.nanos / unit);
    result.put(state);
    Ok(status)
}

/// The kernel rounds the uptime up.
fn describe(handle: &mut Handle, call: Call, uptime: Out<i64>) -> Reply {
    call.make()?;
    let now = handle.read_clock(Scale::Monotonic);
    uptime.put(now.seconds + i64::from(now.nanos != 0));
    Ok(0)
}

fn ticks(handle: &mut Handle, call: Call) -> Reply {
    call.make()?;
    Ok((handle.read_clock(Scale::Monotonic).span() / (SECOND / TICKS_A_SECOND)) as usize)
}
