//! How leftovers go on outside, when a bubble that shares its process ends.

use crate::engine::core::{Errand, Handle};
use crate::event::Waker;
use crate::model::{ROOT, State};
use crate::sys::kernel::{self, raw};

/// Hands every thread but the root to its lender. One that has not ended lives on there.
pub fn evict_all(handle: &mut Handle) {
    for &id in handle.model.threads.indices().iter().skip(1) {
        if handle.model.threads[id].state != State::Ended {
            handle.model.interrupt(id, Waker::Signal);
            handle.errand = Errand::Evict;
            handle.carrier.call_attention();
            handle.switch(id);
            handle.errand = Errand::None;
        }
        // SAFETY: the thread has ended or has switched back from `move_out`, and the bubble is over.
        unsafe { handle.threads().hand_over(id) };
    }
}

/// The last thing that a leftover does in the bubble. It returns on its lender.
pub fn move_out(mut handle: Handle) {
    if let Some(crasher) = handle.crasher {
        super::hosts::halt(handle, crasher);
    }
    let id = handle.model.current;
    let (mask, alternate_stack) = handle.signals().for_moving_out();
    let name = handle.threads.short_name(id);
    // The root is stopped in `evict_all`. From here on the thread is on its lender, with no engine.
    handle.switch(ROOT);
    // SAFETY: the alternate stack is the one that this thread set, and the name ends in NUL.
    unsafe {
        kernel::swap_alternate_stack(Some(&alternate_stack));
        if let Some(name) = name {
            raw!(SYS_prctl, libc::PR_SET_NAME, name.as_ptr());
        }
    }
    kernel::swap_mask(Some(mask));
}
