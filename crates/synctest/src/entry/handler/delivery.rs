//! One of the program's own signals.

use crate::engine::signals::DELIVERY;
use crate::engine::{Carrier, enter, leave, with_engine};
use crate::sys::actions::{self, bit};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, siginfo_t, ucontext_t};

/// Runs the program's handler if the signal is for the thread that is running, and otherwise
/// leaves it for the thread that it is for.
///
/// # Safety
/// The arguments are those that the kernel gave to a handler that is still running.
pub unsafe fn deliver(signal: i32, info: *mut siginfo_t, context: *mut ucontext_t) {
    // SAFETY: the caller's promise.
    let (details, act) = unsafe { (&mut *info, || actions::act(signal, info, context)) };
    let is_fault = details.si_code > 0
        && matches!(signal, SIGSEGV | SIGBUS | SIGFPE | SIGILL | SIGTRAP | SIGSYS);
    let Some(carrier) = Carrier::current().filter(|_| !is_fault) else { return act() };
    let Some(mut handle) = enter() else {
        carrier.caught.push(details);
        return carrier.call_attention();
    };
    let engine = &mut *handle;
    let (signals, id) = (&mut engine.world.signals, engine.model.current);
    let mask = signals.threads[id].mask;
    if details.si_errno != DELIVERY || mask & bit(signal) != 0 {
        signals.route(&mut engine.model, *details);
        match signals.take_if_receiver(id, signal) {
            Some(own) => *details = own,
            None => return leave(handle),
        }
    }
    details.si_errno = 0;
    signals.threads[id].handlers += 1;
    leave(handle);
    act();
    with_engine(|engine| {
        engine.world.signals.threads[id].handlers -= 1;
        // The handler may have changed what a spin waits for.
        engine.model.stir();
        engine.signals().set_own_mask(mask);
    });
}
