//! The calling thread's signal mask, as a number in which bit 0 is signal 1.

use std::mem;
use std::ops::RangeInclusive;

const SIGNALS: RangeInclusive<i32> = 1..=64;

/// Sets the mask. It is safe between fork and exec.
pub fn block_only(mask: u64) {
    // SAFETY: zeroes are an empty set, which outlives the calls that get a pointer to it.
    unsafe {
        let mut set = mem::zeroed();
        for signal in SIGNALS.filter(|signal| mask >> (signal - 1) & 1 == 1) {
            // glibc refuses the two that it keeps for itself.
            libc::sigaddset(&raw mut set, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const set, std::ptr::null_mut());
    }
}

/// Reads the mask.
pub fn blocked() -> u64 {
    // SAFETY: zeroes are an empty set, which outlives the calls that get a pointer to it.
    unsafe {
        let mut set = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &raw mut set);
        let members = SIGNALS.filter(|&signal| libc::sigismember(&raw const set, signal) == 1);
        members.map(|signal| 1 << (signal - 1)).sum()
    }
}
