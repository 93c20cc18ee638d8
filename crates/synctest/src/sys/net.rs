//! What the kernel says about a socket.

use super::arch::syscall;
use super::io::without_blocking;
use super::kernel::{self, raw};
use crate::model::MILLISECOND;
use std::net::{Ipv4Addr, Ipv6Addr};

/// An option's value, or zeros if the socket has no such option.
pub fn option<const WORDS: usize>(fd: i32, level: i32, name: i32) -> [i32; WORDS] {
    let (mut value, mut length) = ([0; WORDS], 4 * WORDS as u32);
    // SAFETY: the value is as long as stated.
    unsafe { raw!(SYS_getsockopt, fd, level, name, &raw mut value, &raw mut length) };
    value
}

fn set_option(fd: i32, level: i32, name: i32, value: i32) {
    // SAFETY: the value is as long as stated.
    unsafe { raw!(SYS_setsockopt, fd, level, name, &raw const value, 4) };
}

pub fn set_tcp_option(fd: i32, name: i32, value: i32) {
    set_option(fd, libc::IPPROTO_TCP, name, value);
}

/// Turns `SO_LINGER` off, unless its time is zero, which asks for a reset.
pub fn stop_lingering(fd: i32) {
    if !option::<2>(fd, libc::SOL_SOCKET, libc::SO_LINGER).contains(&0) {
        let off = [0_i32; 2];
        // SAFETY: the value is as long as stated.
        unsafe { raw!(SYS_setsockopt, fd, libc::SOL_SOCKET, libc::SO_LINGER, &raw const off, 8) };
    }
}

/// How many packets the socket has dropped: `SK_MEMINFO_DROPS` of sock_diag(7).
pub fn dropped(fd: i32) -> i32 {
    option::<9>(fd, libc::SOL_SOCKET, libc::SO_MEMINFO)[8]
}

fn new_udp(family: i32) -> i32 {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_socket, family, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC) as i32 }
}

/// Whether no process has a UDP socket at this address.
pub fn can_bind_udp(address: &Address) -> bool {
    let fd = new_udp(address.family());
    let is_bound = address.pass(libc::SYS_bind, fd) == 0;
    // SAFETY: it was opened above.
    unsafe { kernel::close(fd) };
    is_bound
}

/// A UDP socket that is connected to itself.
pub fn socket_to_itself() -> i32 {
    let fd = new_udp(libc::AF_INET);
    Address::loopback().pass(libc::SYS_bind, fd);
    Address::local(fd).map(|own| own.pass(libc::SYS_connect, fd));
    fd
}

pub fn send_byte(fd: i32) -> bool {
    // SAFETY: the string has one byte.
    unsafe { raw!(SYS_write, fd, c"".as_ptr(), 1) == 1 }
}

/// Does not wait.
pub fn receive_byte(fd: i32) -> bool {
    let mut byte = 0_u8;
    // SAFETY: the buffer is as long as stated.
    unsafe { raw!(SYS_recvfrom, fd, &raw mut byte, 1, libc::MSG_DONTWAIT) == 1 }
}

/// Waits for a moment, or until the socket has data.
pub fn await_readable(fd: i32) {
    kernel::poll_one(fd, libc::POLLIN, 10 * MILLISECOND);
}

/// Drops a TCP socket's attempt to connect, and starts another.
pub fn connect_again(fd: i32, address: &Address) {
    Address::unspecified().pass(libc::SYS_connect, fd);
    without_blocking(fd, || address.pass(libc::SYS_connect, fd));
}

/// Watches a UDP socket for an ICMP error, out of the program's sight. Unless the socket is connected,
/// the kernel reports one only with `IP_RECVERR`: udp(7).
pub struct Refusals {
    fd: i32,
    /// The level and name of that option, if it was turned on for this.
    option: Option<(i32, i32)>,
}

impl Refusals {
    /// `None` if the socket has an error already, from which a new one could not be told.
    pub fn watch(fd: i32, destination: &Address) -> Option<Self> {
        let mut refusals = Self { fd, option: None };
        if refusals.has_come() {
            return None;
        }
        let (level, name) = match destination.internet()?.0.to_ipv4_mapped() {
            Some(_) => (libc::IPPROTO_IP, libc::IP_RECVERR),
            None => (libc::IPPROTO_IPV6, libc::IPV6_RECVERR),
        };
        let is_connected =
            Address::peer(fd).and_then(|peer| peer.internet()) == destination.internet();
        if !is_connected && option(fd, level, name) == [0] {
            set_option(fd, level, name, 1);
            refusals.option = Some((level, name));
        }
        Some(refusals)
    }

    pub fn has_come(&self) -> bool {
        kernel::poll_one(self.fd, 0, 0) & libc::POLLERR != 0
    }
}

impl Drop for Refusals {
    /// To turn the option off empties the queue of errors, and to read the last error clears it.
    fn drop(&mut self) {
        if let Some((level, name)) = self.option {
            set_option(self.fd, level, name, 0);
            option::<1>(self.fd, libc::SOL_SOCKET, libc::SO_ERROR);
        }
    }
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
    /// How often the oldest segment that is not acknowledged has been sent again.
    pub retransmits: u8,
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
        let [state, _, retransmits, _] = words[0].to_ne_bytes();
        Self {
            state,
            retransmits,
            unacked: words[6],
            sacked: words[7],
            unsent: words[36],
            window: words[57],
        }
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
    /// There are `length` bytes at `pointer`.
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
        (unsafe { syscall(number, &args) } == 0).then_some(address)
    }

    pub fn local(fd: i32) -> Option<Self> {
        Self::query(fd, libc::SYS_getsockname)
    }

    pub fn peer(fd: i32) -> Option<Self> {
        Self::query(fd, libc::SYS_getpeername)
    }

    fn loopback() -> Self {
        let mut address = Self { bytes: [0; 128], length: 16 };
        address.bytes[..2].copy_from_slice(&(libc::AF_INET as u16).to_ne_bytes());
        address.bytes[4..8].copy_from_slice(&Ipv4Addr::LOCALHOST.octets());
        address
    }

    /// What `connect` takes to undo a connection.
    fn unspecified() -> Self {
        Self { bytes: [0; 128], length: 16 }
    }

    pub fn family(&self) -> i32 {
        u16::from_ne_bytes([self.bytes[0], self.bytes[1]]).into()
    }

    /// Makes `bind` or `connect` with this address.
    fn pass(&self, number: i64, fd: i32) -> isize {
        // SAFETY: the address is as long as stated.
        unsafe { syscall(number, &kernel::args!(fd, self.bytes.as_ptr(), self.length)) }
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
