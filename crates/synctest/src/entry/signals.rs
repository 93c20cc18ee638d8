//! The functions of `<signal.h>` whose libc form is more than a system call.

use super::{is_in_bubble, or_real, replace, system_calls, untyped_call, with_errno};
use crate::calls::{FORWARD, in_bubble, signals::send_to_thread};
use crate::sys::actions::{self, Action};
use crate::sys::kernel::error;
use crate::sys::kernel::signal_info;
use crate::sys::{tls, traps};

/// The pthread functions return the error number instead of setting `errno`.
fn as_errno(result: isize) -> isize {
    if result == FORWARD { FORWARD } else { -result }
}

/// A trap on the counter would kill a thread that has blocked its signal.
fn before_real_mask() {
    if tls::slots().traps_counter.get() && !is_in_bubble() {
        traps::release_counter();
    }
}

unsafe fn send(handle: usize, signal: usize, code: i32, value: usize) -> isize {
    in_bubble(false, |engine| {
        // SAFETY: the program has made this call, and answers for its arguments.
        unsafe { engine.threads().find(handle as _) }
            .map_or(FORWARD, |id| send_to_thread(engine, id, signal as i32, code, value))
    })
}

/// To ignore a signal is also to discard it where it is pending.
fn exchange(signal: usize, new: Option<Action>) -> Option<Action> {
    let old = actions::exchange(signal as i32, new)?;
    if new.is_some_and(|new| new.handler == libc::SIG_IGN) {
        crate::engine::with_engine(|engine| engine.world.signals.discard(signal as i32));
    }
    Some(old)
}

/// `signal`, with the flags of one of its dialects.
fn set_handler(signal: usize, handler: usize, flags: i32) -> isize {
    if !actions::is_installed() || handler == libc::SIG_ERR {
        return FORWARD;
    }
    exchange(signal, Some(Action { handler, flags, mask: 0 }))
        .map_or(-1, |old| old.handler as isize)
}

replace! {
    fn sigaction(signal, new, old) {
        if !actions::is_installed() {
            return real!();
        }
        let Some(action) = exchange(signal, (new as *const libc::sigaction).as_ref().map(Action::from_c)) else { return -1 };
        if let Some(old) = (old as *mut libc::sigaction).as_mut() {
            *old = action.to_c();
        }
        0
    }
    fn signal(signal, handler) { or_real!(set_handler(signal, handler, libc::SA_RESTART), real!()) }
    fn __sysv_signal(signal, handler) { or_real!(set_handler(signal, handler, libc::SA_RESETHAND | libc::SA_NODEFER), real!()) }
    fn siginterrupt(signal, interrupts) {
        let Some(mut action) = actions::is_installed().then(|| actions::exchange(signal as i32, None)).flatten() else { return real!() };
        action.flags = if interrupts as i32 == 0 { action.flags | libc::SA_RESTART } else { action.flags & !libc::SA_RESTART };
        actions::exchange(signal as i32, Some(action)).map_or(-1, |_| 0)
    }
    fn sigprocmask(how, new, old) {
        before_real_mask();
        or_real!(with_errno(untyped_call!(SYS_rt_sigprocmask(how, new, old, 8))), real!())
    }
    fn pthread_sigmask(how, new, old) {
        before_real_mask();
        or_real!(as_errno(untyped_call!(SYS_rt_sigprocmask(how, new, old, 8))), real!())
    }
    fn raise(signal) { or_real!(with_errno(send(libc::pthread_self() as usize, signal, libc::SI_TKILL, 0)), real!()) }
    fn pthread_kill(handle, signal) { or_real!(as_errno(send(handle, signal, libc::SI_TKILL, 0)), real!()) }
    fn pthread_sigqueue(handle, signal, value) { or_real!(as_errno(send(handle, signal, libc::SI_QUEUE, value)), real!()) }
    fn sigqueue(process, signal, value) {
        let info = crate::engine::with_engine(|_| signal_info(signal as i32, libc::SI_QUEUE, value));
        or_real!(info.map_or(FORWARD, |info| with_errno(untyped_call!(SYS_rt_sigqueueinfo(process, signal, &raw const info)))), real!())
    }
    fn sigtimedwait(set, details, timeout) {
        let result = untyped_call!(cancellable SYS_rt_sigtimedwait(set, details, timeout));
        // glibc reports `raise` as `kill`.
        if let Some(details) = (details as *mut libc::siginfo_t).as_mut().filter(|details| result > 0 && details.si_code == libc::SI_TKILL) {
            details.si_code = libc::SI_USER;
        }
        or_real!(with_errno(result), real!())
    }
    fn sigwaitinfo(set, details) { sigtimedwait(set, details, 0) }
    fn sigwait(set, signal) {
        loop {
            match untyped_call!(cancellable SYS_rt_sigtimedwait(set)) {
                FORWARD => return real!(),
                taken @ 0.. => {
                    *(signal as *mut i32) = taken as i32;
                    return 0;
                }
                failure if failure != error(libc::EINTR) => return -failure,
                _ => {}
            }
        }
    }
}

system_calls! {
    kill(a, b) => SYS_kill(a, b);
    tgkill(a, b, c) => SYS_tgkill(a, b, c);
    pause() => cancellable SYS_pause();
    sigsuspend(a) => cancellable SYS_rt_sigsuspend(a);
    sigpending(a) => SYS_rt_sigpending(a);
    sigaltstack(a, b) => SYS_sigaltstack(a, b);
    signalfd(a, b, c) => SYS_signalfd4(a, b, 8, c);
}
