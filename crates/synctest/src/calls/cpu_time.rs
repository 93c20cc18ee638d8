//! The clocks that count CPU time: clock_getcpuclockid(3), pthread_getcpuclockid(3), getrusage(2).
//!
//! They are real, except that each thread of a bubble has its own share of the carrier's.

use super::Stop::{Failed, Forward};
use super::args::{Arg, Call, In, Out};
use super::waiting::{interrupted, is_valid};
use super::{Reply, Stop};
use crate::engine::Handle;
use crate::engine::alarms::{Base, Bell, Mode};
use crate::engine::cpu_clocks::CpuClock;
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key, Stamp};
use crate::sys::arch::Args;
use crate::sys::timers::{CpuOwner, Setting, ShortSetting};
use libc::{EFAULT, EINVAL, clockid_t};

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn dispatch(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    let &[who, usage, ..] = args;
    // SAFETY: the caller's promise. An `rusage` starts with two `timeval`s.
    (number == libc::SYS_getrusage && who as i32 == libc::RUSAGE_THREAD).then(|| unsafe {
        thread_usage(handle, Call::new(number, *args), In::decode(usage), Out::decode(usage))
    })
}

/// `Forward` for any other clock than those of this process and the bubble's threads.
pub fn cpu_clock_of(handle: &mut Handle, clock: clockid_t) -> Result<CpuClock, Stop> {
    match CpuOwner::of(clock).ok_or(Forward)? {
        CpuOwner::Thread(0) => Ok(CpuClock::Thread(handle.model().current)),
        CpuOwner::Thread(thread_id) => match handle.threads().find_by_thread_id(thread_id) {
            Some(id) if handle.threads().has_ended(id) => Err(Failed(EINVAL)),
            Some(id) => Ok(CpuClock::Thread(id)),
            None => Err(Forward),
        },
        owner if owner.is_in_this_process() => Ok(CpuClock::Process),
        _ => Err(Forward),
    }
}

#[cold]
pub fn read_clock(handle: &mut Handle, clock: clockid_t, result: Out<Stamp>) -> Reply {
    let clock = cpu_clock_of(handle, clock)?;
    if clock == CpuClock::Process || result.is_null() {
        return Err(Forward);
    }
    result.put(Stamp::from_nanos(handle.cpu_clocks().now(clock)));
    Ok(0)
}

/// The counts of faults and the like stay the carrier's.
fn thread_usage(
    handle: &mut Handle,
    call: Call,
    real: In<ShortSetting>,
    own: Out<ShortSetting>,
) -> Reply {
    call.make()?;
    let nanos = |[seconds, micros]: [i64; 2]| Stamp { seconds, nanos: micros * 1000 }.span();
    let times = handle.cpu_clocks().own_usage(real.get().unwrap_or_default().map(nanos));
    own.put(times.map(|time| super::clocks::to_timeval(Stamp::from_nanos(time))));
    Ok(0)
}

/// `clock_nanosleep`. The kernel refuses a thread's sleep on its own clock.
#[cold]
pub fn sleep(
    handle: &mut Handle,
    clock: clockid_t,
    mode: Mode,
    request: In<Stamp>,
    remainder: Out<Stamp>,
) -> Reply {
    let own = CpuClock::Thread(handle.model().current);
    let clock = match cpu_clock_of(handle, clock)? {
        _ if clock == libc::CLOCK_THREAD_CPUTIME_ID => return Err(Forward),
        clock if clock == own => return Err(Failed(EINVAL)),
        clock => clock,
    };
    let value = request.get().ok_or(Failed(EFAULT))?;
    if !is_valid(value) {
        return Err(Failed(EINVAL));
    }
    let id = handle.alarms().add(Bell::Sleeper, Base::Cpu(clock));
    handle.alarms().set(id, Setting { value, ..Setting::default() }, mode);
    let block = Block::new(Wait::Sleep, Key::alarm(id), Deadline::NONE);
    let must_wait = handle.alarms().is_armed(id);
    let waker = if must_wait { handle.block(&block) } else { Some(Waker::Deadline) };
    let left = handle.alarms().setting(id).value;
    handle.alarms().remove(id);
    if waker != Some(Waker::Signal) {
        return Ok(0);
    }
    if mode == Mode::Relative {
        remainder.put(left);
    }
    interrupted(handle, false)
}
