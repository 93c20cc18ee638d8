//! One of the program's own signals.

use super::take_over::undo_interruption;
use crate::engine::{Carrier, enter, leave, leave_at_once, orphans, signals};
use crate::sys::actions::{self, bit};
use crate::sys::arch::Interrupted;
use crate::sys::kernel;
use libc::{siginfo_t, ucontext_t};

/// Runs the program's handler if the signal is for the thread that is running, and otherwise
/// leaves it for the thread that it is for.
///
/// # Safety
/// The arguments are those that the kernel gave to a handler that is still running.
pub unsafe fn deliver(signal: i32, info: *mut siginfo_t, context: *mut ucontext_t) {
    // SAFETY: the caller's promise. Neither reference is used across `act`, which changes both.
    let (details, act) = unsafe { (&mut *info, || actions::act(signal, info, context)) };
    // SAFETY: as above.
    let interrupted = || Interrupted(unsafe { &mut *context });
    let (is_fault, is_routed) = (actions::is_fault(details), signals::is_routed(details));
    let Some(carrier) = Carrier::current() else {
        return if orphans::screen_signal(details) {
            act()
        };
    };
    let Some(mut handle) = enter() else {
        return if is_fault { act() } else { carrier.catch(details) };
    };
    if !is_fault {
        let Some(own) = handle.signals().receive(*details) else {
            leave(handle);
            return undo_interruption(carrier, &mut interrupted());
        };
        *details = own;
    } else if handle.signals().mask() & bit(signal) != 0 {
        actions::end_process_by(signal);
    }
    // The handler finds its own thread's mask in the context, and may change it there.
    let kernel_mask = interrupted().mask();
    interrupted().set_mask(handle.signals().begin_handler(signal));
    leave(handle);
    act();
    let mask = interrupted().mask();
    if let Some(mut handle) = enter() {
        handle.signals().end_handler(mask);
        // The loop that raised this signal raises the next. From here, each would nest in the last.
        if is_routed { leave_at_once(handle) } else { leave(handle) }
    } else {
        // The thread has left the bubble, so its mask is the kernel's again.
        kernel::swap_mask(Some(mask));
    }
    interrupted().set_mask(kernel_mask);
}
