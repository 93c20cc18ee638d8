//! What every bubble of the process must know about descriptor numbers.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32};

/// How often each descriptor number has been closed, by any thread of the process.
static CLOSES: [AtomicU32; 1 << 20] = [const { AtomicU32::new(0) }; _];

#[inline(always)]
pub fn closes(fd: i32) -> u32 {
    CLOSES[fd as usize % CLOSES.len()].load(Relaxed)
}

/// Tells every bubble that what it knows about this number is about to be out of date.
#[inline(always)]
pub fn note_close(fd: i32) {
    CLOSES[fd as usize % CLOSES.len()].store(closes(fd).wrapping_add(1), Relaxed);
}

/// The descriptors that the harness keeps for itself, or -1.
static PROTECTED: [AtomicI32; 8] = [const { AtomicI32::new(-1) }; _];

/// Keeps the threads of any bubble from closing `fd`, as programs that close everything would.
pub fn protect(fd: i32) {
    let is_kept = protected().any(|own| own == fd)
        || PROTECTED.iter().any(|slot| slot.compare_exchange(-1, fd, Relaxed, Relaxed).is_ok());
    assert!(is_kept, "the harness keeps only a few descriptors");
}

pub fn unprotect(fd: i32) {
    _ = PROTECTED.iter().any(|slot| slot.compare_exchange(fd, -1, Relaxed, Relaxed).is_ok());
}

pub fn protected() -> impl Iterator<Item = i32> {
    PROTECTED.iter().map(|slot| slot.load(Relaxed))
}

/// How often a thread outside every bubble has changed the epoll instance with each number.
static EPOLL_CHANGES: [AtomicU32; 1 << 12] = [const { AtomicU32::new(0) }; _];

#[inline(always)]
pub fn epoll_changes(fd: i32) -> u32 {
    EPOLL_CHANGES[fd as usize % EPOLL_CHANGES.len()].load(Relaxed)
}

/// The sum of those counts, which changes after any of them has.
static ALL_EPOLL_CHANGES: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn all_epoll_changes() -> u32 {
    ALL_EPOLL_CHANGES.load(Acquire)
}

/// Tells every bubble that it no longer knows the members of this epoll instance.
pub fn note_epoll_change(fd: i32) {
    EPOLL_CHANGES[fd as usize % EPOLL_CHANGES.len()].fetch_add(1, Relaxed);
    ALL_EPOLL_CHANGES.fetch_add(1, Release);
}
