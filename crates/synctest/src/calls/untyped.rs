//! For the handlers that still take and give plain words.

use super::{Reply, Stop, reply, serve};
use crate::engine::Handle;

pub const FORWARD: isize = isize::MIN;
pub const RESTART: isize = isize::MIN + 1;

#[inline(always)]
pub fn typed(result: isize) -> Reply {
    match result {
        FORWARD => Err(Stop::Forward),
        RESTART => Err(Stop::Restart),
        _ => reply::from_kernel(result),
    }
}

#[inline(always)]
pub fn untyped(reply: Reply) -> isize {
    match reply {
        Ok(value) => value as isize,
        Err(Stop::Failed(errno)) => -errno as isize,
        Err(Stop::Forward) => FORWARD,
        Err(Stop::Restart) => RESTART,
    }
}

#[inline(always)]
pub fn in_bubble(
    is_cancellation_point: bool,
    mut handler: impl FnMut(&mut Handle) -> isize,
) -> isize {
    untyped(serve(is_cancellation_point, |handle| typed(handler(handle))))
}

/// The value that the program passed by pointer, if it passed one.
///
/// # Safety
/// `address` is null or points to a `T`.
#[inline(always)]
pub unsafe fn given<T: Copy>(address: usize) -> Option<T> {
    // SAFETY: the caller's promise.
    if address == 0 { None } else { Some(unsafe { (address as *const T).read_unaligned() }) }
}

/// Gives the program a result, if it asked for one.
///
/// # Safety
/// `address` is null or points to room for a `T`.
#[inline(always)]
pub unsafe fn give<T>(address: usize, value: T) {
    if address != 0 {
        // SAFETY: the caller's promise.
        unsafe { (address as *mut T).write_unaligned(value) };
    }
}
