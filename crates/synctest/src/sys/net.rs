//! What the kernel says about a socket.

use super::kernel::raw;
use std::net::{Ipv4Addr, Ipv6Addr};

/// An option's value, or zeros if the socket has no such option.
pub fn option<const WORDS: usize>(fd: i32, level: i32, name: i32) -> [i32; WORDS] {
    let (mut value, mut length) = ([0; WORDS], 4 * WORDS as u32);
    // SAFETY: the value is as long as stated.
    unsafe { raw!(SYS_getsockopt, fd, level, name, &raw mut value, &raw mut length) };
    value
}

pub fn set_tcp_option(fd: i32, name: i32, value: i32) {
    // SAFETY: the value is as long as stated.
    unsafe { raw!(SYS_setsockopt, fd, libc::IPPROTO_TCP, name, &raw const value, 4) };
}

/// The bytes that wait to be read.
pub fn unread(fd: i32) -> i32 {
    let mut count = 0_i32;
    // SAFETY: the request fills one `int`.
    unsafe { raw!(SYS_ioctl, fd, libc::FIONREAD, &raw mut count) };
    count
}

/// The states of `include/net/tcp_states.h` that matter here.
pub mod state {
    pub const ESTABLISHED: u8 = 1;
    pub const SYN_SENT: u8 = 2;
    pub const FIN_WAIT1: u8 = 4;
    pub const FIN_WAIT2: u8 = 5;
    pub const CLOSE: u8 = 7;
}

/// Parts of `struct tcp_info`.
pub struct TcpInfo {
    pub state: u8,
    /// Segments sent and not acknowledged. For a listener, the connections that wait.
    pub unacked: i32,
    /// For a listener, its backlog.
    pub sacked: i32,
    pub unsent: i32,
    pub window: i32,
}

impl TcpInfo {
    pub fn of(fd: i32) -> Self {
        let words = option::<58>(fd, libc::IPPROTO_TCP, libc::TCP_INFO);
        let state = words[0].to_ne_bytes()[0];
        Self { state, unacked: words[6], sacked: words[7], unsent: words[36], window: words[57] }
    }

    /// Whether this listener drops new connections, as `sk_acceptq_is_full` has it.
    pub fn is_full(&self) -> bool {
        self.unacked > self.sacked
    }
}

/// A socket address of any family.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Address {
    bytes: [u8; 128],
    length: u32,
}

impl Address {
    /// # Safety
    /// The kernel has accepted `length` bytes at `pointer` as an address.
    pub unsafe fn copy(pointer: usize, length: u32) -> Self {
        let mut address = Self { bytes: [0; 128], length: length.min(128) };
        // SAFETY: the caller's promise.
        unsafe {
            address.bytes.as_mut_ptr().copy_from(pointer as *const u8, address.length as usize)
        };
        address
    }

    fn query(fd: i32, number: i64) -> Option<Self> {
        let mut address = Self { bytes: [0; 128], length: 128 };
        let args = super::kernel::args!(fd, &raw mut address.bytes, &raw mut address.length);
        // SAFETY: the buffer is as long as stated.
        (unsafe { super::arch::syscall(number, &args) } == 0).then_some(address)
    }

    pub fn local(fd: i32) -> Option<Self> {
        Self::query(fd, libc::SYS_getsockname)
    }

    pub fn peer(fd: i32) -> Option<Self> {
        Self::query(fd, libc::SYS_getpeername)
    }

    pub fn loopback() -> Self {
        let mut address = Self { bytes: [0; 128], length: 16 };
        address.bytes[..2].copy_from_slice(&(libc::AF_INET as u16).to_ne_bytes());
        address.bytes[4..8].copy_from_slice(&Ipv4Addr::LOCALHOST.octets());
        address
    }

    /// What `connect` takes to undo a connection.
    pub fn unspecified() -> Self {
        Self { bytes: [0; 128], length: 16 }
    }

    pub fn family(&self) -> i32 {
        u16::from_ne_bytes([self.bytes[0], self.bytes[1]]).into()
    }

    /// The arguments of `bind` or `connect`, valid while the address is.
    pub fn args(&self, fd: i32) -> super::arch::Args {
        super::kernel::args!(fd, self.bytes.as_ptr(), self.length)
    }

    /// The host and port of an internet address, with IPv4 hosts mapped into IPv6.
    pub fn internet(&self) -> Option<(Ipv6Addr, u16)> {
        let host = match self.family() {
            libc::AF_INET => Ipv4Addr::from(*self.bytes[4..].first_chunk::<4>()?).to_ipv6_mapped(),
            libc::AF_INET6 => Ipv6Addr::from(*self.bytes[8..].first_chunk::<16>()?),
            _ => return None,
        };
        Some((host, u16::from_be_bytes([self.bytes[2], self.bytes[3]])))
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
