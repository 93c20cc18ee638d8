//! Socket addresses, as the kernel takes and gives them.

use crate::model::net::Addr;
use crate::sys::arch::syscall;
use crate::sys::kernel;
use std::net::{Ipv4Addr, Ipv6Addr};

/// A socket address of any family.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Address {
    pub(super) bytes: [u8; 128],
    pub(super) length: u32,
}

impl Address {
    /// Room for the kernel to fill.
    pub const ROOM: Self = Self { bytes: [0; 128], length: 128 };

    /// # Safety
    /// There are `length` bytes at `pointer`.
    pub unsafe fn copy(pointer: usize, length: u32) -> Self {
        let mut address = Self { bytes: [0; 128], length: length.min(128) };
        // SAFETY: the caller's promise.
        unsafe {
            address.bytes.as_mut_ptr().copy_from(pointer as *const u8, address.length as usize)
        };
        address
    }

    fn with_family(family: i32, length: usize) -> Self {
        let mut address = Self { bytes: [0; 128], length: length as u32 };
        address.bytes[..2].copy_from_slice(&(family as u16).to_ne_bytes());
        address
    }

    /// For a socket of IPv6, or else of IPv4.
    pub fn of(Addr { ip, port }: Addr, is_v6: bool) -> Self {
        let mut address = match is_v6 {
            true => Self::with_family(libc::AF_INET6, size_of::<libc::sockaddr_in6>()),
            false => Self::with_family(libc::AF_INET, size_of::<libc::sockaddr_in>()),
        };
        address.bytes[2..4].copy_from_slice(&port.to_be_bytes());
        match is_v6 {
            true => address.bytes[8..24].copy_from_slice(&ip.octets()),
            false => address.bytes[4..8].copy_from_slice(&ip.octets()[12..]),
        }
        address
    }

    /// A name in the abstract namespace of unix(7).
    pub fn abstract_name(name: &[u8]) -> Self {
        let mut address = Self::with_family(libc::AF_UNIX, 3 + name.len());
        address.bytes[3..3 + name.len()].copy_from_slice(name);
        address
    }

    fn query(fd: i32, number: i64) -> Option<Self> {
        let mut address = Self::ROOM;
        let args = kernel::args!(fd, &raw mut address.bytes, &raw mut address.length);
        // SAFETY: the buffer is as long as stated.
        (unsafe { syscall(number, &args) } == 0).then_some(address)
    }

    pub fn local(fd: i32) -> Option<Self> {
        Self::query(fd, libc::SYS_getsockname)
    }

    pub fn peer(fd: i32) -> Option<Self> {
        Self::query(fd, libc::SYS_getpeername)
    }

    pub fn family(&self) -> i32 {
        u16::from_ne_bytes([self.bytes[0], self.bytes[1]]).into()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length as usize]
    }

    /// For a `msghdr`.
    pub fn as_raw(&mut self) -> (*mut libc::c_void, u32) {
        (self.bytes.as_mut_ptr().cast(), self.length)
    }

    pub fn set_length(&mut self, length: u32) {
        self.length = length.min(128);
    }

    /// Makes accept4(2), and gives the kernel's result and the peer.
    pub fn accept(listener: i32, flags: i32) -> (isize, Self) {
        let mut peer = Self::ROOM;
        let (bytes, length) = (&raw mut peer.bytes, &raw mut peer.length);
        // SAFETY: the buffer is as long as stated.
        (unsafe { kernel::raw!(SYS_accept4, listener, bytes, length, flags) }, peer)
    }

    /// Gives the kernel's result.
    pub fn bind(&self, fd: i32) -> isize {
        // SAFETY: the address is as long as stated.
        unsafe { kernel::raw!(SYS_bind, fd, self.bytes.as_ptr(), self.length) }
    }

    /// Gives the kernel's result.
    pub fn connect(&self, fd: i32) -> isize {
        // SAFETY: the address is as long as stated.
        unsafe { kernel::raw!(SYS_connect, fd, self.bytes.as_ptr(), self.length) }
    }

    /// `None` unless it is a whole internet address.
    pub fn internet(&self) -> Option<Addr> {
        let ip = match (self.family(), self.length) {
            (libc::AF_INET, 16..) => {
                Ipv4Addr::from(*self.bytes[4..].first_chunk::<4>()?).to_ipv6_mapped()
            }
            (libc::AF_INET6, 24..) => Ipv6Addr::from(*self.bytes[8..].first_chunk::<16>()?),
            _ => return None,
        };
        Some(Addr { ip, port: u16::from_be_bytes([self.bytes[2], self.bytes[3]]) })
    }

    /// The name of a Unix address: empty, a path, or an abstract name that starts with NUL.
    pub fn unix_name(&self) -> &[u8] {
        let name = self.bytes.get(2..self.length as usize).unwrap_or_default();
        match name.iter().position(|&byte| byte == 0) {
            Some(end @ 1..) => &name[..end],
            _ => name,
        }
    }
}
