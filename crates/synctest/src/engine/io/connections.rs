//! The program's ends of the bubble's own TCP connections.
//!
//! Such an end starts as a real TCP socket, and a Unix socket takes its place when it connects.

use super::descriptors::{Descriptors, EndpointId};
use super::kind::{Connection, Kind, Protocol, Socket};
use crate::engine::Part;
use crate::engine::net::Name;
use crate::event::HostNumber;
use crate::heap::{List, key};
use crate::model::net::{Opt, Options};
use crate::model::{NEVER, Stamp};
use crate::sys::io;
use crate::sys::net::{self, Address, Owned};

impl Descriptors {
    #[inline(always)]
    pub fn connection(&self, id: EndpointId) -> Option<Connection> {
        if let Kind::Socket(socket) = &self.endpoints[id].kind { socket.connection } else { None }
    }

    /// The handshake is over. With `is_reported`, a `connect` has said so.
    pub fn note_connected(&mut self, id: EndpointId, is_reported: bool) {
        if let Some(connection) = &mut self.socket(id).connection {
            connection.is_dialling = false;
            connection.is_unreported &= !is_reported;
        }
    }

    /// The options that a real TCP socket takes with it.
    pub fn options_of(&mut self, id: EndpointId) -> Options {
        let (fd, socket) = (self.endpoints[id].fd, *self.socket(id));
        let defaults = &mut self.sockets.default_options[usize::from(socket.is_v6)];
        let options = match socket.has_options || socket.has_dialled {
            true => net::options_of(fd, socket.has_options),
            false => *defaults.get_or_insert_with(|| net::options_of(fd, false)),
        };
        Options { timeouts: socket.timeouts, ..options }
    }

    /// Puts `socket` behind each descriptor of the endpoint, and in each of its epoll instances.
    fn swap(&mut self, id: EndpointId, socket: &Owned) {
        let (fd, was_watched) = (self.real(id), self.unwatch(id));
        let control = |all: &Self, operation| {
            for &(epoll, fd, event) in all.endpoints[id].epolls.iter() {
                // A descriptor that was registered may have been closed since.
                let _ = event
                    .map(|event| io::control_epoll(all.endpoints[epoll].fd, operation, fd, event));
            }
        };
        control(self, libc::EPOLL_CTL_DEL);
        socket.replace(fd);
        let copies: List<i32> = self.copies(id).collect();
        copies.iter().for_each(|&copy| socket.replace(copy));
        control(self, libc::EPOLL_CTL_ADD);
        if was_watched {
            self.watch(id);
        }
        let timeouts = self.socket(id).timeouts;
        for (name, span) in [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO].into_iter().zip(timeouts) {
            if span != NEVER {
                let Stamp { seconds, nanos } = Stamp::from_nanos(span);
                let time = [seconds as i32, (seconds >> 32) as i32, nanos as i32 / 1000, 0];
                net::set_option(fd, libc::SOL_SOCKET, name, &time);
            }
        }
        // The real socket has gone, and no other process has the new one.
        self.close_socket(id, false);
        self.renew(id);
    }

    /// The endpoint is about to be removed, or to become another socket.
    pub(super) fn close_socket(&mut self, id: EndpointId, is_open: bool) {
        let (fd, may_live_on) = (self.endpoints[id].fd, self.was_shared(id));
        let socket = self.socket(id);
        let (connection, inode) = (socket.connection.take(), std::mem::take(&mut socket.inode));
        if let Some(twin) = socket.twin.take() {
            self.sockets.twins.remove(twin);
        }
        // A listener resets its bridges as it closes.
        self.traffic.fence.is_needed |= inode != 0 && self.traffic.fence.fd.is_some();
        let Some(relay) = &mut self.net.relay else { return };
        if let Some(connection) = connection {
            relay.note_close(connection.token, (is_open && !may_live_on).then_some(fd));
        }
        if inode != 0 {
            relay.note_unbound(inode, may_live_on);
        }
    }

    /// From now on every byte of the connection is to pass through its socket, where any call finds it.
    pub fn make_public(&mut self, id: EndpointId) {
        if let (Some(connection), Some(relay)) = (self.connection(id), &mut self.net.relay)
            && relay.is_live(connection.token)
        {
            relay.make_public(connection.token.end);
        }
    }

