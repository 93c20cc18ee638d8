//! What the kernel says about a socket, and the sockets that the engine makes for itself.

mod address;
mod options;
mod passing;

pub use address::Address;
pub use options::*;
pub use passing::{receive_value, send_value};

use super::kernel::{self, raw};
use crate::model::MILLISECOND;
use crate::model::net::Addr;
use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, SOCK_CLOEXEC, SOCK_DGRAM};

/// A descriptor that the engine has opened, or an error below zero. Its drop closes it.
pub struct Owned(pub i32);

impl Owned {
    pub fn socket(family: i32, kind: i32) -> Self {
        // SAFETY: takes no pointers.
        Self(unsafe { raw!(SYS_socket, family, kind | SOCK_CLOEXEC) as i32 })
    }

    pub fn internet(is_v6: bool, kind: i32) -> Self {
        Self::socket(if is_v6 { libc::AF_INET6 } else { libc::AF_INET }, kind)
    }

    /// Two Unix stream sockets that are connected to each other, or an error number.
    pub fn pair() -> Result<[Self; 2], i32> {
        let (mut ends, kind) = ([-1; 2], libc::SOCK_STREAM | SOCK_CLOEXEC);
        // SAFETY: the array takes the two descriptors.
        match unsafe { raw!(SYS_socketpair, libc::AF_UNIX, kind, 0, &raw mut ends) } {
            0 => Ok(ends.map(Self)),
            failure => Err(-failure as i32),
        }
    }

    pub fn accept(listener: i32) -> Self {
        // SAFETY: both pointers are null.
        Self(unsafe { raw!(SYS_accept4, listener, 0, 0, SOCK_CLOEXEC) as i32 })
    }

    /// Gives up the duty to close it.
    pub fn release(self) -> i32 {
        std::mem::ManuallyDrop::new(self).0
    }

    /// Puts this socket in the place of the one at `fd`, with the same flags.
    pub fn replace(&self, fd: i32) {
        kernel::set_status_flags(self.0, kernel::status_flags(fd));
        // SAFETY: these take no pointers.
        unsafe {
            let closes_on_exec = raw!(SYS_fcntl, fd, libc::F_GETFD) as i32 & libc::FD_CLOEXEC != 0;
            raw!(SYS_dup3, self.0, fd, if closes_on_exec { libc::O_CLOEXEC } else { 0 });
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if self.0 >= 0 {
            // SAFETY: the descriptor is this value's own.
            unsafe { kernel::close(self.0) };
        }
    }
}

/// Does not wait, raises no signal, and gives the kernel's result.
pub fn send(fd: i32, bytes: &[u8], flags: i32) -> isize {
    let flags = flags | MSG_DONTWAIT | MSG_NOSIGNAL;
    // SAFETY: the buffer is as long as stated.
    unsafe { raw!(SYS_sendto, fd, bytes.as_ptr(), bytes.len(), flags) }
}

pub fn send_to(fd: i32, bytes: &[u8], to: &Address) {
    let (name, length) = (to.bytes.as_ptr(), to.length);
    // SAFETY: the buffer and the address are as long as stated.
    unsafe { raw!(SYS_sendto, fd, bytes.as_ptr(), bytes.len(), MSG_DONTWAIT, name, length) };
}

/// Does not wait, and gives the kernel's result.
pub fn receive(fd: i32, room: &mut [u8]) -> isize {
    // SAFETY: the buffer is as long as stated.
    unsafe { raw!(SYS_recvfrom, fd, room.as_mut_ptr(), room.len(), MSG_DONTWAIT) }
}

/// As [`receive`], but the bytes stay in the socket.
pub fn peek(fd: i32, room: &mut [u8]) -> isize {
    let flags = MSG_DONTWAIT | libc::MSG_PEEK;
    // SAFETY: the buffer is as long as stated.
    unsafe { raw!(SYS_recvfrom, fd, room.as_mut_ptr(), room.len(), flags) }
}

/// The length and the sender of a datagram that has come.
pub fn receive_from(fd: i32, room: &mut [u8]) -> Option<(usize, Address)> {
    let mut from = Address::ROOM;
    let (name, length) = (&raw mut from.bytes, &raw mut from.length);
    // SAFETY: the buffer and the address are as long as stated.
    let count = unsafe {
        raw!(SYS_recvfrom, fd, room.as_mut_ptr(), room.len(), MSG_DONTWAIT, name, length)
    };
    (count >= 0).then_some((count as usize, from))
}

pub fn listen(fd: i32, backlog: i32) -> isize {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_listen, fd, backlog) }
}

pub fn shut_down(fd: i32, how: i32) {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_shutdown, fd, how) };
}

/// The bytes that wait to be read.
pub fn unread(fd: i32) -> i32 {
    let mut count = 0_i32;
    // SAFETY: the request fills one `int`.
    unsafe { raw!(SYS_ioctl, fd, libc::FIONREAD, &raw mut count) };
    count
}

