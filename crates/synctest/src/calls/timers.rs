//! Timers that outlast a call: timerfd_create(2), setitimer(2) and timer_create(2).

use super::clocks::{from_timeval, scale_of, to_timeval};
use super::waiting::is_valid;
use super::{FORWARD, RESTART, give, given, in_bubble};
use crate::engine::alarms::{Alarm, Bell};
use crate::engine::io::Kind;
use crate::engine::life::spawn;
use crate::engine::{Handle, threads::Routine};
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key, NEVER, SECOND, Scale, Stamp};
use crate::sys::arch::{Args, syscall};
use crate::sys::kernel::{self, error};
use libc::{EFAULT, EINVAL, TIMER_ABSTIME};

/// An `itimerspec`: the interval, then the time to the next expiry.
type Setting = [Stamp; 2];

/// Added to an alarm's number to make a timer id that the kernel never gives out.
const FIRST_TIMER: i32 = 0x7000_0000;
const INTERVAL_TIMER: Bell =
    Bell::Signal { signal: libc::SIGALRM, code: libc::SI_KERNEL, value: 0, target: None };

fn setting_of(engine: &mut Handle, id: u32) -> Setting {
    let mut alarm = engine.world.alarms[id];
    alarm.catch_up(engine.deadline_in(0).at);
    let left = if alarm.deadline.at == NEVER {
        Stamp::default()
    } else {
        engine.model.time.left(alarm.deadline)
    };
    [Stamp::from_nanos(alarm.interval), left]
}

/// Gives the old setting, or `None` if the new one is invalid.
fn set(engine: &mut Handle, id: u32, flags: usize, [interval, value]: Setting) -> Option<Setting> {
    let old = (is_valid(interval) && is_valid(value)).then(|| setting_of(engine, id))?;
    let deadline = match value {
        Stamp { seconds: 0, nanos: 0 } => Deadline::NONE,
        _ if flags as i32 & TIMER_ABSTIME != 0 => {
            engine.model.time.until(engine.world.alarms[id].scale, value)
        }
        _ => engine.deadline_in(value.span()),
    };
    engine.world.descriptors.touch();
    engine.alarms().set(id, deadline, interval.span());
    Some(old)
}

unsafe fn set_from(engine: &mut Handle, id: u32, &[_, flags, new, old, ..]: &Args) -> isize {
    // SAFETY: both are null or an `itimerspec`.
    unsafe {
        let Some(new) = given(new) else { return error(EFAULT) };
        set(engine, id, flags, new).map_or(error(EINVAL), |setting| {
            give(old, setting);
            0
        })
    }
}

pub unsafe fn create_descriptor(engine: &mut Handle, args: &Args) -> isize {
    // SAFETY: takes no pointers.
    let fd = unsafe { syscall(libc::SYS_timerfd_create, args) };
    if let (0.., Some(scale)) = (fd, scale_of(args[0] as i32)) {
        let alarm = engine.world.alarms.insert(Alarm::new(Bell::Silent, scale));
        engine.world.alarms[alarm].bell =
            Bell::Descriptor(engine.world.descriptors.add(fd as i32, Kind::Timer(alarm)));
    }
    fd
}

fn alarm_of(engine: &mut Handle, fd: usize) -> Option<u32> {
    let id = engine.endpoint(fd as i32)?;
    if let Kind::Timer(alarm) = engine.world.descriptors.endpoints[id].kind {
        Some(alarm)
    } else {
        None
    }
}

pub unsafe fn set_descriptor(engine: &mut Handle, args: &Args) -> isize {
    const BOTH: i32 = libc::TFD_TIMER_ABSTIME | libc::TFD_TIMER_CANCEL_ON_SET;
    let flags = args[1] as i32;
    let Some(id) = alarm_of(engine, args[0]).filter(|_| flags & !BOTH == 0) else { return FORWARD };
    let alarm = &mut engine.world.alarms[id];
    alarm.cancels_on_step = flags == BOTH && alarm.scale == Scale::Calendar;
    // SAFETY: the caller's promise.
    unsafe { set_from(engine, id, args) }
}

pub unsafe fn get_descriptor(engine: &mut Handle, &[fd, setting, ..]: &Args) -> isize {
    let Some(id) = alarm_of(engine, fd).filter(|_| setting != 0) else { return FORWARD };
    // SAFETY: the argument is an `itimerspec`.
    unsafe { give(setting, setting_of(engine, id)) };
    0
}

