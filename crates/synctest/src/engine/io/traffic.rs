//! Traffic between the bubble's own sockets that the kernel has yet to deliver.
//!
//! Unix sockets and pipes deliver within the sender's call. Loopback TCP and UDP may not: the
//! kernel holds data back for Nagle's algorithm, a cork, a small window or a full backlog, and on a
//! loaded machine it may put off its own receive work. So each socket that has sent something is
//! *unsettled* until it has been seen to have nothing on its way.

use super::descriptors::{Descriptors, EndpointId};
use super::fence::Fence;
use super::kind::{Kind, Protocol};
use crate::event::Hold;
use crate::heap::List;
use crate::model::{Model, SECOND, State};
use crate::sys::kernel;
use crate::sys::net::{self, Address, TcpInfo, state};

/// A connection that is unsettled for this long may have an end that the bubble does not know of. It
/// is outside from then on.
pub(super) const SETTLING_PATIENCE: u64 = 30 * SECOND;
/// A pipe that has not hung up by now has a copy that no exec is about to close. It is outside.
const EXEC_PATIENCE: u64 = SECOND;
/// From `linux/tcp.h`; kernels before 6.15 ignore it. It shortens the wait after a drop.
const TCP_RTO_MIN_US: i32 = 45;

/// Stands for the listener of a held connection once it has been closed.
const CLOSED: EndpointId = EndpointId::MAX;

/// A connection that a full backlog has dropped. The kernel would try again in a real second.
struct Held {
    client: EndpointId,
    listener: EndpointId,
    address: Address,
}

#[derive(Default)]
pub(super) struct Traffic {
    unsettled: List<EndpointId>,
    held: List<Held>,
    /// The sockets that stdio writes to, and the bubble's progress when they were last unsettled.
    streams: List<EndpointId>,
    streams_seen_at: u64,
    /// The pipes and Unix streams whose other end has been closed, and since when they have been
    /// seen not to hang up. Another test's child has a copy of every descriptor until it execs.
    closing: List<(EndpointId, Option<u64>)>,
    pub fence: Fence,
}

impl Traffic {
    #[inline(always)]
    fn is_unsettled(&self) -> bool {
        self.fence.is_needed
            || matches!(self.fence.sent_at, Some(_))
            || !self.unsettled.is_empty()
            || !self.closing.is_empty()
    }

    pub fn add_stream(&mut self, id: EndpointId) {
        if !self.streams.contains(&id) {
            self.streams.push(id);
        }
    }

    pub fn expect_hang_up(&mut self, id: EndpointId) {
        self.closing.push((id, None));
    }

    pub fn forget(&mut self, id: EndpointId) {
        self.closing.retain(|&(other, _)| other != id);
    }

    pub fn forget_socket(&mut self, id: EndpointId, is_unsettled: bool) {
        if is_unsettled {
            self.unsettled.retain(|&other| other != id);
        }
        self.held.retain(|held| held.client != id);
        self.streams.retain(|&other| other != id);
    }

    pub fn note_closed_listener(&mut self, id: EndpointId) {
        let held = self.held.iter_mut().filter(|held| held.listener == id);
        held.for_each(|held| held.listener = CLOSED);
    }
}

impl Descriptors {
    /// Whether [`Self::on_its_way`] has anything to look at.
    #[inline(always)]
    pub fn may_have_traffic(&self) -> bool {
        self.is_used
            && (self.traffic.is_unsettled()
                || !self.traffic.streams.is_empty()
                || !self.skipped.waits.is_empty()
                || matches!(self.skipped.polled, Some(_)))
    }

    /// What the clock must stay still for. `progress` changes whenever a thread has run. Sets
    /// `is_stale` if something may have arrived since the last look.
    #[cold]
    pub fn on_its_way(
        &mut self,
        model: &Model,
        progress: u64,
        is_stale: &mut bool,
    ) -> Option<Hold> {
        if !model.has_runnable() && model.threads[model.current].state != State::Runnable {
            self.skipped.polled = None;
        }
        if std::mem::replace(&mut self.traffic.streams_seen_at, progress) != progress {
            (0..self.traffic.streams.len())
                .for_each(|index| self.unsettle(self.traffic.streams[index]));
        }
        *is_stale |= self.traffic.is_unsettled();
        match self.settle() {
            true => self.skipped.waits.first().map(|&(_, hold)| hold),
            false => Some(Hold::Traffic),
        }
    }

