//! How leftovers go on outside, when a bubble that shares its process ends.

use crate::engine::Engine;
use crate::engine::block::Errand;
use crate::event::Waker;
use crate::model::{ROOT, State};
use crate::sys::arch;
use crate::sys::kernel::{self, raw};
use crate::sys::next::next;

impl Engine {
    /// Hands every thread but the root to its lender. One that has not ended lives on there.
    pub(in crate::engine) fn evict_all(&mut self) {
        for &id in self.model.threads.indices().iter().skip(1) {
            if self.model.threads[id].state != State::Ended {
                self.model.interrupt(id, Waker::Signal);
                self.errand = Errand::Evict;
                self.carrier.call_attention();
                self.switch(id);
                self.errand = Errand::None;
            }
            let host = &mut self.threads.hosts[id];
            if host.is_detached {
                // SAFETY: the thread is still joinable, and the program has given up its handle.
                unsafe { next!(pthread_detach(host.handle) -> i32) };
            }
            match (host.lender.take(), self.model.threads[id].state) {
                (Some(lender), State::Ended) => lender.exit(host.result),
                (Some(lender), _) => lender.take_over(host.context.stack_pointer),
                (None, _) => {}
            }
        }
    }

    /// The last thing that a leftover does in the bubble. It returns on its lender.
    pub(in crate::engine) fn move_out(&mut self) {
        let id = self.model.current;
        let own = self.world.signals.threads[id];
        let name = self.threads.hosts[id].short_name;
        let from = &raw mut self.threads.hosts[id].context.stack_pointer;
        let root = self.threads.hosts[ROOT].context;
        self.model.current = ROOT;
        // SAFETY: the root is stopped in `evict_all`. The engine is not used after the switch. The
        // alternate stack is the one that this thread set, and the name ends in NUL.
        unsafe {
            arch::set_thread_pointer(root.thread_pointer);
            arch::switch_stacks(from, root.stack_pointer, std::ptr::from_mut(self).cast());
            kernel::swap_alternate_stack(Some(&own.alternate_stack));
            if name[0] != 0 {
                raw!(SYS_prctl, libc::PR_SET_NAME, name.as_ptr());
            }
        }
        kernel::swap_mask(Some(own.saved_mask.unwrap_or(own.mask)));
    }
}
