//! The system calls around which a seed may switch, although they neither wait nor move data between
//! the bubble's threads.
#![allow(non_upper_case_globals)]

use super::number::*;
use super::{Reply, Stop};
use crate::engine::Handle;
use crate::model::Point;
use crate::sys::arch::Args;

/// [`dispatch`](super::dispatch) under a seed other than 0.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn dispatch(handle: &mut Handle, number: i64, args: &Args) -> Reply {
    // The numbers that stand in for the calls which aarch64 lacks are negative.
    let point = Point::call(Point::FREE + u32::from(number as u16));
    let is_point = is_point(handle, number, args[0] as i32);
    if is_point {
        handle.offer_switch_at(point);
    }
    // SAFETY: the caller's promise.
    let reply = unsafe { super::dispatch(handle, number, args) };
    // A call that is to be forwarded has not been made yet.
    if is_point && !matches!(reply, Err(Stop::Forward | Stop::Restart)) {
        handle.offer_switch_at(Point { site: point.site | Point::AFTER, ..point });
    }
    reply
}

fn is_point(handle: &mut Handle, number: i64, fd: i32) -> bool {
    match number {
        SYS_close | SYS_close_range | SYS_shutdown | SYS_open | SYS_openat => true,
        SYS_truncate | SYS_ftruncate | SYS_fallocate | SYS_copy_file_range | SYS_utimensat => true,
        SYS_mkdirat | SYS_mknodat | SYS_symlinkat | SYS_linkat | SYS_unlinkat | SYS_renameat2 => {
            true
        }
        SYS_fstat | SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 => true,
        SYS_pwrite64 | SYS_pwritev => true,
        // Where the standard streams lead differs between a search and its replay.
        SYS_read | SYS_readv | SYS_preadv2 | SYS_write | SYS_writev | SYS_pwritev2 => {
            fd > libc::STDERR_FILENO
                && handle.endpoint(fd).is_some_and(|id| handle.descriptors().is_file(id))
        }
        _ => false,
    }
}
