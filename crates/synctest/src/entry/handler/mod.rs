//! The one signal handler: traps, the watchdog's pokes, and the program's own signals.

mod counter;
mod delivery;
mod repeating;
mod take_over;

use super::raw::by_number;
use crate::engine::carrier::Poke;
use crate::engine::{
    Carrier, Handle, after_starting, before_starting, enter, leave, leave_at_once, running,
};
use crate::sys::actions::{self, Action, POKE};
use crate::sys::arch::Interrupted;
use crate::sys::kernel::{self, error};
use crate::sys::objects::Objects;
use crate::sys::{tls, traps};
use counter::counter_read;
use delivery::deliver;
use libc::{SIGSEGV, SIGSYS, SIGTRAP, siginfo_t, ucontext_t};
use take_over::take_over;

const SYS_USER_DISPATCH: i32 = 2;

/// # Safety
/// Only the kernel calls it.
pub unsafe extern "C-unwind" fn handle(
    signal: i32,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) {
    // SAFETY: the kernel passes both, and they are this handler's alone.
    let (details, mut interrupted) = unsafe { (&mut *info, Interrupted(&mut *context)) };
    let (errno, mask) = (kernel::errno(), Carrier::current().map(Carrier::kernel_mask));
    // Other threads may run from here, so the kernel thread must be fit for them.
    let is_starting = mask.is_some() && tls::slots().starts_others.get();
    if is_starting {
        if_enterable(after_starting);
    }
    let is_ours = match (signal, details.si_code) {
        (SIGSYS, SYS_USER_DISPATCH) if mask.is_some() => {
            // SAFETY: for this signal, the seventh `int` is the call's number.
            inline_call(unsafe { *info.cast::<i32>().add(6) }, &mut interrupted)
        }
        (SIGSEGV, _) if traps::was_counter_trapped() && interrupted.is_counter_read(details) => {
            counter_read(&mut interrupted)
        }
        (SIGTRAP, libc::TRAP_TRACE) if mask.is_some() || !Action::of(signal).is_handled() => {
            step(&mut interrupted)
        }
        (POKE, code) => {
            poke(code, &mut interrupted);
            true
        }
        _ => false,
    };
    kernel::set_errno(errno);
    if !is_ours {
        // SAFETY: these are the kernel's arguments.
        unsafe { deliver(signal, info, context) };
    }
    if is_starting {
        if_enterable(before_starting);
    }
    // The return from a handler puts back the mask and the alternate stack of its start.
    let now = match (mask, Carrier::current()) {
        (Some(before), Some(carrier)) if carrier.kernel_mask() != before => carrier.kernel_mask(),
        (Some(_), None) => {
            // SAFETY: nothing is set.
            interrupted.0.uc_stack = unsafe { kernel::swap_alternate_stack(None) };
            kernel::swap_mask(None)
        }
        _ => return,
    };
    interrupted.set_mask(now);
}

/// Runs `action` inside the engine, unless that is what the signal has interrupted.
fn if_enterable(action: fn(&mut Handle)) {
    if let Some(mut handle) = enter() {
        action(&mut handle);
        leave_at_once(handle);
    }
}

/// Runs `action` with the gate closed, so that its own system calls do not trap.
fn behind_gate<T>(action: impl FnOnce() -> T) -> T {
    let handle = enter();
    let result = action();
    handle.into_iter().for_each(leave_at_once);
    result
}

/// Serves a thread of a bubble that took a detour where it would otherwise have met a trap.
#[cfg(target_arch = "aarch64")]
pub extern "C-unwind" fn detour(mut interrupted: Interrupted<'_>) {
    let errno = kernel::errno();
    match interrupted.is_at_syscall() {
        true => inline_call(interrupted.call_number(), &mut interrupted),
        false => counter_read(&mut interrupted),
    };
    kernel::set_errno(errno);
}

fn inline_call(number: i32, interrupted: &mut Interrupted<'_>) -> bool {
    // SAFETY: the program has made this call, and answers for its arguments.
    *interrupted.result() = match unsafe { by_number(number.into(), &interrupted.args()) } {
        -1 => error(kernel::errno()),
        result => result,
    } as i64;
    true
}

/// Goes back to code that was interrupted. Inside libc it must not be sent anywhere else.
fn resume(handle: Handle, interrupted: &Interrupted<'_>) {
    if !Carrier::current().is_some_and(Carrier::needs_attention)
        || Objects::get().is_system_code(interrupted.pc())
    {
        return leave_at_once(handle);
    }
    actions::allow_pokes(true);
    leave(handle);
}

fn step(interrupted: &mut Interrupted<'_>) -> bool {
    let Some(carrier) = Carrier::current() else {
        interrupted.set_stepping(false);
        return true;
    };
    let mut handle = enter();
    running::stepped(carrier, handle.as_mut(), interrupted);
    handle.into_iter().for_each(|handle| resume(handle, interrupted));
    true
}

fn poke(code: i32, interrupted: &mut Interrupted<'_>) {
    let Some(carrier) = Carrier::current() else { return };
    match carrier.take_poke(code) {
        None => {}
        Some(Poke::Blocked(blocked)) => take_over(carrier, &blocked, interrupted),
        // A probe ends by itself before long.
        Some(Poke::Running) if interrupted.is_stepping() => {}
        Some(Poke::Running) => match enter() {
            Some(mut handle) => {
                carrier.end_probe();
                running::poked(&mut handle, interrupted);
                resume(handle, interrupted);
            }
            None => carrier.miss_poke(),
        },
    }
}
