//! Where the private heap gets its pages.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Each mapping is at least twice the last, so that there are few.
const FIRST_MAPPING: usize = 256 << 10;

static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Maps pages and never gives them back: the heap uses them again.
pub struct Pages;

// SAFETY: `alloc` gives fresh, zeroed mappings of the size that it states, and nothing is released.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let count = COUNT.load(SeqCst);
        let size = size.max(FIRST_MAPPING << count);
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping disturbs nothing.
        let start = unsafe { libc::mmap(null_mut(), size, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return (null_mut(), 0, 0);
        }
        COUNT.store(count + 1, SeqCst);
        (start.cast(), size, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        64 << 10
    }
}
