//! What each call means in a bubble, once, whichever way it came in.
//!
//! A handler takes the arguments of the system call and gives its result, `-errno` on failure. It
//! is unsafe as that call is: it reads and writes through the program's pointers. `docs/calls.md`
//! lists them all.

mod clocks;
mod descriptors;
mod dispatch;
mod entropy;
mod epoll;
mod fifos;
mod file_locks;
mod files;
pub mod futex;
mod message_queues;
pub mod number;
mod pipes;
mod polling;
mod processes;
pub mod pthread;
mod signals;
mod sockets;
mod splice;
mod timers;
mod transfer;
mod waiting;

pub use clocks::sleep;
pub use descriptors::forget as forget_descriptor;
pub use dispatch::dispatch;
pub use fifos::open as open_fifo;
pub use files::change as change_file;
pub use signals::send_to_thread;
pub use timers::is_virtual_timer;

use crate::engine::{CANCELLED, Engine, enter, exit_thread, leave};
use crate::sys::arch::Args;

/// The call is to be made for real, outside the engine.
pub const FORWARD: isize = isize::MIN;
/// The call is to be made again, once the thread has left the engine.
pub const RESTART: isize = isize::MIN + 1;

/// Runs a handler inside the engine. Outside a bubble the result is [`FORWARD`].
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn in_bubble(
    mut is_cancellation_point: bool,
    mut handler: impl FnMut(&mut Engine) -> isize,
) -> isize {
    loop {
        let Some(engine) = enter() else { return FORWARD };
        if engine.threads.cancellations != 0
            && is_cancellation_point
            && engine.threads.take_cancellation(engine.model.current, true)
        {
            leave(engine);
            exit_thread(CANCELLED);
        }
        let result = handler(engine);
        let is_cancelled =
            engine.threads.cancellations != 0 && result == RESTART && engine.was_cancelled();
        leave(engine);
        if result != RESTART {
            return result;
        }
        is_cancellation_point |= is_cancelled;
    }
}

/// Makes a system call as the calling thread's bubble has it.
///
/// # Safety
/// The call is sound with these arguments.
#[inline]
pub unsafe fn call(number: i64, args: &Args, is_cancellation_point: bool) -> isize {
    // SAFETY: the caller's promise.
    in_bubble(is_cancellation_point, |engine| unsafe { dispatch(engine, number, args) })
}

/// The value that the program passed by pointer, if it passed one.
///
/// # Safety
/// `address` is null or points to a `T`.
#[inline(always)]
unsafe fn given<T: Copy>(address: usize) -> Option<T> {
    // SAFETY: the caller's promise.
    if address == 0 { None } else { Some(unsafe { (address as *const T).read_unaligned() }) }
}

/// Gives the program a result, if it asked for one.
///
/// # Safety
/// `address` is null or points to room for a `T`.
#[inline(always)]
unsafe fn give<T>(address: usize, value: T) {
    if address != 0 {
        // SAFETY: the caller's promise.
        unsafe { (address as *mut T).write_unaligned(value) };
    }
}