    /// Turns off the delays of one of the bubble's own connections, out of the program's sight.
    pub(super) fn hasten(&mut self, id: EndpointId) {
        let fd = self.endpoints[id].fd;
        self.socket(id).no_delay.get_or_insert_with(|| {
            let [was_on] = net::option(fd, libc::IPPROTO_TCP, libc::TCP_NODELAY);
            net::set_tcp_option(fd, libc::TCP_NODELAY, 1);
            net::set_tcp_option(fd, TCP_RTO_MIN_US, 20_000);
            was_on != 0
        });
        self.prepare_fence();
        self.traffic.fence.is_needed = true;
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
    pub(super) fn unsettle(&mut self, id: EndpointId) {
        let is_outside = self.endpoints[id].is_outside;
        let socket = self.socket(id);
        match socket.protocol {
            Protocol::Tcp if !is_outside && socket.no_delay.is_some() => {
                let is_new = socket.unsettled.replace(0).is_none();
                if is_new {
                    self.traffic.unsettled.push(id);
                }
            }
            Protocol::Udp => self.traffic.fence.is_needed = true,
            _ => {}
        }
    }

    /// Called after a socket has received something, which makes room for more.
    pub(super) fn note_room(&mut self, id: EndpointId) {
        if self.socket(id).is_abandoned {
            self.unsettle(id);
        }
        if let Some(peer) = { self.endpoints[id].peer }.filter(|&peer| self.socket(peer).is_stalled)
        {
            self.unsettle(peer);
        }
    }

    /// Called after a socket has started to connect to one of the bubble's listeners.
    pub(super) fn hold_if_dropped(&mut self, client: EndpointId, address: &Address) {
        if let Some(listener) = self.socket(client).listener
            && TcpInfo::of(self.endpoints[client].fd).state == state::SYN_SENT
            && TcpInfo::of(self.endpoints[listener].fd).is_full()
        {
            self.traffic.held.push(Held { client, listener, address: *address });
        }
    }

    /// Sends the first `count` connections that are held for this listener again.
    pub(super) fn admit_held(&mut self, listener: EndpointId, count: u32) {
        for _ in 0..count.min(self.traffic.held.len()) {
            let Some(index) = self.traffic.held.iter().position(|held| held.listener == listener)
            else {
                return;
            };
            let Held { client, address, .. } = self.traffic.held.remove(index as u32);
            let fd = self.endpoints[client].fd;
            if TcpInfo::of(fd).state == state::SYN_SENT {
                net::connect_again(fd, &address);
                self.note_connection(client, &address);
                self.hold_if_dropped(client, &address);
            }
        }
    }

    /// Returns whether nothing is on its way any more.
    pub fn settle(&mut self) -> bool {
        if !self.traffic.is_unsettled() {
            return true;
        }
        self.admit_held(CLOSED, u32::MAX);
        if !self.pass_fence() {
            return false;
        }
        let mut unsettled = std::mem::take(&mut self.traffic.unsettled);
        let now = kernel::real_now();
        unsettled.retain(|&id| {
            let since = self.socket(id).unsettled.filter(|&since| since != 0).unwrap_or(now);
            let is_on_its_way = self.is_current(id) && self.is_moving(id);
            let is_lost = is_on_its_way && now - since > SETTLING_PATIENCE;
            if is_lost {
                self.expose(id);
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

    /// Whether the kernel has yet to deliver something for this socket without any thread acting.
    fn is_moving(&mut self, id: EndpointId) -> bool {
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
        // A segment that has been sent again twice has met a receiver that counts it as dropped.
        let is_dropped = info.retransmits >= 2
            && peer.is_none_or(|peer| net::dropped(self.endpoints[peer].fd) != 0);
        let may_move = info.window != 0 && (info.unacked != 0 || wants_more) && !is_dropped;
        self.socket(id).is_stalled = is_full && !may_move;
        !self.socket(id).is_stalled
    }
}
