//! The names and addresses that the bubble's own network shows: getaddrinfo(3), getnameinfo(3),
//! gethostbyname(3), getsockname(2).
//!
//! A host's name is given to libc as its address in digits, so libc still builds the result.

use super::{call, is_in_bubble, replace, to_libc};
use crate::calls::io::args::Room;
use crate::engine::net::{Answer, Name, Request};
use crate::engine::running::ask;
use crate::engine::with_engine;
use crate::event::{LONGEST_NAME, host_address, host_address_v6};
use crate::model::net::{Addr, Network};
use crate::sys::kernel;
use crate::sys::net::Address;
use crate::sys::next::next;
use std::ffi::CStr;
use std::io::Write;
use std::net::IpAddr;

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

/// The name of the host that has this address, if the bubble has one. It ends in NUL.
fn name_at(address: Addr) -> Option<[u8; LONGEST_NAME + 1]> {
    address.host().filter(|_| is_in_bubble())?;
    match with_engine(|handle| ask(handle, &Request::Name { address }, -1).0)? {
        Answer::Name(name) => Some(name),
        _ => None,
    }
}

/// The name and the digits of the host whose address is `length` bytes at `bytes`.
///
/// # Safety
/// The arguments are the first three of `gethostbyaddr`.
unsafe fn host_with(
    bytes: usize,
    length: usize,
    family: usize,
) -> Option<([u8; LONGEST_NAME + 1], Digits)> {
    // SAFETY: the caller's promise.
    let ip: IpAddr = unsafe {
        match (family as i32, length as u32) {
            (libc::AF_INET, 4) => (bytes as *const [u8; 4]).as_ref().copied()?.into(),
            (libc::AF_INET6, 16) => (bytes as *const [u8; 16]).as_ref().copied()?.into(),
            _ => return None,
        }
    };
    let mapped = match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let (name, mut digits) = (name_at(Addr { ip: mapped, port: 0 })?, [0; 48]);
    write!(&mut digits[..], "{ip}").ok()?;
    Some((name, digits))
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

    fn getnameinfo(address, length, host, room, service, service_room, flags) {
        let wants_name = address != 0 && host != 0 && room as u32 != 0 && flags as i32 & libc::NI_NUMERICHOST == 0;
        let named = wants_name.then(|| name_at(Address::copy(address, length as u32).internet()?));
        let Some(name) = named.flatten() else { return real!() };
        let size = name.iter().take_while(|&&byte| byte != 0).count() + 1;
        if size > room as u32 as usize {
            return libc::EAI_OVERFLOW as isize;
        }
        std::ptr::copy_nonoverlapping(name.as_ptr(), host as *mut u8, size);
        let flags = flags as i32 & !libc::NI_NAMEREQD;
        if service == 0 { 0 } else { next!(getnameinfo(address, length, 0, 0, service, service_room, flags) -> isize) }
    }
    fn gethostbyaddr(bytes, length, family) {
        // The result lasts only until the next call, as libc's does.
        static mut NAME: [u8; LONGEST_NAME + 1] = [0; LONGEST_NAME + 1];
        let Some((name, digits)) = host_with(bytes, length, family) else { return real!() };
        let entry = next!(gethostbyname2(digits.as_ptr(), family) -> *mut libc::hostent);
        NAME = name;
        entry.as_mut().into_iter().for_each(|entry| entry.h_name = (&raw mut NAME).cast());
        entry as isize
    }
    fn gethostbyaddr_r(bytes, length, family, entry, buffer, room, result, error) {
        let Some((name, digits)) = host_with(bytes, length, family) else { return real!() };
        // The name goes at the end of the buffer. With too little left, libc gives its error.
        let rest = room.saturating_sub(name.len());
        let errno = next!(gethostbyname2_r(digits.as_ptr(), family, entry, buffer, rest, result, error) -> isize);
        if let Some(entry) = (*(result as *const *mut libc::hostent)).as_mut() {
            entry.h_name = (buffer + rest) as *mut _;
            entry.h_name.cast::<[u8; LONGEST_NAME + 1]>().write(name);
        }
        errno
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
