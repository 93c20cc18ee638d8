//! The names and addresses that the bubble's own network shows: getaddrinfo(3), gethostbyname(3),
//! getsockname(2).
//!
//! A host's name is given to libc as its address in digits, so libc still builds the result.

use super::{call, is_in_bubble, replace, to_libc};
use crate::calls::io::args::Room;
use crate::engine::net::{Answer, Name, Request};
use crate::engine::running::ask;
use crate::engine::with_engine;
use crate::event::{host_address, host_address_v6};
use crate::model::net::Network;
use crate::sys::kernel;
use crate::sys::next::next;
use std::ffi::CStr;
use std::io::Write;

/// Room for any address in digits, and a NUL.
type Digits = [u8; 48];

/// The address of the host that has this name, if the bubble has one.
///
/// # Safety
/// `name` is null or a string.
unsafe fn resolve(name: usize, family: i32) -> Option<Digits> {
    if name == 0 || !is_in_bubble() {
        return None;
    }
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name as *const _) }.to_bytes();
    let look_up =
        |handle: &mut _| ask(handle, &Request::Resolve { name: Network::name_key(name) }, -1).0;
    let Answer::Host(host) = with_engine(look_up)? else { return None };
    let mut digits = [0; 48];
    match family {
        libc::AF_INET6 => write!(&mut digits[..], "{}", host_address_v6(host)).ok()?,
        _ => write!(&mut digits[..], "{}", host_address(host)).ok()?,
    }
    Some(digits)
}

/// Runs `look_up` with the name that libc is to get.
///
/// # Safety
/// `name` is null or a string.
unsafe fn with_name(name: usize, family: usize, look_up: impl FnOnce(usize) -> isize) -> isize {
    // SAFETY: the caller's promise.
    let digits = unsafe { resolve(name, family as i32) };
    look_up(digits.as_ref().map_or(name, |digits| digits.as_ptr() as usize))
}

/// Makes the real call. A connection keeps its addresses for a thread outside its bubble, and after that.
///
/// # Safety
/// `address` and `length` are as `getsockname` takes them.
unsafe fn real_name(
    fd: usize,
    address: usize,
    length: usize,
    is_peer: bool,
    real: impl FnOnce() -> isize,
) -> isize {
    // SAFETY: the caller's promise.
    let (room, result) = (unsafe { Room::new(address, length) }, real());
    if result as i32 == 0
        && room.family() == Some(libc::AF_UNIX)
        && let Some(name) = Name::of(fd as i32)
    {
        let _ = room.put_address(&name.shown(is_peer));
    }
    result
}

const INET: usize = libc::AF_INET as usize;

replace! {
    fn getaddrinfo(name, service, hints, result) {
        let mut own = (hints as *const libc::addrinfo).as_ref().copied().unwrap_or(kernel::zeroed());
        let may_be_name = own.ai_flags & libc::AI_NUMERICHOST == 0;
        let Some(digits) = resolve(if may_be_name { name } else { 0 }, own.ai_family) else { return real!() };
        // The address is good whatever interfaces the machine has.
        own.ai_flags &= !libc::AI_ADDRCONFIG;
        next!(getaddrinfo(digits.as_ptr(), service, &raw const own, result) -> isize)
    }
    fn gethostbyname(name) { with_name(name, INET, |name| next!(gethostbyname(name) -> isize)) }
    fn gethostbyname2(name, family) { with_name(name, family, |name| next!(gethostbyname2(name, family) -> isize)) }
    fn gethostbyname_r(name, a, b, c, d, e) {
        with_name(name, INET, |name| next!(gethostbyname_r(name, a, b, c, d, e) -> isize))
    }
    fn gethostbyname2_r(name, family, a, b, c, d, e) {
        with_name(name, family, |name| next!(gethostbyname2_r(name, family, a, b, c, d, e) -> isize))
    }

    fn getsockname(fd, address, length) {
        to_libc!(call!(SYS_getsockname(fd, address, length)), real_name(fd, address, length, false, || real!()))
    }
    fn getpeername(fd, address, length) {
        to_libc!(call!(SYS_getpeername(fd, address, length)), real_name(fd, address, length, true, || real!()))
    }
    fn setsockopt(fd, level, name, value, length) {
        to_libc!(call!(SYS_setsockopt(fd, level, name, value, length)), match real!() as i32 {
            // Outside its bubble, a connection's Unix socket has no use for an option of TCP or IP.
            -1 if kernel::errno() == libc::EOPNOTSUPP && Name::of(fd as i32).is_some() => 0,
            result => result as isize,
        })
    }
}
