//! How one of the bubble's own connections gets to its listener.
//!
//! A listener stays a real TCP socket. For each connection that the model has for it, the relay makes
//! a real one, the *bridge*. That makes the listener ready, in every process that has it. A thread of
//! the bubble that accepts a bridge swaps it for a Unix socket. Anything else that accepts one finds
//! that it works as it is, since the relay has sent it a copy of what the client wrote.

use super::wires::{Far, Wire};
use super::{Relay, Source};
use crate::event::{HOME, Hold, HostNumber};
use crate::heap::key;
use crate::model::SECOND;
use crate::model::net::{Addr, BindingId, EndId, Options};
use crate::sys::kernel::{self, error};
use crate::sys::net::{self, Address, Owned};
use libc::{POLLERR, POLLIN, POLLOUT};

/// A handshake on loopback that takes this long has met a backlog that outside clients have filled.
const HANDSHAKE_PATIENCE: u64 = SECOND;

impl Relay {
    pub(super) fn build_bridge(&mut self, id: EndId, listener: BindingId) {
        self.wire(id);
        if !self.network.is_in_backlog(id) {
            return self.release(id, true);
        }
        let binding = self.network.binding(listener);
        let (host, transport, port) = (binding.host, binding.transport, binding.address.port);
        let to = match host {
            HOME => {
                let is_shared = binding.reuses_port;
                self.has_left_choice |=
                    is_shared && self.network.at_port(host, transport, port).count() > 1;
                self.network.end(id).address
            }
            _ => self.bindings.real(listener),
        };
        let bridge = Owned::internet(!to.is_v4(), libc::SOCK_STREAM | libc::SOCK_NONBLOCK);
        net::set_option(bridge.0, libc::IPPROTO_TCP, libc::TCP_NODELAY, &[1]);
        let is_started = Address::of(to, !to.is_v4()).connect(bridge.0) == error(libc::EINPROGRESS);
        let (began, mut state) = (kernel::real_now(), if is_started { 0 } else { POLLERR });
        while state == 0 && kernel::real_now() - began < HANDSHAKE_PATIENCE {
            state = kernel::poll_one(bridge.0, POLLOUT, HANDSHAKE_PATIENCE);
        }
        (self.has_acted, self.needs_fence) = (true, true);
        let key = key((net::local_address(bridge.0), to.port));
        let slot = if state & POLLERR == 0 { self.watch(bridge, Source::Wire, id) } else { None };
        if slot.is_none() {
            return self.release(id, true);
        }
        self.wires[id] = Wire::to(slot, Far::Backlog(key));
        self.bridges.insert(key, id);
        if state == 0 || self.bindings.get(listener).is_given_away {
            self.leave_to_outside(id);
        }
        self.update(id);
    }

    pub(super) fn update_bridge(&mut self, id: EndId, fd: i32) {
        let state = kernel::poll_one(fd, POLLIN, 0);
        // The listener has been closed.
        if !self.network.is_in_backlog(id) || (state & POLLERR != 0 && net::unread(fd) == 0) {
            return self.release(id, true);
        }
        self.push(id);
        // `TCP_DEFER_ACCEPT` makes a listener ready only once there is data.
        self.needs_fence = true;
        // A client that is out of room would wait for ever on an outsider that only reads.
        let is_stuck = self.is_exposed
            && self.wires[id].copied == self.network.readable(id)
            && self.network.end(id ^ 1).wants_room;
        if state != 0 || is_stuck {
            self.leave_to_outside(id);
            self.update(id);
        }
    }

    /// From now on the bridge is the connection, and its client has an outside server.
    pub(super) fn leave_to_outside(&mut self, id: EndId) {
        let Far::Backlog(key) = self.wires[id].far else { return };
        self.bridges.remove(key);
        self.wires[id].far = Far::Outside;
        self.wires[id].has_input = true;
        self.network.consume(id, std::mem::take(&mut self.wires[id].copied));
        self.network.accept(id);
        self.note_taken(id);
    }

    /// Something outside has this end, so the other one holds the clock.
    pub(super) fn note_taken(&mut self, id: EndId) {
        if self.wires[id].slot.is_none() || self.taken.contains(&id) {
            return;
        }
        self.taken.push(id);
        self.make_public(id ^ 1);
        if let Some(endpoint) = self.endpoint(id ^ 1) {
            self.gone_outside.push(endpoint);
        }
    }

    /// Something outside has this socket, and may accept any of its connections.
    pub(super) fn give_binding_away(&mut self, binding: BindingId) {
        self.bindings.get(binding).is_given_away = true;
        for id in 0..self.wires.len() {
            if self.network.end(id).listener == Some(binding) {
                self.leave_to_outside(id);
                self.update(id);
            }
        }
    }

    /// An end that something outside has, if the other end is in another process, which cannot know.
    pub fn hold(&self) -> Option<Hold> {
        let may_answer =
            |&&id: &&EndId| self.wires[id ^ 1].local.is_none() && !self.network.end(id).is_finished;
        let slot = self.wires[*self.taken.iter().find(may_answer)?].slot?;
        Some(Hold::Socket(self.kept.fd(slot)))
    }

    #[inline(always)]
    pub fn has_outside_servers(&self) -> bool {
        !self.taken.is_empty()
    }

    /// A thread of the bubble has accepted a connection from `peer` on the real `port`. If that is a
    /// bridge, gives its end and the socket that is to take its place.
    pub(super) fn claim(
        &mut self,
        peer: Addr,
        port: u16,
        is_v6: bool,
    ) -> Option<Result<(EndId, Owned), i32>> {
        let id = self.bridges.get(key((peer, port)))?;
        self.drop_wire(id);
        self.network.accept(id);
        let socket = self.connect_wire(id, is_v6).inspect_err(|_| self.release(id, true));
        Some(socket.map(|socket| (id, socket)))
    }

    /// Takes over a real connection that has turned out to have both ends in the bubble, because it
    /// or its listener was made out of sight. Gives the sockets for the client's end and the server's.
    pub fn adopt(
        &mut self,
        hosts: [HostNumber; 2],
        [client, server]: [i32; 2],
        options: [Options; 2],
    ) -> Option<[Owned; 2]> {
        let may_write =
            |fd| matches!(net::tcp_state(fd), net::state::ESTABLISHED | net::state::CLOSE_WAIT);
        let is_finished = [client, server].map(|fd| !may_write(fd));
        let id = self.network.adopt(hosts, [client, server].map(net::local_address), options);
        let is_v6 = |fd| Address::local(fd).is_some_and(|own| own.family() == libc::AF_INET6);
        self.wire(id);
        let (Ok(near), Ok(far)) =
            (self.connect_wire(id, is_v6(client)), self.connect_wire(id + 1, is_v6(server)))
        else {
            self.release(id, true);
            self.release(id + 1, true);
            return None;
        };
        for (id, from, to, socket) in [(id, client, server, &near), (id + 1, server, client, &far)]
        {
            // The end of the stream shows when the kernel has handed over all that was written.
            net::shut_down(from, libc::SHUT_WR);
            loop {
                match net::receive(to, &mut self.buffer) {
                    count @ 1.. => self.network.write(id, &(*self.buffer)[..count as usize]),
                    failure if failure == error(libc::EAGAIN) => net::await_readable(to),
                    _ => break,
                }
            }
            self.network.send(id);
            if is_finished[id as usize % 2] {
                net::shut_down(socket.0, libc::SHUT_WR);
            }
        }
        Some([near, far])
    }
}
