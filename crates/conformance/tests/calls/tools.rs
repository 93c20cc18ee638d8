//! Short forms of the calls that cases of every family make.

pub use crate::observe::*;
pub use libc::*;
pub use std::ptr::{null, null_mut};
pub use std::time::Duration;
pub use synctest_conformance::settle::settle;
pub use synctest_conformance::time::*;

use std::os::fd::IntoRawFd;

/// A `timespec` that no call accepts.
pub const INVALID: timespec = timespec { tv_sec: 0, tv_nsec: 1_000_000_000 };
/// A deadline that has passed on every clock, or a timeout of nothing.
pub const ZERO: timespec = timespec { tv_sec: 0, tv_nsec: 0 };
/// More than any pipe or socket holds.
pub const LARGE: usize = 16 << 20;

/// A zeroed `T` that is never freed.
pub unsafe fn new<T>() -> *mut T {
    Box::into_raw(Box::new(std::mem::zeroed()))
}

/// `size` bytes that are never freed.
pub fn bytes(size: usize) -> *mut c_void {
    vec![0_u8; size].leak().as_mut_ptr().cast()
}

/// One buffer of `size` bytes.
pub fn part(size: usize) -> iovec {
    iovec { iov_base: bytes(size), iov_len: size }
}

/// A message of one buffer of `size` bytes.
pub unsafe fn message(size: usize) -> msghdr {
    let parts = Box::into_raw(Box::new(part(size)));
    msghdr { msg_iov: parts, msg_iovlen: 1, ..std::mem::zeroed() }
}

/// A timer setting.
pub fn setting(first: Duration, interval: Duration) -> itimerspec {
    itimerspec { it_value: spec(first), it_interval: spec(interval) }
}

pub fn raw((near, far): (impl IntoRawFd, impl IntoRawFd)) -> (c_int, c_int) {
    (near.into_raw_fd(), far.into_raw_fd())
}

/// The reading and the writing end of a pipe.
pub fn new_pipe() -> (c_int, c_int) {
    raw(std::io::pipe().unwrap())
}

/// Its receive buffers are fixed, because the kernel would grow them past `LARGE`.
pub unsafe fn tcp_pair() -> (c_int, c_int) {
    let (near, far) = raw(synctest_conformance::net::connection());
    assert_eq!([near, far].map(|fd| set_option(fd, SOL_SOCKET, SO_RCVBUF, 200_000)), [0, 0]);
    (near, far)
}

pub unsafe fn unix_pair(kind: c_int) -> (c_int, c_int) {
    let mut ends = [0; 2];
    assert_eq!(socketpair(AF_UNIX, kind, 0, ends.as_mut_ptr()), 0);
    ends.into()
}

pub unsafe fn put(fd: c_int, size: usize) -> isize {
    write(fd, bytes(size), size)
}

pub unsafe fn get(fd: c_int, size: usize) -> isize {
    read(fd, bytes(size), size)
}

/// Reads until `size` bytes have come or the stream ends, and returns how many came.
pub unsafe fn drain(fd: c_int, size: usize) -> usize {
    let (buffer, mut total) = (bytes(size), 0);
    while let count @ 1.. = read(fd, buffer, size - total) {
        total += count as usize;
        if total == size {
            break;
        }
    }
    total
}

pub unsafe fn set_nonblocking(fd: c_int) {
    assert_eq!(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK), 0);
}

pub unsafe fn set_option<T>(fd: c_int, level: c_int, name: c_int, value: T) -> c_int {
    setsockopt(fd, level, name, (&raw const value).cast(), size_of::<T>() as socklen_t)
}

pub unsafe fn option<T: Copy>(fd: c_int, level: c_int, name: c_int) -> T {
    let value = new::<T>();
    assert_eq!(getsockopt(fd, level, name, value.cast(), &mut (size_of::<T>() as socklen_t)), 0);
    *value
}

/// Waits until `fd` has one of `events`, and returns all that it has.
pub unsafe fn await_events(fd: c_int, events: c_short) -> c_short {
    let mut entry = pollfd { fd, events, revents: 0 };
    assert_eq!(poll(&mut entry, 1, -1), 1);
    entry.revents
}

/// Forks a child that exits with what `body` returns.
pub unsafe fn forked(body: impl FnOnce() -> c_int) -> pid_t {
    match fork() {
        0 => _exit(body()),
        child => child,
    }
}

/// The wait status of `child`, once it ends.
pub unsafe fn status_of(child: pid_t) -> c_int {
    let mut status = 0;
    assert_eq!(waitpid(child, &mut status, 0), child);
    status
}
