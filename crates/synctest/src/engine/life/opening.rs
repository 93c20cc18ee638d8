//! The lender that waits in an `openat` for a thread of the bubble.

use super::spawn::start_lender;
use crate::engine::carrier::watchdog::{LOCK_LIMIT, give_up};
use crate::engine::core::Handle;
use crate::sys::attributes::Attributes;
use crate::sys::lender::Lender;
use crate::sys::next::next;
use crate::sys::opening::Opening;
use std::ffi::CStr;

/// `None` if there is no lender to be had, or no way to see what it does.
pub fn start_opening(
    handle: &mut Handle,
    file: (i32, &CStr),
    flags: i32,
    mode: u32,
) -> Option<Opening> {
    let lender = start_lender(handle, &Attributes::detached()).ok()?;
    // SAFETY: the lender is new.
    unsafe { Opening::start(lender, file, flags, mode) }.map_err(end).ok()
}

/// The kernel's result, or `None` if the call was still waiting.
pub fn finish_opening(opening: Opening) -> Option<isize> {
    let (lender, result) = opening.finish();
    end(lender);
    result
}

/// The program may go on to a call that needs it to have one thread, so this waits for the exit.
fn end(lender: Lender) {
    // SAFETY: no thread has been on the lender, and it is joinable.
    unsafe {
        let exiting = lender.exit(0);
        if !exiting.await_exit(LOCK_LIMIT) {
            give_up(false);
        }
        next!(pthread_detach(exiting.pthread()) -> i32);
    }
}
