//! The way into the engine from an atomic operation, a lock or an interpreter.

use super::gate::{enter, leave};
use crate::engine::core::Handle;
use crate::engine::running::points::{self, at_operation, is_programs, wants_points};
use crate::model::Point;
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

/// Lets a seed other than 0 switch threads here. `site` stands for the place in the program, and is
/// the same on every run.
#[allow(dead_code, reason = "it is for the C interface")]
pub fn offer_switch_at(site: u32) {
    at_lock(Point::call(site).site, 0);
}

/// Makes the loaded code's atomics points, in this process and in those that it forks.
pub fn patch_atomics() {
    points::patch(at_atomic);
}

/// Called before a thread starts. A process with one thread needs no points, and pays for none.
#[inline(always)]
pub(super) fn before_thread(handle: &mut Handle) {
    if handle.config.seed != 0 {
        points::patch_for_thread(handle, at_atomic);
    }
}
