//! The private heap: one `dlmalloc` arena behind a spin lock.

use super::pages::Pages;
use dlmalloc::Dlmalloc;
use std::alloc::{Layout, handle_alloc_error};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

struct Arena(UnsafeCell<Dlmalloc<Pages>>);

// SAFETY: `with_arena` is the only way in, and it holds `LOCKED`.
unsafe impl Sync for Arena {}

static ARENA: Arena = Arena(UnsafeCell::new(Dlmalloc::new_with_allocator(Pages)));
static LOCKED: AtomicBool = AtomicBool::new(false);

/// In a forked child, starts afresh if the fork caught another thread inside the arena. What the
/// parent's bubbles allocated is never freed there.
///
/// # Safety
/// The caller is the only thread of the process.
pub unsafe fn recover_after_fork() {
    if LOCKED.load(Ordering::Acquire) {
        // SAFETY: the caller's promise.
        unsafe { ARENA.0.get().write(Dlmalloc::new_with_allocator(Pages)) };
        LOCKED.store(false, Ordering::Release);
    }
}

fn with_arena<T>(action: impl FnOnce(&mut Dlmalloc<Pages>) -> T) -> T {
    while LOCKED.swap(true, Ordering::Acquire) {
        std::thread::yield_now();
    }
    // SAFETY: the lock makes this the only reference.
    let result = action(unsafe { &mut *ARENA.0.get() });
    LOCKED.store(false, Ordering::Release);
    result
}

pub fn allocate(layout: Layout) -> *mut u8 {
    // SAFETY: the size and alignment come from a valid layout.
    let block = with_arena(|arena| unsafe { arena.malloc(layout.size(), layout.align()) });
    if block.is_null() {
        handle_alloc_error(layout);
    }
    block
}

/// # Safety
/// `block` came from [`allocate`] with this layout, and is not used again.
pub unsafe fn free(block: *mut u8, layout: Layout) {
    // SAFETY: the caller's promise.
    with_arena(|arena| unsafe { arena.free(block, layout.size(), layout.align()) });
}

/// Room for a `T`, for the rest of the process.
pub fn reserve<T>() -> &'static mut MaybeUninit<T> {
    // SAFETY: the block is fresh, fits a `T` and is never freed.
    unsafe { &mut *allocate(Layout::new::<T>()).cast() }
}

/// Moves `value` to the private heap for the rest of the process.
pub fn leak<T>(value: T) -> &'static mut T {
    reserve().write(value)
}
