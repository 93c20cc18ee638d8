//! Timers that outlast a call: timerfd_create(2), setitimer(2) and timer_create(2).
#![allow(non_upper_case_globals)]

use super::Stop::{Failed, Forward};
use super::args::{Arg, Call, In, Out, decode};
use super::clocks::scale_of;
use super::cpu_time::cpu_clock_of;
use super::number::{
    SYS_alarm, SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_delete,
    SYS_timer_getoverrun, SYS_timer_gettime, SYS_timer_settime, SYS_timerfd_create,
    SYS_timerfd_gettime, SYS_timerfd_settime,
};
use super::waiting::is_valid;
use super::{Reply, Stop};
use crate::engine::Handle;
use crate::engine::alarms::{AlarmId, Base, Bell, Callback, Mode, Notification};
use crate::engine::io::Kind;
use crate::engine::life::start_notifier;
use crate::engine::threads::{Routine, Start};
use crate::model::{SECOND, Stamp, Turn};
use crate::sys::actions::LAST_SIGNAL;
use crate::sys::arch::Args;
use crate::sys::attributes;
use crate::sys::timers::{self, Setting, ShortSetting};
use libc::{EFAULT, EINVAL, ITIMER_REAL, clockid_t};

/// Added to an alarm's number to make a timer id that the kernel never gives out.
const FIRST_TIMER: i32 = 0x7000_0000;

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn dispatch(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    let &[a, b, c, d, ..] = args;
    // SAFETY: the caller's promise, and each handler takes the types of its call.
    Some(unsafe {
        match number {
            SYS_timerfd_create => create_descriptor(handle, Call::new(number, *args), a as i32),
            SYS_timerfd_settime => decode!(set_descriptor(handle, a, b, c, d)),
            SYS_timerfd_gettime => decode!(get_descriptor(handle, a, b)),
            SYS_alarm => decode!(alarm(handle, a)),
            SYS_setitimer => decode!(set_interval_timer(handle, a, b, c)),
            SYS_getitimer => decode!(get_interval_timer(handle, a, b)),
            SYS_timer_create => decode!(create(handle, a, b, c)),
            SYS_timer_settime => decode!(set_timer(handle, a, b, c, d)),
            SYS_timer_gettime => decode!(get_timer(handle, a, b)),
            SYS_timer_getoverrun => decode!(overruns(handle, a)),
            SYS_timer_delete => decode!(delete(handle, a)),
            _ => return None,
        }
    })
}

/// Whether this call, when it is made for real, may arm a timer of the process.
pub fn sets_timer(number: i64) -> bool {
    matches!(number, SYS_alarm | SYS_setitimer | SYS_timer_settime)
}

/// Makes such a call. The timer can act in any bubble, so they all learn of it.
pub fn set_real(number: i64, real: impl FnOnce() -> isize) -> isize {
    let result = real();
    if number == SYS_timer_settime {
        timers::note_posix_timer()
    } else {
        timers::note_alarm()
    }
    result
}

/// Brings the clock up to date before a timer is set. To give its old setting is to read the clock.
/// That may run other threads, so the timer is looked up afterwards.
fn before_set(handle: &mut Handle, gives_old: bool) {
    if gives_old { handle.turn(Turn::Read) } else { _ = handle.deadline_in(0) }
}

/// Gives the old setting.
fn set(handle: &mut Handle, id: AlarmId, new: Setting, mode: Mode) -> Result<Setting, Stop> {
    if !is_valid(new.interval) || !is_valid(new.value) {
        return Err(Failed(EINVAL));
    }
    let old = handle.alarms().setting(id);
    handle.alarms().set(id, new, mode);
    Ok(old)
}

fn get(handle: &mut Handle, id: AlarmId, result: Out<Setting>) -> Reply {
    if result.is_null() {
        return Err(Failed(EFAULT));
    }
    result.put(handle.alarms().setting(id));
    Ok(0)
}

fn create_descriptor(handle: &mut Handle, call: Call, clock: clockid_t) -> Reply {
    let fd = call.make()?;
    if let Some(scale) = scale_of(clock) {
        let endpoint = handle.descriptors().add(fd as i32, Kind::Other);
        handle.alarms().add_descriptor(endpoint, scale);
    }
    Ok(fd)
}

