//! The functions of `<signal.h>` whose libc form is more than a system call.

use super::{call, is_in_bubble, replace, system_calls, to_libc, to_pthread};
use crate::calls::Stop::{self, Failed, Forward};
use crate::calls::signals::{SET_SIZE, send};
use crate::calls::{Reply, serve};
use crate::engine::{orphans, with_engine};
use crate::sys::actions::{self, Action, LAST_SIGNAL, bit};
use crate::sys::kernel::signal_info;
use crate::sys::pthread::Pthread;
use crate::sys::{signals, tls, traps};
use libc::{
    EINTR, EINVAL, SA_NODEFER, SA_RESETHAND, SA_RESTART, SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK,
};

/// The disposition that makes `sigset` block its signal.
const SIG_HOLD: usize = 2;

/// A trap on the counter would kill a thread that has blocked its signal.
pub(super) fn before_real_mask() {
    if tls::slots().traps_counter.get() && !is_in_bubble() {
        traps::release_counter();
    }
}

/// Changes the calling thread's mask, and gives the old one.
pub(super) fn change_mask(how: i32, set: u64) -> Reply {
    let mut old = 0_u64;
    before_real_mask();
    // SAFETY: both are signal sets.
    unsafe { call!(SYS_rt_sigprocmask(how, &raw const set, &raw mut old, SET_SIZE)) }?;
    Ok(old as usize)
}

/// The set of just this signal. libc is left to refuse a number that is none of the program's.
fn only(signal: usize) -> Result<u64, Stop> {
    match signal as i32 {
        signal @ (1..=31 | 34..=LAST_SIGNAL) => Ok(bit(signal)),
        _ => Err(Forward),
    }
}

/// `sighold` and `sigrelse`.
fn change_one(how: i32, signal: usize) -> Reply {
    change_mask(how, only(signal)?).map(|_| 0)
}

fn suspend(mask: u64) -> Reply {
    // SAFETY: the argument is a signal set.
    unsafe { call!(cancellable SYS_rt_sigsuspend(&raw const mask)) }
}

/// X/Open's `sigpause`.
fn suspend_for(signal: usize) -> Reply {
    suspend(change_mask(SIG_BLOCK, 0)? as u64 & !only(signal)?)
}

/// # Safety
/// `pthread` is a thread that is alive or joinable.
unsafe fn to_thread(pthread: usize, signal: usize, code: i32, value: usize) -> Reply {
    serve(false, |handle| {
        // SAFETY: the caller's promise.
        let id = handle.threads().find(unsafe { Pthread::at(pthread) }).ok_or(Forward)?;
        if matches!(signal as i32, 32 | 33) {
            return Err(Failed(EINVAL));
        }
        send(handle, Some(id), signal_info(signal as i32, code, value))
    })
}

/// Sets a signal's action, if there is a new one, and gives the old.
///
/// # Safety
/// The new handler is `SIG_DFL`, `SIG_IGN` or a function that may handle this signal.
unsafe fn exchange(signal: usize, new: Option<Action>) -> Result<Action, Stop> {
    if !actions::is_installed() {
        return Err(Forward);
    }
    // SAFETY: the caller's promise.
    let old = unsafe { actions::exchange(signal as i32, new) }.ok_or(Failed(EINVAL))?;
    if new.is_some_and(|new| new.ignores(signal as i32)) {
        with_engine(|handle| handle.signals().discard(signal as i32));
    }
    Ok(old)
}

/// `signal`, with the flags of one of its dialects.
///
/// # Safety
/// As for [`exchange`].
unsafe fn set_handler(signal: usize, handler: usize, flags: i32) -> Reply {
    if handler == libc::SIG_ERR {
        return Err(Forward);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { exchange(signal, Some(Action { handler, flags, mask: 0 })) }?.handler)
}

/// `sigset`, which sets a handler and unblocks its signal, or only blocks it.
///
/// # Safety
/// As for [`exchange`].
unsafe fn set_or_hold(signal: usize, handler: usize) -> Reply {
    let set = only(signal)?;
    let new = (handler != SIG_HOLD).then_some(Action { handler, flags: 0, mask: 0 });
    // SAFETY: the caller's promise.
    let old = unsafe { exchange(signal, new) }?;
    let how = if new.is_some() { SIG_UNBLOCK } else { SIG_BLOCK };
    let mask = change_mask(how, set).unwrap_or_else(|_| signals::change_mask(how, set) as usize);
    Ok(if mask as u64 & set != 0 { SIG_HOLD } else { old.handler })
}

