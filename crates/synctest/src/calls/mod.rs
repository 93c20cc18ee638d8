//! What each call means in a bubble, once, whichever way it came in.
//!
//! A call's words are [decoded](args) into types where it is dispatched. Its handler takes those and
//! a [`Handle`], and gives a [`Reply`]. `docs/calls.md` lists them all.

pub mod args;
pub mod clocks;
mod cpu_time;
mod dispatch;
mod entropy;
pub mod futex;
pub mod io;
mod machine;
pub mod number;
pub mod processes;
pub mod pthread;
mod reply;
mod semaphore_sets;
pub mod signals;
mod switches;
mod thread_state;
pub mod timers;
mod waiting;

pub use dispatch::dispatch;
pub use reply::{Reply, Stop};

use crate::engine::threads::CANCELLED;
use crate::engine::{Handle, enter, exit_thread, leave};
use crate::sys::arch::Args;

/// Runs a handler inside the engine, again for as long as it says to restart. Outside a bubble the
/// reply is to forward the call.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn serve(
    mut is_cancellation_point: bool,
    mut handler: impl FnMut(&mut Handle) -> Reply,
) -> Reply {
    loop {
        let Some(mut handle) = enter() else { return Err(Stop::Forward) };
        if is_cancellation_point && handle.threads().take_cancellation_at_point() {
            leave(handle);
            // SAFETY: the program has cancelled the thread, and made a call that acts on that.
            unsafe { exit_thread(CANCELLED) };
        }
        let reply = handler(&mut handle);
        if !matches!(reply, Err(Stop::Restart)) {
            leave(handle);
            return reply;
        }
        is_cancellation_point |= handle.threads().was_cancelled();
        leave(handle);
    }
}

/// Makes a system call as the calling thread's bubble has it.
///
/// # Safety
/// The call is sound with these arguments.
#[inline]
pub unsafe fn call(number: i64, args: &Args, is_cancellation_point: bool) -> Reply {
    // SAFETY: the caller's promise.
    serve(is_cancellation_point, |handle| unsafe {
        match handle.model().is_seeded() {
            true => switches::dispatch(handle, number, args),
            false => dispatch(handle, number, args),
        }
    })
}
