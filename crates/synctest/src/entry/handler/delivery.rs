//! One of the program's own signals.

use crate::engine::world::DELIVERY;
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
    let Some(engine) = enter() else {
        carrier.caught.push(details);
        return carrier.call_attention();
    };
    let (signals, id) = (&mut engine.world.signals, engine.model.current);
    let mask = signals.threads[id].mask;
    if details.si_errno != DELIVERY || mask & bit(signal) != 0 {
        signals.route(&mut engine.model, *details);
        match signals.take_if_receiver(id, signal) {
            Some(own) => *details = own,
            None => return leave(engine),
        }
    }
    details.si_errno = 0;
    signals.threads[id].handlers += 1;
    engine.probe.real_calls += 1;
    leave(engine);
    act();
    with_engine(|engine| {
        engine.world.signals.threads[id].handlers -= 1;
        engine.world.signals.set_mask(&engine.model, mask);
    });
}