fn alarm_of(handle: &mut Handle, fd: i32) -> Result<AlarmId, Stop> {
    let id = handle.endpoint(fd).ok_or(Forward)?;
    handle.descriptors().alarm_of(id).ok_or(Forward)
}

/// Moves a timerfd that was made before the bubble, or before an exec, to the bubble's clock.
#[cold]
fn adopt(handle: &mut Handle, fd: i32) -> Result<AlarmId, Stop> {
    let setting = timers::descriptor_setting(fd).ok_or(Forward)?;
    let scale = timers::descriptor_clock(fd).and_then(scale_of).ok_or(Forward)?;
    let endpoint = handle.endpoint(fd).ok_or(Forward)?;
    let id = handle.alarms().add_descriptor(endpoint, scale);
    handle.alarms().set(id, setting, Mode::Relative);
    Ok(id)
}

fn set_descriptor(
    handle: &mut Handle,
    fd: i32,
    flags: i32,
    new: In<Setting>,
    old: Out<Setting>,
) -> Reply {
    const BOTH: i32 = libc::TFD_TIMER_ABSTIME | libc::TFD_TIMER_CANCEL_ON_SET;
    let mode = match flags {
        0 | libc::TFD_TIMER_CANCEL_ON_SET => Mode::Relative,
        libc::TFD_TIMER_ABSTIME => Mode::Absolute,
        BOTH => Mode::Cancellable,
        _ => return Err(Forward),
    };
    before_set(handle, !old.is_null());
    let id = match alarm_of(handle, fd) {
        Ok(id) => id,
        Err(_) => adopt(handle, fd)?,
    };
    old.put(set(handle, id, new.get().ok_or(Failed(EFAULT))?, mode)?);
    Ok(0)
}

fn get_descriptor(handle: &mut Handle, fd: i32, result: Out<Setting>) -> Reply {
    handle.turn(Turn::Read);
    let id = alarm_of(handle, fd)?;
    get(handle, id, result)
}

/// Sets the process's one alarm, and so replaces any real one from before the bubble.
fn set_alarm(handle: &mut Handle, new: Setting) -> Result<Setting, Stop> {
    let id = handle.alarms().interval_timer();
    let old = set(handle, id, new, Mode::Relative)?;
    let real = timers::is_any_on_real_time().then(|| timers::swap_alarm(Setting::default()));
    Ok(real.filter(Setting::is_armed).unwrap_or(old))
}

/// Gives the seconds that were left, rounded as the kernel does.
fn alarm(handle: &mut Handle, seconds: u32) -> Reply {
    before_set(handle, true);
    let value = Stamp { seconds: seconds.into(), nanos: 0 };
    let left = set_alarm(handle, Setting { value, ..Setting::default() })?.value;
    let rounds_up = left.nanos >= SECOND as i64 / 2 || (left.seconds == 0 && left.nanos != 0);
    Ok(left.seconds as usize + usize::from(rounds_up))
}

/// The two interval timers that count CPU time stay real.
fn set_interval_timer(
    handle: &mut Handle,
    which: i32,
    new: In<ShortSetting>,
    old: Out<ShortSetting>,
) -> Reply {
    if which != ITIMER_REAL {
        return Err(Forward);
    }
    before_set(handle, !old.is_null());
    old.put(set_alarm(handle, Setting::from_short(new.get().unwrap_or_default()))?.to_short());
    Ok(0)
}

fn get_interval_timer(handle: &mut Handle, which: i32, result: Out<ShortSetting>) -> Reply {
    if which != ITIMER_REAL || result.is_null() {
        return Err(Forward);
    }
    handle.turn(Turn::Read);
    let id = handle.alarms().interval_timer();
    let own = handle.alarms().setting(id);
    if !own.is_armed() && timers::is_any_on_real_time() {
        return Err(Forward);
    }
    result.put(own.to_short());
    Ok(0)
}

/// Null, or a pointer to a `sigevent`.
enum Event {
    Default,
    Signal { signal: i32, value: usize, thread_id: Option<i32> },
    Other(Notification),
    Invalid,
}

