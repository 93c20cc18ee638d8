//! Messages of plain data on a Unix socket, each with at most one descriptor: unix(7), cmsg(3).

use super::Owned;
use crate::sys::kernel::{raw, zeroed};
use std::mem::MaybeUninit;

#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    fd: i32,
}

const CONTROL_LENGTH: usize = size_of::<libc::cmsghdr>() + size_of::<i32>();

fn header(part: &mut libc::iovec, control: Option<&mut Control>) -> libc::msghdr {
    // SAFETY: the structure is plain data.
    let mut header: libc::msghdr = unsafe { zeroed() };
    (header.msg_iov, header.msg_iovlen) = (part, 1);
    if let Some(control) = control {
        header.msg_control = std::ptr::from_mut(control).cast();
        header.msg_controllen = size_of::<Control>();
    }
    header
}

fn control(fd: i32) -> Control {
    let (cmsg_level, cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    Control { header: libc::cmsghdr { cmsg_len: CONTROL_LENGTH, cmsg_level, cmsg_type }, fd }
}

/// Does not wait. Returns whether the message has gone.
pub fn send_value<T: Copy>(fd: i32, value: &T, passed: Option<i32>) -> bool {
    let iov_base = std::ptr::from_ref(value).cast_mut().cast();
    let (mut part, mut control) =
        (libc::iovec { iov_base, iov_len: size_of::<T>() }, passed.map(control));
    let header = header(&mut part, control.as_mut());
    // SAFETY: the header points to the value and the control data, which are as long as stated.
    unsafe { raw!(SYS_sendmsg, fd, &raw const header, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) > 0 }
}

/// Does not wait. The error is an error number. The bytes are whatever the sender chose.
pub fn receive_value<T: Copy>(fd: i32) -> Result<(MaybeUninit<T>, Option<Owned>), i32> {
    let (mut value, mut control) = (MaybeUninit::<T>::zeroed(), control(-1));
    let mut part = libc::iovec { iov_base: value.as_mut_ptr().cast(), iov_len: size_of::<T>() };
    // With no room for padding, no second descriptor fits.
    let mut header =
        libc::msghdr { msg_controllen: CONTROL_LENGTH, ..header(&mut part, Some(&mut control)) };
    let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
    // SAFETY: the header points to room for the value and the control data, as long as stated.
    let length = unsafe { raw!(SYS_recvmsg, fd, &raw mut header, flags) };
    let passed = (length >= 0 && control.fd >= 0).then(|| Owned(control.fd));
    match length {
        ..0 => Err(-length as i32),
        _ if length as usize == size_of::<T>() => Ok((value, passed)),
        _ => Err(libc::EPIPE),
    }
}
