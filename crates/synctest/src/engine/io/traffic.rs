//! Traffic between the bubble's own sockets that the kernel has yet to deliver.
//!
//! Unix sockets and pipes deliver within the sender's call. Loopback TCP and UDP may not: the
//! kernel holds data back for Nagle's algorithm, a cork, a small window or a full backlog, and on a
//! loaded machine it may put off its own receive work. So each socket that has sent something is
//! *unsettled* until it has been seen to have nothing on its way.

use super::descriptors::{Descriptors, EndpointId, Kind};
use super::sockets::Protocol;
use crate::heap::List;
use crate::model::SECOND;
use crate::sys::arch::syscall;
use crate::sys::kernel::{self, raw};
use crate::sys::net::{self, Address, TcpInfo, state};

/// How long to wait for a receiver that has unread data, and so may be dropping the rest.
const FULL_RECEIVER_PATIENCE: u64 = SECOND / 2;
/// A socket that is unsettled for this long must have an end that the bubble does not know of.
const SETTLING_PATIENCE: u64 = 30 * SECOND;
/// A copy of a descriptor that lasts longer than this is not about to be closed by an exec.
const EXEC_PATIENCE: u64 = SECOND;
/// From `linux/tcp.h`; kernels before 6.15 ignore it. It shortens the wait after a drop.
const TCP_RTO_MIN_US: i32 = 45;

/// Stands for the listener of a held connection once it has been closed.
pub const CLOSED: EndpointId = EndpointId::MAX;

/// A connection that a full backlog has dropped. The kernel would try again in a real second.
pub struct Held {
    pub client: EndpointId,
    pub listener: EndpointId,
    pub address: Address,
}

#[derive(Default)]
pub struct Traffic {
    unsettled: List<EndpointId>,
    pub held: List<Held>,
    /// The sockets that stdio writes to, and the bubble's progress when they were last unsettled.
    pub streams: List<EndpointId>,
    streams_seen_at: u64,
    /// The pipes and Unix streams whose other end has been closed, and since when they have been
    /// seen not to hang up. Another test's child has a copy of every descriptor until it execs.
    pub closing: List<(EndpointId, Option<u64>)>,
    /// Whether a packet has been sent that no socket keeps count of.
    pub needs_fence: bool,
    /// A UDP socket that is connected to itself.
    pub fence: Option<i32>,
}

impl Traffic {
    #[inline(always)]
    pub fn is_unsettled(&self) -> bool {
        self.needs_fence || !self.unsettled.is_empty() || !self.closing.is_empty()
    }

    pub(super) fn forget(&mut self, id: EndpointId, is_unsettled: bool) {
        if is_unsettled {
            self.unsettled.retain(|&other| other != id);
        }
        self.held.retain(|held| held.client != id);
        self.streams.retain(|&other| other != id);
    }
}

impl Descriptors {
    /// Turns off the delays of one of the bubble's own connections, out of the program's sight.
    pub(super) fn hasten(&mut self, id: EndpointId) {
        let fd = self.endpoints[id].fd;
        self.socket(id).no_delay.get_or_insert_with(|| {
            let [was_on] = net::option(fd, libc::IPPROTO_TCP, libc::TCP_NODELAY);
            net::set_tcp_option(fd, libc::TCP_NODELAY, 1);
            net::set_tcp_option(fd, TCP_RTO_MIN_US, 20_000);
            was_on != 0
        });
        self.traffic.needs_fence = true;
        self.unsettle(id);
    }

    pub(super) fn restore_options(&mut self, id: EndpointId) {
        let endpoint = &mut self.endpoints[id];
        if let Kind::Socket(socket) = &mut endpoint.kind
            && socket.no_delay.take() == Some(false)
        {
            net::set_tcp_option(endpoint.fd, libc::TCP_NODELAY, 0);
        }
    }

    /// Called after a socket has sent something.
    pub fn unsettle(&mut self, id: EndpointId) {
        let is_outside = self.endpoints[id].is_outside;
        let socket = self.socket(id);
        match socket.protocol {
            Protocol::Tcp if !is_outside && socket.no_delay.is_some() => {
                let is_new = socket.unsettled.replace(0).is_none();
                if is_new {
                    self.traffic.unsettled.push(id);
                }
            }
            Protocol::Udp => self.traffic.needs_fence = true,
            _ => {}
        }
    }

    #[cold]
    pub fn unsettle_streams(&mut self, progress: u64) {
        if std::mem::replace(&mut self.traffic.streams_seen_at, progress) != progress {
            (0..self.traffic.streams.len())
                .for_each(|index| self.unsettle(self.traffic.streams[index]));
        }
    }

    /// Called after a socket has received something, which makes room for more.
    pub fn note_room(&mut self, id: EndpointId) {
        if self.socket(id).is_abandoned {
            self.unsettle(id);
        }
        if let Some(peer) = { self.endpoints[id].peer }.filter(|&peer| self.socket(peer).is_stalled)
        {
            self.unsettle(peer);
        }
    }

    /// Called after a socket has started to connect to one of the bubble's listeners.
    pub fn hold_if_dropped(&mut self, client: EndpointId, address: &Address) {
        if let Some(listener) = self.socket(client).listener
            && TcpInfo::of(self.endpoints[client].fd).state == state::SYN_SENT
            && TcpInfo::of(self.endpoints[listener].fd).is_full()
        {
            self.traffic.held.push(Held { client, listener, address: *address });
        }
    }

