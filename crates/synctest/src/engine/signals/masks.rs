//! The threads' signal masks, and the one that the kernel has for all of them.

use super::Signals;
use crate::engine::Part;
use crate::model::Id;
use crate::sys::actions::{POKE, RESERVED, UNBLOCKABLE, bit};
use crate::sys::kernel;

impl Signals {
    pub(super) fn set_mask_of(&mut self, id: Id, mask: u64) {
        let before = std::mem::replace(&mut self.threads[id].mask, mask & !UNBLOCKABLE);
        // Only a signal that this thread has just blocked can have become common.
        let (mut added, count) = (mask & !before & !UNBLOCKABLE & !RESERVED, self.threads.len());
        for _ in 0..count {
            added &= self.threads[self.cursor].mask;
            if added == 0 {
                break;
            }
            self.cursor = (self.cursor + 1) % count;
        }
        self.common_mask = self.common_mask & mask | added;
        self.stop_holding_back();
    }

    /// Leaves the program's signals with the kernel for now.
    pub fn hold_back(&mut self) {
        self.set_kernel_mask(!RESERVED & !UNBLOCKABLE);
    }

    /// Has the kernel block just what every thread blocks, and what it has been lent.
    pub fn stop_holding_back(&mut self) {
        let lent = if self.lent.is_empty() { 0 } else { self.lent_set() };
        self.set_kernel_mask(self.common_mask | lent);
    }

    /// Sets the kernel's mask whatever it is thought to be. Pokes stay blocked if they are.
    fn overwrite_kernel_mask(&mut self, mask: u64) {
        self.carrier.note_kernel_mask(mask);
        if kernel::swap_mask(Some(mask | bit(POKE))) & bit(POKE) == 0 {
            kernel::swap_mask(Some(mask));
        }
    }

    #[inline(always)]
    pub(super) fn set_kernel_mask(&mut self, mask: u64) {
        if self.carrier.kernel_mask() != mask {
            self.carrier.note_kernel_mask(mask);
            kernel::swap_mask(Some(mask));
        }
    }
}

impl Part<'_, Signals> {
    /// The current thread's mask, which is also the one for a child that it starts.
    pub fn mask(&self) -> u64 {
        self.threads[self.model.current].mask
    }

    /// Sets the current thread's mask.
    pub fn set_own_mask(&mut self, mask: u64) {
        if !self.lent.is_empty() {
            self.state.take_back();
        }
        self.state.set_mask_of(self.model.current, mask);
    }

    /// Has the kernel block what the current thread does, for a child that libc is about to start.
    pub(in crate::engine) fn share_own_mask(&mut self) {
        self.state.overwrite_kernel_mask(self.mask() & !RESERVED);
    }

    /// Undoes that, and whatever libc has done to the kernel's mask since.
    pub(in crate::engine) fn stop_sharing_own_mask(&mut self) {
        self.state.overwrite_kernel_mask(self.common_mask | self.lent_set());
    }

    /// Sets it once the thread has handled the signals that its present mask lets through.
    pub fn set_own_mask_after_handlers(&mut self, mask: u64) {
        self.state.threads[self.model.current].saved_mask = Some(mask);
    }

    /// Takes what was given to [`Self::set_own_mask_after_handlers`].
    pub(in crate::engine) fn take_saved_mask(&mut self) -> Option<u64> {
        self.state.threads[self.model.current].saved_mask.take()
    }
}
