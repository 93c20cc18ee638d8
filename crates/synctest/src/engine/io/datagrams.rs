//! Whether a datagram may get an answer from outside.
//!
//! One that goes to an address that is not the bubble's may, unless the kernel refuses it. A port
//! that nobody has bound proves nothing, because a NAT rule may lead elsewhere, as Docker's resolver does.

use super::descriptors::{Descriptors, EndpointId};
use super::kind::Protocol;
use super::sockets::is_loopback;
use crate::sys::net::{self, Address, Refusals};

/// Whether this is a loopback address where no process has a UDP socket.
fn looks_vacant(protocol: Protocol, address: &Address) -> bool {
    protocol == Protocol::Udp
        && address.internet().is_some_and(|(host, _)| is_loopback(host))
        && net::can_bind_udp(address)
}

impl Descriptors {
    /// A datagram socket has been connected to `address`. That alone asks nothing of anybody.
    pub(super) fn note_default_destination(&mut self, id: EndpointId, address: &Address) {
        self.note_bound(id);
        let protocol = self.socket(id).protocol;
        let own = self.bound_at(protocol, address, None).and_then(|own| self.socket(own).bound);
        self.socket(id).destination = own;
        if own.is_none() && !looks_vacant(protocol, address) {
            self.set_outside(id, true);
        }
    }

    /// The socket may send, or may have sent, where the bubble cannot watch for a refusal.
    pub(super) fn expect_unseen_datagrams(&mut self, id: EndpointId) {
        let socket = self.socket(id);
        if socket.protocol == Protocol::Udp && socket.destination.is_none() {
            self.set_outside(id, true);
        }
    }

    /// Runs `send`, which sends a datagram to `address`, or else to where the socket is connected.
    pub fn send_datagram<T, E>(
        &mut self,
        id: EndpointId,
        address: Option<&Address>,
        send: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let (fd, socket) = (self.endpoints[id].fd, *self.socket(id));
        let is_own = match address {
            Some(address) => self.is_own_address(socket.protocol, address),
            None if socket.protocol != Protocol::Udp => true,
            None => socket.destination.is_some_and(|key| self.sockets.is_bound(key)),
        };
        let stranger = match is_own || self.endpoints[id].is_outside {
            true => None,
            false => address.copied().or_else(|| Address::peer(fd)),
        };
        let stranger = stranger.filter(|address| !self.is_own_address(socket.protocol, address));
        let refusals = stranger
            .filter(|address| looks_vacant(socket.protocol, address))
            .and_then(|address| Refusals::watch(fd, &address));
        let sent = send()?;
        if address.is_some() {
            self.note_bound(id);
        }
        if stranger.is_some() && !refusals.is_some_and(|refusals| self.is_refused(&refusals)) {
            self.set_outside(id, true);
        }
        Ok(sent)
    }

    /// The datagram and its refusal each pass the kernel's queue once.
    fn is_refused(&mut self, refusals: &Refusals) -> bool {
        for _ in 0..2 {
            self.traffic.fence.is_needed = true;
            while !refusals.has_come() && !self.pass_fence() {
                net::await_readable(self.traffic.fence.fd.unwrap_or(-1));
            }
        }
        refusals.has_come()
    }
}
