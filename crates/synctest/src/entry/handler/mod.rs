//! The one signal handler: traps, the watchdog's pokes, and the program's own signals.

mod counter;
mod delivery;
mod take_over;

use super::raw::by_number;
use crate::engine::{Carrier, Engine, POKE_CODE, enter, leave, leave_at_once};
use crate::sys::actions::{self, Action, POKE};
use crate::sys::arch::Interrupted;
use crate::sys::breakpoint::TRAP_PERF;
use crate::sys::kernel::{self, error};
use crate::sys::objects::Objects;
use crate::sys::traps;
use counter::counter_read;
use delivery::deliver;
use libc::{SIGSEGV, SIGSYS, SIGTRAP, siginfo_t, ucontext_t};
use take_over::{take_over, undo_interruption};

const SYS_USER_DISPATCH: i32 = 2;

/// # Safety
/// Only the kernel calls it.
pub unsafe extern "C-unwind" fn handle(
    signal: i32,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) {
    Carrier::set_breakpoint_enabled(false);
    // SAFETY: the caller's promise.
    unsafe { sort_out(signal, info, context) };
    Carrier::set_breakpoint_enabled(true);
}

unsafe fn sort_out(signal: i32, info: *mut siginfo_t, context: *mut ucontext_t) {
    // SAFETY: the kernel passes both, and they are this handler's alone.
    let (details, mut interrupted) = unsafe { (&mut *info, Interrupted(&mut *context)) };
    interrupted.restore_stack();
    let (errno, mask) = (kernel::errno(), Carrier::current().map(Carrier::kernel_mask));
    let is_ours = match (signal, details.si_code) {
        (SIGSYS, SYS_USER_DISPATCH) if mask.is_some() => {
            // SAFETY: for this signal, the seventh `int` is the call's number.
            inline_call(unsafe { *info.cast::<i32>().add(6) }, &mut interrupted)
        }
        (SIGSEGV, _) if traps::was_counter_trapped() && interrupted.is_counter_read(details) => {
            counter_read(&mut interrupted)
        }
        (SIGSEGV, POKE_CODE) => sample(&mut interrupted),
        (SIGTRAP, libc::TRAP_TRACE | TRAP_PERF)
            if mask.is_some() || !Action::of(signal).is_handled() =>
        {
            step(&mut interrupted)
        }
        (POKE, code) => {
            // The kernel merges a poke with the program's own signal of that number.
            poke(&mut interrupted);
            code == POKE_CODE
        }
        _ => false,
    };
    kernel::set_errno(errno);
    if !is_ours {
        // SAFETY: these are the kernel's arguments.
        unsafe { deliver(signal, info, context) };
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
    // SAFETY: a signal set starts with the kernel's 64 bits.
    unsafe { *(&raw mut interrupted.0.uc_sigmask).cast() = now };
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

/// Enters the engine from the middle of the program's code. Returns false if the gate is closed.
fn interrupt(
    interrupted: &mut Interrupted<'_>,
    action: fn(&mut Engine, &mut Interrupted<'_>),
) -> bool {
    let Some(engine) = enter() else { return false };
    if Objects::get().is_system_code(interrupted.pc()) {
        action(engine, interrupted);
        leave_at_once(engine);
    } else {
        actions::allow_pokes();
        action(engine, interrupted);
        leave(engine);
    }
    true
}

/// On the alternate stack, where nothing may switch threads. The poke is taken last, so that the
/// watchdog sends no other meanwhile.
fn sample(interrupted: &mut Interrupted<'_>) -> bool {
    let Some(carrier) = Carrier::current().filter(|carrier| carrier.is_poked()) else {
        return true;
    };
    if !undo_interruption(carrier, interrupted)
        && !carrier.is_alternate_stack(interrupted.stack_pointer())
        && let Some(engine) = enter()
    {
        engine.look(interrupted);
        leave_at_once(engine);
    }
    carrier.take_poke();
    true
}

fn step(interrupted: &mut Interrupted<'_>) -> bool {
    if !interrupt(interrupted, Engine::look) {
        // It has stepped into the engine, so it makes calls after all.
        interrupted.set_stepping(false);
    }
    true
}

fn poke(interrupted: &mut Interrupted<'_>) {
    let Some(carrier) = Carrier::current() else { return };
    match carrier.take_poke() {
        Some(None) if undo_interruption(carrier, interrupted) => {}
        Some(Some(blocked)) => take_over(&blocked, interrupted),
        Some(None) if !interrupt(interrupted, Engine::poked) => carrier.miss_poke(),
        Some(None) => {}
        // A sample has found a spin, and sent this one itself.
        None => _ = interrupt(interrupted, Engine::follow_sample),
    }
}
