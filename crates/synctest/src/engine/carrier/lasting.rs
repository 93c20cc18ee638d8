//! What must last when the process is rewound: the watchdog runs on meanwhile.

use super::{Carrier, watchdog};
use crate::sys::kernel;
use crate::sys::next::next;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

fn bytes_of<T>(value: &T) -> Range<usize> {
    let start = std::ptr::from_ref(value) as usize;
    start..start + size_of::<T>()
}

impl Carrier {
    /// All the memory that the watchdog writes, and the count by which it tells bubbles apart. It must
    /// have been started.
    pub(in crate::engine) fn lasting_memory(&self) -> Option<[Range<usize>; 6]> {
        let (mut stack, mut size) = (std::ptr::null_mut(), 0);
        // SAFETY: the watchdog never ends, and the attributes are used only once they have been filled.
        unsafe {
            let mut attributes = kernel::zeroed::<libc::pthread_attr_t>();
            if next!(pthread_getattr_np(watchdog::PTHREAD.load(SeqCst), &raw mut attributes) -> i32)
                != 0
            {
                return None;
            }
            libc::pthread_attr_getstack(&raw const attributes, &raw mut stack, &raw mut size);
            libc::pthread_attr_destroy(&raw mut attributes);
        }
        Some([
            stack as usize..stack as usize + size,
            bytes_of(&watchdog::STATE),
            bytes_of(&self.watch),
            bytes_of(&self.pokes),
            bytes_of(&self.age),
            bytes_of(&self.generation),
        ])
    }

    /// The byte that makes inline system calls trap, if the kernel can do that.
    pub(in crate::engine) fn selector(&'static self) -> Option<&'static AtomicU8> {
        self.traps_calls().then_some(&self.gate)
    }
}