    /// Adds a connection that this process has inherited or been sent, if `fd` is one.
    pub(super) fn add_known_connection(
        &mut self,
        fd: i32,
        mut socket: Socket,
    ) -> Option<EndpointId> {
        let name = Name::of(fd).filter(|name| name.is_of(self.net.secret))?;
        (socket.protocol, socket.is_v6, socket.is_found) = (Protocol::Tcp, name.is_v6, false);
        socket.connection = Some(Connection { is_dialling: true, ..Connection::new(name.token) });
        let id = self.add(fd, Kind::Socket(socket));
        self.mark_shared(id);
        self.expect_unseen_writes();
        Some(id)
    }

    /// Notes a real TCP connection, whose other end is outside unless it turns up in the bubble too.
    pub(super) fn note_real_connection(&mut self, id: EndpointId, peer: &Address) {
        self.set_outside(id, true);
        let Some(peer) = peer.internet() else { return };
        let twin = key((net::local_address(self.endpoints[id].fd), peer.as_destination()));
        if let Some(old) = self.socket(id).twin.replace(twin) {
            self.sockets.twins.remove(old);
        }
        self.sockets.twins.insert(twin, id);
    }
}

impl Part<'_, Descriptors> {
    /// The endpoint becomes the end that `socket` is. With `is_alone`, no thread outside the bubble is
    /// known to be about.
    pub fn carry(&mut self, id: EndpointId, socket: Owned, is_dialling: bool, is_alone: bool) {
        let (all, Some(name)) = (&mut *self.state, Name::of(socket.0)) else { return };
        all.swap(id, &socket);
        drop(socket);
        all.set_outside(id, false);
        let fd = all.endpoints[id].fd;
        let own = all.socket(id);
        own.connection = Some(Connection {
            is_dialling,
            is_unreported: is_dialling,
            ..Connection::new(name.token)
        });
        let is_private =
            is_alone && !own.has_stream && all.net.sees_inline_calls && all.kernel_io.is_empty();
        if all
            .on_relay(self.model, |relay| relay.attach(name.token, (id, fd), is_private))
            .is_none()
        {
            all.expect_unseen_writes();
        }
    }

    /// A connection has failed or been undone, so the endpoint is a real TCP socket again.
    pub fn stop_carrying(&mut self, id: EndpointId, options: Option<Options>) {
        let all = &mut *self.state;
        let socket = Owned::internet(all.socket(id).is_v6, libc::SOCK_STREAM);
        if socket.0 >= 0 {
            options.iter().for_each(|options| net::restore_options(socket.0, options));
            all.socket(id).has_options = true;
            all.swap(id, &socket);
            all.run_network(self.model);
        }
    }

    /// `fd` has been accepted as a bridge, and is to be the end that `socket` is.
    pub fn add_claimed(
        &mut self,
        fd: i32,
        listener: EndpointId,
        (host, options): (HostNumber, Options),
        socket: Owned,
        is_alone: bool,
    ) {
        let mut own = Socket::of(Protocol::Tcp, true);
        (own.is_v6, own.host) = (self.state.socket(listener).is_v6, host);
        (own.timeouts, own.low_water) = (options.timeouts, options[Opt::LowWater].max(1) as u32);
        let id = self.state.add(fd, Kind::Socket(own));
        self.carry(id, socket, false, is_alone);
    }

    /// Takes a real connection into the bubble's own network, if this process has its other end too.
    pub fn adopt(&mut self, id: EndpointId) {
        let (fd, all) = (self.state.endpoints[id].fd, &mut *self.state);
        let Some(peer) = Address::peer(fd).and_then(|peer| peer.internet()) else { return };
        let Some(twin) = all.sockets.twins.get(key((peer, net::local_address(fd)))) else { return };
        let ids = [twin, id];
        if twin == id || ids.iter().any(|&id| !all.is_current(id) || all.was_shared(id)) {
            return;
        }
        let (hosts, fds) = (ids.map(|id| all.socket(id).host), ids.map(|id| all.endpoints[id].fd));
        let options = ids.map(|id| {
            let mut options = all.options_of(id);
            // The kernel has sized these for itself by now.
            (options[Opt::SendBuffer], options[Opt::ReceiveBuffer]) = (0, 0);
            options
        });
        if let Some(sockets) = self.with_relay(|relay| relay.adopt(hosts, fds, options)).flatten() {
            ids.into_iter()
                .zip(sockets)
                .for_each(|(id, socket)| self.carry(id, socket, false, false));
        }
    }
}