    /// Sends the first `count` connections that are held for this listener again.
    pub fn admit_held(&mut self, listener: EndpointId, count: u32) {
        for _ in 0..count {
            let Some(index) = self.traffic.held.iter().position(|held| held.listener == listener)
            else {
                return;
            };
            let Held { client, address, .. } = self.traffic.held.remove(index as u32);
            let fd = self.endpoints[client].fd;
            if TcpInfo::of(fd).state == state::SYN_SENT {
                // SAFETY: both addresses are whole.
                unsafe {
                    syscall(libc::SYS_connect, &Address::unspecified().args(fd));
                    kernel::without_blocking(fd, libc::SYS_connect, &address.args(fd));
                }
                self.note_connection(client, &address);
                self.hold_if_dropped(client, &address);
            }
        }
    }

    /// Returns whether nothing is on its way any more.
    #[cold]
    pub fn settle(&mut self) -> bool {
        self.admit_held(CLOSED, self.traffic.held.len());
        if std::mem::take(&mut self.traffic.needs_fence) {
            self.pass_fence();
        }
        let mut unsettled = std::mem::take(&mut self.traffic.unsettled);
        let now = kernel::real_now();
        unsettled.retain(|&id| {
            let since = self.socket(id).unsettled.filter(|&since| since != 0).unwrap_or(now);
            let is_on_its_way = self.is_current(id) && self.is_on_its_way(id, now - since);
            let is_lost = is_on_its_way && now - since > SETTLING_PATIENCE;
            if is_lost {
                self.set_outside(id, true);
            }
            self.socket(id).unsettled = (is_on_its_way && !is_lost).then_some(since);
            is_on_its_way && !is_lost
        });
        self.traffic.unsettled = unsettled;
        let mut closing = std::mem::take(&mut self.traffic.closing);
        closing.iter_mut().for_each(|(_, since)| _ = since.get_or_insert(now));
        closing.retain(|&(id, since)| {
            let is_open = !self.is_spent(id);
            let is_lost = is_open && since.is_some_and(|since| now - since > EXEC_PATIENCE);
            self.set_outside(id, is_lost);
            is_open && !is_lost
        });
        self.traffic.closing = closing;
        !self.traffic.is_unsettled()
    }

    fn is_on_its_way(&mut self, id: EndpointId, waited: u64) -> bool {
        let (fd, peer) = (self.endpoints[id].fd, self.endpoints[id].peer);
        let mut info = TcpInfo::of(fd);
        self.socket(id).is_stalled = false;
        match info.state {
            state::SYN_SENT => return !self.traffic.held.iter().any(|held| held.client == id),
            state::CLOSE => return false,
            // The rest of what the closed end sent, and then its FIN, are still to come.
            state::ESTABLISHED | state::FIN_WAIT1 | state::FIN_WAIT2
                if self.socket(id).is_abandoned =>
            {
                return net::unread(fd) == 0;
            }
            _ => {}
        }
        if info.unsent != 0 {
            // Setting the option pushes data out, even past a cork.
            net::set_tcp_option(fd, libc::TCP_NODELAY, 1);
        }
        if info.unacked != 0 || info.unsent != 0 {
            peer.into_iter().for_each(|peer| {
                net::set_tcp_option(self.endpoints[peer].fd, libc::TCP_QUICKACK, 1)
            });
            info = TcpInfo::of(fd);
        }
        if info.unacked == 0 && info.unsent == 0 {
            return false;
        }
        let (is_full, wants_more) = match peer.map(|peer| &self.endpoints[peer]) {
            Some(peer) => (net::unread(peer.fd) != 0, peer.waiters != 0),
            None => (!self.socket(id).is_abandoned, false),
        };
        let may_move = info.window != 0
            && (info.unacked != 0 || wants_more)
            && waited < FULL_RECEIVER_PATIENCE;
        self.socket(id).is_stalled = is_full && !may_move;
        !self.socket(id).is_stalled
    }

    /// Waits until the kernel has done the receive work that was queued on this CPU, by sending a
    /// datagram through the same queue.
    fn pass_fence(&mut self) {
        let mut byte = 0_u8;
        // SAFETY: the addresses are whole, the buffer is one byte, and the first socket is closed.
        unsafe {
            if self.traffic.fence.is_none() {
                let fd =
                    raw!(SYS_socket, libc::AF_INET, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC) as i32;
                syscall(libc::SYS_bind, &Address::loopback().args(fd));
                Address::local(fd).map(|own| syscall(libc::SYS_connect, &own.args(fd)));
                self.traffic.fence = Some(self.hide_copy(fd));
                kernel::close(fd);
            }
            let fd = self.traffic.fence.unwrap_or(-1);
            if raw!(SYS_write, fd, &raw const byte, 1) == 1 {
                let began = kernel::real_now();
                while raw!(SYS_recvfrom, fd, &raw mut byte, 1, libc::MSG_DONTWAIT) < 0
                    && kernel::real_now() - began < SECOND
                {
                    kernel::poll_one(fd, libc::POLLIN, SECOND);
                }
            }
        }
    }
}
