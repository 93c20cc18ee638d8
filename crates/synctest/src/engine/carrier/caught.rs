//! Signals that came while the engine was running, kept until it can route them.
//!
//! A handler may have interrupted the private heap, so the queue has a mapping of its own.

use crate::sys::kernel::{self, raw};
use libc::{MAP_ANONYMOUS, MAP_PRIVATE, MREMAP_MAYMOVE, PROT_READ, PROT_WRITE, siginfo_t};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const FIRST_SIZE: usize = 64 * size_of::<siginfo_t>();

/// Only the carrier and its handlers use it, with the gate closed.
#[derive(Default)]
pub struct Caught {
    /// The slots from `read` up to `written` are full. Both are zero when none is.
    written: AtomicUsize,
    read: Cell<usize>,
    /// The mapping's address, and its size in bytes.
    start: Cell<usize>,
    size: Cell<usize>,
}

/// Runs `action` where no handler can interrupt it.
fn undisturbed<T>(action: impl FnOnce() -> T) -> T {
    let mask = kernel::swap_mask(Some(!0));
    let result = action();
    kernel::swap_mask(Some(mask));
    result
}

impl Caught {
    /// The signal is lost only if the process is out of memory.
    pub fn push(&self, info: &siginfo_t) {
        undisturbed(|| {
            let index = self.written.load(SeqCst);
            if index * size_of::<siginfo_t>() < self.size.get() || self.grow() {
                // SAFETY: the slot is in the mapping.
                unsafe { (self.start.get() as *mut siginfo_t).add(index).write(*info) };
                self.written.store(index + 1, SeqCst);
            }
        });
    }

    /// Returns whether there is now more room.
    fn grow(&self) -> bool {
        let (old, new) = (self.size.get(), FIRST_SIZE.max(self.size.get() * 2));
        let (protection, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
        // SAFETY: the mapping is new or this queue's own, and nothing refers into it.
        let start = unsafe {
            match old {
                0 => raw!(SYS_mmap, 0, new, protection, flags, -1_i32, 0),
                _ => raw!(SYS_mremap, self.start.get(), old, new, MREMAP_MAYMOVE),
            }
        };
        if start > 0 {
            self.start.set(start as usize);
            self.size.set(new);
        }
        start > 0
    }

    pub fn is_empty(&self) -> bool {
        self.written.load(SeqCst) == 0
    }

    pub fn pop(&self) -> Option<siginfo_t> {
        if self.is_empty() {
            return None;
        }
        undisturbed(|| {
            let index = self.read.replace(self.read.get() + 1);
            if index + 1 == self.written.load(SeqCst) {
                self.read.set(0);
                self.written.store(0, SeqCst);
            }
            // SAFETY: the queue was not empty, and handlers only add to it, so the slot is full.
            Some(unsafe { self.slot(index) })
        })
    }

    pub fn any(&self, chosen: impl Fn(siginfo_t) -> bool) -> bool {
        let full = || self.read.get()..self.written.load(SeqCst);
        // SAFETY: those slots are full.
        !self.is_empty() && undisturbed(|| full().any(|index| chosen(unsafe { self.slot(index) })))
    }

    /// # Safety
    /// The slot has been written, and no handler can run.
    unsafe fn slot(&self, index: usize) -> siginfo_t {
        // SAFETY: the caller's promise.
        unsafe { (self.start.get() as *const siginfo_t).add(index).read() }
    }
}