impl Arg for Event {
    unsafe fn decode(word: usize) -> Self {
        /// The start of a `sigevent`. Its union is a thread id, or a function and its attributes.
        #[derive(Clone, Copy)]
        #[repr(C)]
        struct Raw(usize, i32, i32, [usize; 2]);
        // SAFETY: the caller's promise, by which the function takes the value.
        unsafe {
            let Some(Raw(value, signal, kind, [target, attributes])) = In::decode(word).get()
            else {
                return Self::Default;
            };
            match kind {
                libc::SIGEV_NONE => Self::Other(Notification::None),
                libc::SIGEV_THREAD if target != 0 => Self::Other(Notification::Thread(Callback {
                    start: Start::new(std::mem::transmute::<usize, Routine>(target), value),
                    stack_size: attributes::stack_size(attributes as *const _),
                })),
                libc::SIGEV_SIGNAL | libc::SIGEV_THREAD_ID
                    if (1..=LAST_SIGNAL).contains(&signal) =>
                {
                    let thread_id = (kind == libc::SIGEV_THREAD_ID).then_some(target as i32);
                    Self::Signal { signal, value, thread_id }
                }
                _ => Self::Invalid,
            }
        }
    }
}

fn create(handle: &mut Handle, clock: clockid_t, event: Event, result: Out<i32>) -> Reply {
    let base = match scale_of(clock) {
        Some(scale) => Base::Virtual(scale),
        None => Base::Cpu(cpu_clock_of(handle, clock)?),
    };
    let timer = FIRST_TIMER + handle.alarms().next_id() as i32;
    let notification = match event {
        Event::Default => {
            Notification::Signal { signal: libc::SIGALRM, value: timer as usize, target: None }
        }
        Event::Signal { signal, value, thread_id } => {
            // A thread that is not the bubble's can only be sent a real signal.
            let find = |thread_id| handle.threads().find_by_thread_id(thread_id).ok_or(Forward);
            Notification::Signal { signal, value, target: thread_id.map(find).transpose()? }
        }
        Event::Other(notification) => notification,
        Event::Invalid => return Err(Failed(EINVAL)),
    };
    let id = handle.alarms().add(Bell::Timer(notification), base);
    if matches!(notification, Notification::Thread(_)) && start_notifier(handle).is_err() {
        handle.alarms().remove(id);
        return Err(Failed(libc::EAGAIN));
    }
    result.put(timer);
    Ok(0)
}

/// Whether a timer id, the kernel's or glibc's, is one that a bubble gave out.
pub fn is_virtual_timer(timer: usize) -> bool {
    (FIRST_TIMER as usize..=i32::MAX as usize).contains(&timer)
}

fn posix_timer(handle: &mut Handle, timer: i32) -> Result<AlarmId, Stop> {
    if timer < FIRST_TIMER {
        return Err(Forward);
    }
    let id = (timer - FIRST_TIMER) as AlarmId;
    if handle.alarms().is_posix_timer(id) { Ok(id) } else { Err(Failed(EINVAL)) }
}

fn set_timer(
    handle: &mut Handle,
    timer: i32,
    flags: i32,
    new: In<Setting>,
    old: Out<Setting>,
) -> Reply {
    before_set(handle, !old.is_null());
    let id = posix_timer(handle, timer)?;
    if handle.alarms().base(id) == Base::Ended {
        return Err(Failed(libc::ESRCH));
    }
    let mode = if flags & libc::TIMER_ABSTIME == 0 { Mode::Relative } else { Mode::Absolute };
    old.put(set(handle, id, new.get().ok_or(Failed(EINVAL))?, mode)?);
    Ok(0)
}

fn get_timer(handle: &mut Handle, timer: i32, result: Out<Setting>) -> Reply {
    handle.turn(Turn::Read);
    let id = posix_timer(handle, timer)?;
    get(handle, id, result)
}

fn overruns(handle: &mut Handle, timer: i32) -> Reply {
    handle.turn(Turn::Read);
    let id = posix_timer(handle, timer)?;
    Ok(handle.alarms().overruns(id).min(i32::MAX as u64) as usize)
}

fn delete(handle: &mut Handle, timer: i32) -> Reply {
    let id = posix_timer(handle, timer)?;
    handle.alarms().remove(id);
    Ok(0)
}
