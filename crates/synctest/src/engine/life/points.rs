//! The way into the engine from an atomic operation or a lock.

use super::gate::{enter, leave};
use crate::engine::core::Handle;
use crate::engine::running::points::{self, at_operation, is_programs, wants_points};
use crate::sys::tls;

/// Patched code calls this before and after an atomic operation on `address`.
extern "C-unwind" fn at_atomic(site: u32, address: usize) {
    if is_programs(address)
        && let Some(mut handle) = enter()
    {
        at_operation(&mut handle, site, address);
        leave(handle);
    }
}

/// Lets a seed other than 0 switch threads before or after an operation on the lock at `address`.
#[inline(always)]
pub fn at_lock(site: u32, address: usize) {
    if wants_points() && tls::slots().in_allocator.get() == 0 {
        at_atomic(site, address);
    }
}

/// Makes the loaded code's atomics points, in this process and in those that it forks.
pub fn patch_atomics() {
    points::patch(at_atomic);
}

/// Called before a thread starts. A process with one thread needs no points, and pays for none.
#[inline(always)]
pub(super) fn before_thread(handle: &mut Handle) {
    if handle.config.seed != 0 && !handle.config.steering.skips_operations {
        points::patch_for_thread(handle, at_atomic);
    }
}