/// Whether the other end of a Unix socket has read all that this one has sent.
pub fn is_drained(fd: i32) -> bool {
    let mut count = 0_i32;
    // SAFETY: the request fills one `int`.
    unsafe { raw!(SYS_ioctl, fd, libc::TIOCOUTQ, &raw mut count) };
    count == 0
}

/// Tells sockets apart, in any process.
pub fn inode(fd: i32) -> u64 {
    kernel::stat(fd, c"").map_or(0, |status| status.st_ino)
}

/// The states of `include/net/tcp_states.h` that matter here.
pub mod state {
    pub const ESTABLISHED: u8 = 1;
    pub const SYN_SENT: u8 = 2;
    pub const FIN_WAIT2: u8 = 5;
    pub const CLOSE: u8 = 7;
    pub const CLOSE_WAIT: u8 = 8;
    pub const LISTEN: u8 = 10;
}

/// `tcpi_state` of `struct tcp_info`.
pub fn tcp_state(fd: i32) -> u8 {
    option::<1>(fd, libc::IPPROTO_TCP, libc::TCP_INFO)[0].to_ne_bytes()[0]
}

/// Whether a connect has failed with no answer from any program. An answer would have counted the
/// request in `tcpi_bytes_acked`.
pub fn is_refused(fd: i32) -> bool {
    let info = option::<32>(fd, libc::IPPROTO_TCP, libc::TCP_INFO);
    info[0].to_ne_bytes()[0] == state::CLOSE && info[30..] == [0; 2]
}

/// A listener's backlog, as the kernel has limited it. It is in `tcpi_sacked`.
pub fn backlog(fd: i32) -> u32 {
    option::<8>(fd, libc::IPPROTO_TCP, libc::TCP_INFO)[7] as u32
}

/// Whether no process has a UDP socket at this address.
pub fn can_bind_udp(address: &Address) -> bool {
    address.bind(Owned::socket(address.family(), SOCK_DGRAM).0) == 0
}

/// Whether the address is one of this machine's. The kernel sends to those from themselves.
pub fn is_this_machine(address: Addr) -> bool {
    let socket = Owned::internet(!address.is_v4(), SOCK_DGRAM);
    Address::of(address, !address.is_v4()).connect(socket.0) == 0
        && local_address(socket.0).ip == address.ip
}

/// Where an internet socket is bound. Its port is zero if it is not.
pub fn local_address(fd: i32) -> Addr {
    Address::local(fd).and_then(|address| address.internet()).unwrap_or(Addr::NONE)
}

/// A UDP socket that is connected to itself.
pub fn socket_to_itself() -> Owned {
    let socket = Owned::internet(false, SOCK_DGRAM);
    Address::of(Addr::loopback(true, 0), false).bind(socket.0);
    Address::local(socket.0).map(|own| own.connect(socket.0));
    socket
}

/// Waits for a moment, or until the socket has data.
pub fn await_readable(fd: i32) {
    kernel::poll_one(fd, libc::POLLIN, 10 * MILLISECOND);
}

/// A copy of `fd` that takes none of the numbers that the program may use, or an error below zero.
/// The limit on descriptors is raised for that moment, if it can be.
pub fn copy_past_limit(fd: i32) -> i32 {
    use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
    /// A table this large costs the kernel 512 kB.
    const HIGHEST_START: u64 = 1 << 16;
    /// The process in which a thread has raised the limit. A fork may have copied its parent's.
    static RAISER: AtomicI32 = AtomicI32::new(0);
    let process = kernel::process_id();
    while RAISER.swap(process, SeqCst) == process {
        kernel::give_way();
    }
    let mut limit = [0_u64; 2];
    // SAFETY: each pointer is null or to a `struct rlimit`.
    let copy = unsafe {
        raw!(SYS_prlimit64, 0, libc::RLIMIT_NOFILE, 0, &raw mut limit);
        let [soft, hard] = limit;
        if soft < hard && soft <= HIGHEST_START {
            let raised = [hard; 2];
            raw!(SYS_prlimit64, 0, libc::RLIMIT_NOFILE, &raw const raised, 0);
            let copy = super::io::duplicate(fd, soft as i32);
            raw!(SYS_prlimit64, 0, libc::RLIMIT_NOFILE, &raw const limit, 0);
            copy
        } else {
            super::io::duplicate(fd, libc::FD_SETSIZE as i32)
        }
    };
    RAISER.store(0, SeqCst);
    copy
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
        let (level, name) = match destination.internet()?.ip.to_ipv4_mapped() {
            Some(_) => (libc::IPPROTO_IP, libc::IP_RECVERR),
            None => (libc::IPPROTO_IPV6, libc::IPV6_RECVERR),
        };
        let is_connected =
            Address::peer(fd).and_then(|peer| peer.internet()) == destination.internet();
        if !is_connected && option(fd, level, name) == [0] {
            set_option(fd, level, name, &[1]);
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
            set_option(self.fd, level, name, &[0]);
            option::<1>(self.fd, libc::SOL_SOCKET, libc::SO_ERROR);
        }
    }
}