/// Finishes a read of a timerfd, by putting the virtual count in place of the kernel's.
pub unsafe fn report_expiries(engine: &mut Handle, id: u32, buffer: libc::iovec) -> isize {
    let engine = &mut **engine;
    let alarm = &mut engine.world.alarms[id];
    alarm.catch_up(engine.model.now());
    let count = std::mem::take(&mut alarm.expiries).to_ne_bytes();
    engine.model.set_alarm(id, alarm.deadline);
    if std::mem::take(&mut alarm.is_cancelled) {
        return error(libc::ECANCELED);
    }
    // SAFETY: the buffer is as long as stated.
    unsafe { buffer.iov_base.copy_from(count.as_ptr().cast(), buffer.iov_len.min(8)) };
    8
}

fn the_interval_timer(engine: &mut Handle) -> u32 {
    let existing = engine
        .world
        .alarms
        .iter()
        .find(|(_, alarm)| alarm.bell == INTERVAL_TIMER)
        .map(|(id, _)| id);
    existing
        .unwrap_or_else(|| engine.world.alarms.insert(Alarm::new(INTERVAL_TIMER, Scale::Monotonic)))
}

/// Gives the seconds that were left, rounded as the kernel does.
pub fn alarm(engine: &mut Handle, seconds: u32) -> isize {
    let id = the_interval_timer(engine);
    let [_, left] =
        set(engine, id, 0, [Stamp::default(), Stamp { seconds: seconds.into(), nanos: 0 }])
            .unwrap_or_default();
    left.seconds as isize
        + isize::from(left.nanos >= SECOND as i64 / 2 || (left.seconds == 0 && left.nanos != 0))
}

/// `setitimer` and `getitimer`. The timers that count CPU time stay real.
pub unsafe fn interval_timer(
    engine: &mut Handle,
    number: i64,
    &[which, first, second, ..]: &Args,
) -> isize {
    if which as i32 != libc::ITIMER_REAL {
        return FORWARD;
    }
    let id = the_interval_timer(engine);
    // SAFETY: both are null or an `itimerval`.
    unsafe {
        let (old, result) = match number {
            libc::SYS_getitimer => (Some(setting_of(engine, id)), first),
            _ => (
                set(
                    engine,
                    id,
                    0,
                    given::<[[i64; 2]; 2]>(first).unwrap_or_default().map(from_timeval),
                ),
                second,
            ),
        };
        old.map_or(error(EINVAL), |old| {
            // Rounded up, so that an armed timer never reads as disarmed or is set back early.
            let round_up = |left: Stamp| Stamp::from_nanos(left.span().saturating_add(999));
            give(result, old.map(round_up).map(to_timeval));
            0
        })
    }
}

/// The start of a `sigevent`. The last word is a thread id or a function.
#[derive(Clone, Copy)]
#[repr(C)]
struct Notification {
    value: usize,
    signal: i32,
    kind: i32,
    target: usize,
}

pub fn is_virtual_timer(timer: usize) -> bool {
    (FIRST_TIMER as usize..=i32::MAX as usize).contains(&timer)
}

pub unsafe fn create(engine: &mut Handle, &[clock, notification, result, ..]: &Args) -> isize {
    let Some(scale) = scale_of(clock as i32) else { return FORWARD };
    let id = engine.world.alarms.insert(Alarm::new(Bell::Silent, scale));
    let timer = FIRST_TIMER + id as i32;
    let default = Notification {
        value: timer as usize,
        signal: libc::SIGALRM,
        kind: libc::SIGEV_SIGNAL,
        target: 0,
    };
    // SAFETY: the argument is null or a `sigevent`.
    let Notification { value, signal, kind, target } =
        unsafe { given(notification) }.unwrap_or(default);
    let signal_for = |target| {
        (1..=crate::sys::actions::LAST_SIGNAL).contains(&signal).then_some(Bell::Signal {
            signal,
            code: libc::SI_TIMER,
            value,
            target,
        })
    };
    let bell =
        match kind {
            libc::SIGEV_NONE => Some(Bell::Silent),
            libc::SIGEV_SIGNAL => signal_for(None),
            libc::SIGEV_THREAD_ID => engine
                .threads()
                .find_by_thread_id(target as i32)
                .and_then(|thread| signal_for(Some(thread))),
            libc::SIGEV_THREAD => start_detached(engine, notify, id as usize)
                .then_some(Bell::Thread { routine: target, value, is_deleted: false }),
            _ => None,
        };
    let Some(bell) = bell else {
        engine.world.alarms.remove(id);
        return error(EINVAL);
    };
    engine.world.alarms[id].bell = bell;
    // SAFETY: the argument is room for the kernel's timer id.
    unsafe { give(result, timer) };
    0
}

