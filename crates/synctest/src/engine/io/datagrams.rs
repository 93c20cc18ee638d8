//! Whether a datagram may get an answer from outside.
//!
//! One that goes to an address that is not the bubble's may, unless the kernel refuses it. A port
//! that nobody has bound proves nothing, because a NAT rule may lead elsewhere, as Docker's resolver does.

use super::descriptors::{Descriptors, EndpointId};
use super::kind::Protocol;
use crate::sys::net::{self, Address, Refusals};
use std::sync::atomic::Ordering::SeqCst;

/// Whether this is a loopback address where no process has a UDP socket.
fn looks_vacant(protocol: Protocol, address: &Address) -> bool {
    protocol == Protocol::Udp
        && address.internet().is_some_and(|address| address.as_destination().is_loopback())
        && net::can_bind_udp(address)
}

impl Descriptors {
    /// A datagram socket has been connected to `address`. That alone asks nothing of anybody.
    pub fn note_default_destination(&mut self, id: EndpointId, address: &Address, is_own: bool) {
        self.note_bound(id);
        let socket = self.socket(id);
        socket.has_own_peer = is_own;
        if !is_own && !looks_vacant(socket.protocol, address) {
            self.set_outside(id, true);
        }
    }

    /// The socket may send, or may have sent, where the bubble cannot watch for a refusal.
    pub(super) fn expect_unseen_datagrams(&mut self, id: EndpointId) {
        let socket = self.socket(id);
        if socket.protocol == Protocol::Udp && !socket.has_own_peer {
            self.set_outside(id, true);
        }
    }

    /// Another process of the bubble has made this socket, so it has asked nothing of the outside unless
    /// some process has.
    pub fn note_inherited(&mut self, id: EndpointId) {
        if self.contact.page.is_none_or(|page| !page.has_met_outside.load(SeqCst)) {
            self.set_outside(id, false);
        }
    }

    /// Runs `send`, which sends a datagram to `address`, or else to where the socket is connected. For
    /// UDP, that is none of the bubble's sockets.
    pub fn send_datagram<T, E>(
        &mut self,
        id: EndpointId,
        address: Option<&Address>,
        send: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let (fd, socket) = (self.endpoints[id].fd, *self.socket(id));
        let is_own = match address {
            Some(address) => self.is_own_address(socket.protocol, address),
            None => socket.protocol != Protocol::Udp,
        };
        let stranger = match is_own || self.endpoints[id].is_outside {
            true => None,
            false => address.copied().or_else(|| Address::peer(fd)),
        };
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
