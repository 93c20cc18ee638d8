//! The private heap: one `dlmalloc` arena behind a spin lock.

use dlmalloc::Dlmalloc;
use std::alloc::{Layout, handle_alloc_error};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

struct Arena(UnsafeCell<Dlmalloc>);

// SAFETY: `with_arena` is the only way in, and it holds `LOCKED`.
unsafe impl Sync for Arena {}

static ARENA: Arena = Arena(UnsafeCell::new(Dlmalloc::new()));
static LOCKED: AtomicBool = AtomicBool::new(false);

/// Keeps other threads out of the arena, so that a forked child finds it whole.
pub fn lock_for_fork() {
    while LOCKED.swap(true, Ordering::Acquire) {
        std::thread::yield_now();
    }
}

/// Undoes [`lock_for_fork`], in the parent and in the child.
pub fn unlock_after_fork() {
    LOCKED.store(false, Ordering::Release);
}

fn with_arena<T>(action: impl FnOnce(&mut Dlmalloc) -> T) -> T {
    lock_for_fork();
    // SAFETY: the lock makes this the only reference.
    let result = action(unsafe { &mut *ARENA.0.get() });
    unlock_after_fork();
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