replace! {
    fn sigaction(signal, new, old) {
        let action = (new as *const libc::sigaction).as_ref().map(Action::from_c);
        let reply = exchange(signal, action).map(|action| {
            if let Some(old) = (old as *mut libc::sigaction).as_mut() {
                *old = action.to_c();
            }
            0
        });
        to_libc!(reply, real!())
    }
    fn __sigaction(signal, new, old) { sigaction(signal, new, old) }
    fn signal(signal, handler) { to_libc!(set_handler(signal, handler, SA_RESTART), real!()) }
    fn bsd_signal(number, handler) { signal(number, handler) }
    fn ssignal(number, handler) { signal(number, handler) }
    fn __sysv_signal(signal, handler) { to_libc!(set_handler(signal, handler, SA_RESETHAND | SA_NODEFER), real!()) }
    fn sysv_signal(signal, handler) { __sysv_signal(signal, handler) }
    fn sigset(signal, handler) { to_libc!(set_or_hold(signal, handler), real!()) }
    fn sigignore(signal) { to_libc!(set_handler(signal, libc::SIG_IGN, 0).map(|_| 0), real!()) }
    fn siginterrupt(signal, interrupts) {
        let reply = exchange(signal, None).and_then(|old| {
            let restart = if interrupts as i32 == 0 { SA_RESTART } else { 0 };
            let new = Action { flags: old.flags & !SA_RESTART | restart, ..old };
            actions::exchange(signal as i32, Some(new)).map(|_| 0).ok_or(Failed(EINVAL))
        });
        to_libc!(reply, real!())
    }

    fn sigprocmask(how, new, old) {
        before_real_mask();
        to_libc!(call!(SYS_rt_sigprocmask(how, new, old, SET_SIZE)), real!())
    }
    fn pthread_sigmask(how, new, old) {
        before_real_mask();
        to_pthread!(call!(SYS_rt_sigprocmask(how, new, old, SET_SIZE)), real!())
    }
    fn sighold(signal) { to_libc!(change_one(SIG_BLOCK, signal), real!()) }
    fn sigrelse(signal) { to_libc!(change_one(SIG_UNBLOCK, signal), real!()) }
    fn sigblock(mask) { to_libc!(change_mask(SIG_BLOCK, (mask as u32).into()), real!()) }
    fn sigsetmask(mask) { to_libc!(change_mask(SIG_SETMASK, (mask as u32).into()), real!()) }
    fn siggetmask() { sigblock(0) }

    fn raise(signal) { to_libc!(to_thread(libc::pthread_self() as usize, signal, libc::SI_TKILL, 0), real!()) }
    fn gsignal(signal) { raise(signal) }
    fn pthread_kill(pthread, signal) { to_pthread!(to_thread(pthread, signal, libc::SI_TKILL, 0), real!()) }
    fn pthread_sigqueue(pthread, signal, value) { to_pthread!(to_thread(pthread, signal, libc::SI_QUEUE, value), real!()) }
    fn kill(process, signal) {
        // A bubble may have left orphans behind, which nothing else would reap.
        if !is_in_bubble() {
            orphans::reap_exited();
        }
        to_libc!(call!(SYS_kill(process, signal)), real!())
    }
    fn killpg(group, signal) {
        if (group as i32) < 0 { real!() } else { kill(-(group as i32) as usize, signal) }
    }
    fn sigqueue(process, signal, value) {
        let info = with_engine(|_| signal_info(signal as i32, libc::SI_QUEUE, value));
        let reply = info.ok_or(Forward).and_then(|info| call!(SYS_rt_sigqueueinfo(process, signal, &raw const info)));
        to_libc!(reply, real!())
    }

    /// BSD's form, which takes a mask.
    fn sigpause(mask) { to_libc!(suspend((mask as u32).into()), real!()) }
    fn __xpg_sigpause(signal) { to_libc!(suspend_for(signal), real!()) }
    fn __sigpause(signal_or_mask, is_signal) {
        if is_signal as i32 == 0 { sigpause(signal_or_mask) } else { __xpg_sigpause(signal_or_mask) }
    }
    fn sigtimedwait(set, details, timeout) {
        let reply = call!(cancellable SYS_rt_sigtimedwait(set, details, timeout));
        // glibc reports `raise` as `kill`.
        if let (Ok(_), Some(details)) = (reply, (details as *mut libc::siginfo_t).as_mut())
            && details.si_code == libc::SI_TKILL
        {
            details.si_code = libc::SI_USER;
        }
        to_libc!(reply, real!())
    }
    fn sigwaitinfo(set, details) { sigtimedwait(set, details, 0) }
    fn sigwait(set, signal) {
        let reply = loop {
            match call!(cancellable SYS_rt_sigtimedwait(set)) {
                Err(Failed(EINTR)) => {}
                reply => break reply,
            }
        };
        if let Ok(taken) = reply {
            *(signal as *mut i32) = taken as i32;
        }
        to_pthread!(reply.map(|_| 0), real!())
    }
}

system_calls! {
    tgkill(a, b, c) => SYS_tgkill(a, b, c);
    pidfd_send_signal(a, b, c, d) => SYS_pidfd_send_signal(a, b, c, d);
    pause() => cancellable SYS_pause();
    sigsuspend | __sigsuspend(a) => cancellable SYS_rt_sigsuspend(a);
    sigpending(a) => SYS_rt_sigpending(a);
    sigaltstack(a, b) => SYS_sigaltstack(a, b);
    signalfd(a, b, c) => SYS_signalfd4(a, b, SET_SIZE, c);
}
