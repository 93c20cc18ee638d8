//! How leftovers go on outside, when a bubble that shares its process ends.

use crate::engine::core::{Errand, Handle};
use crate::event::Waker;
use crate::model::{ROOT, State};
use crate::sys::kernel::{self, raw};
use crate::sys::next::next;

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
        let state = handle.model.threads[id].state;
        let thread = &mut handle.threads[id];
        if thread.is_detached {
            // SAFETY: the thread is still joinable, and the program has given up its handle.
            unsafe { next!(pthread_detach(thread.handle) -> i32) };
        }
        match (thread.lender.take(), state) {
            (Some(lender), State::Ended) => lender.exit(thread.result),
            (Some(lender), _) => lender.carry_on(thread.context.stack_pointer),
            (None, _) => {}
        }
    }
}

/// The last thing that a leftover does in the bubble. It returns on its lender.
pub fn move_out(mut handle: Handle) {
    let id = handle.model.current;
    let own = handle.world.signals.threads[id];
    let name = handle.threads[id].short_name;
    // The root is stopped in `evict_all`. From here on the thread is on its lender, with no engine.
    handle.switch(ROOT);
    // SAFETY: the alternate stack is the one that this thread set, and the name ends in NUL.
    unsafe {
        kernel::swap_alternate_stack(Some(&own.alternate_stack));
        if name[0] != 0 {
            raw!(SYS_prctl, libc::PR_SET_NAME, name.as_ptr());
        }
    }
    kernel::swap_mask(Some(own.saved_mask.unwrap_or(own.mask)));
}