fn start_detached(engine: &mut Handle, routine: Routine, argument: usize) -> bool {
    // SAFETY: null attributes are the defaults, and each caller pairs the routine with its argument.
    unsafe { spawn(engine, std::ptr::null(), routine, argument) }
        .map(|id| engine.threads[id].is_detached = true)
        .is_ok()
}

/// The thread behind `SIGEV_THREAD`, which starts another for each expiry, as glibc's does.
unsafe extern "C-unwind" fn notify(id: usize) -> usize {
    let id = id as u32;
    in_bubble(false, |engine| {
        let alarm = &mut engine.world.alarms[id];
        match alarm.bell {
            Bell::Thread { is_deleted: false, .. } if alarm.expiries == 0 => {
                engine.block(&Block::new(Wait::Signal, Key::alarm(id), Deadline::NONE));
            }
            Bell::Thread { is_deleted: false, routine, value } => {
                alarm.expiries = 0;
                // SAFETY: the program gave this function for this value.
                start_detached(
                    engine,
                    unsafe { std::mem::transmute::<usize, Routine>(routine) },
                    value,
                );
            }
            _ => {
                engine.alarms().remove(id);
                return 0;
            }
        }
        RESTART
    });
    0
}

/// `timer_settime`, `timer_gettime`, `timer_getoverrun` and `timer_delete`.
pub unsafe fn operate(engine: &mut Handle, number: i64, args: &Args) -> isize {
    if !is_virtual_timer(args[0] as u32 as usize) {
        return FORWARD;
    }
    let id = (args[0] as i32 - FIRST_TIMER) as u32;
    let is_timer = |alarm: &&Alarm| {
        !matches!(
            alarm.bell,
            Bell::Descriptor(_) | INTERVAL_TIMER | Bell::Thread { is_deleted: true, .. }
        )
    };
    let Some(&alarm) = engine.world.alarms.get(id).filter(is_timer) else { return error(EINVAL) };
    match (number, alarm.bell) {
        // SAFETY: the caller's promise.
        (libc::SYS_timer_settime, _) => return unsafe { set_from(engine, id, args) },
        (libc::SYS_timer_gettime, _) if !kernel::is_readable(args[1]) => return error(EFAULT),
        // SAFETY: the argument is an `itimerspec`.
        (libc::SYS_timer_gettime, _) => unsafe { give(args[1], setting_of(engine, id)) },
        (libc::SYS_timer_getoverrun, _) => return alarm.overruns as isize,
        (_, Bell::Thread { routine, value, .. }) => {
            engine.world.alarms[id].bell = Bell::Thread { routine, value, is_deleted: true };
            let waker = Waker::Thread(engine.model.number());
            engine.model.wake(Key::alarm(id), !0, 1, waker);
        }
        _ => engine.alarms().remove(id),
    }
    0
}

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
#[allow(non_upper_case_globals, unused_variables)]
pub unsafe fn dispatch(
    engine: &mut Handle,
    number: i64,
    args: &Args,
) -> Option<crate::calls::Reply> {
    use crate::calls::number::{
        SYS_alarm, SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_delete,
        SYS_timer_getoverrun, SYS_timer_gettime, SYS_timer_settime, SYS_timerfd_create,
        SYS_timerfd_gettime, SYS_timerfd_settime,
    };
    let [a, b, c, ..] = *args;
    // SAFETY: the caller's promise.
    let result = unsafe {
        match number {
            SYS_timerfd_create => create_descriptor(engine, args),
            SYS_timerfd_settime => set_descriptor(engine, args),
            SYS_timerfd_gettime => get_descriptor(engine, args),
            SYS_alarm => alarm(engine, a as u32),
            SYS_setitimer | SYS_getitimer => interval_timer(engine, number, args),
            SYS_timer_create => create(engine, args),
            SYS_timer_settime | SYS_timer_gettime | SYS_timer_getoverrun | SYS_timer_delete => {
                operate(engine, number, args)
            }

            _ => return None,
        }
    };
    Some(crate::calls::typed(result))
}
