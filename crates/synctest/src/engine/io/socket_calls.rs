//! What the calls that set a socket up change in what the bubble knows of it.

use super::descriptors::{Descriptors, EndpointId};
use super::kind::{Direction, Protocol, Socket};
use crate::engine::Part;
use crate::sys::kernel;
use crate::sys::net::{self, Address};

impl Descriptors {
    pub fn note_bind(&mut self, id: EndpointId) {
        if !self.socket(id).is_stream {
            self.note_bound(id);
        }
    }

    /// The socket has started to listen, or has been given a new backlog.
    pub fn note_listen(&mut self, id: EndpointId) {
        self.note_bound(id);
    }

    /// The kernel stops the receiving even on a datagram socket for which the call fails.
    pub fn note_shutdown(&mut self, id: EndpointId, stops_receiving: bool) {
        self.socket(id).is_shut |= stops_receiving;
    }

    /// Whether a blocking receive that finds nothing is to give zero, because of a shutdown.
    pub fn has_stopped_receiving(&mut self, id: EndpointId) -> bool {
        self.socket(id).is_shut
            && self.is_blocking(id)
            && kernel::poll_one(self.endpoints[id].fd, libc::POLLRDHUP, 0) != 0
    }

    /// The kernel has accepted this `timeval` for `SO_RCVTIMEO` or `SO_SNDTIMEO`.
    pub fn set_timeout(&mut self, id: EndpointId, direction: Direction, time: [i64; 2]) {
        let socket = self.socket(id);
        (socket.timeouts[direction as usize], socket.has_options) = (Socket::span(time), true);
    }

    /// The kernel has accepted this value for `SO_RCVLOWAT`.
    pub fn set_low_water(&mut self, id: EndpointId, bytes: i32) {
        let socket = self.socket(id);
        (socket.low_water, socket.has_options) = ((bytes as u32).max(1), true);
    }

    /// The kernel has accepted some other option.
    pub fn note_option(&mut self, id: EndpointId) {
        self.socket(id).has_options = true;
    }

    /// Called before the last descriptor is closed. A close that lingered would stop every thread, the
    /// reader of the data too. The kernel sends the data either way.
    pub(super) fn stop_lingering(&mut self, id: EndpointId) {
        if self
            .socket_of(id)
            .is_some_and(|socket| socket.has_options && socket.connection.is_none())
        {
            net::stop_lingering(self.endpoints[id].fd);
        }
    }
}

impl Part<'_, Descriptors> {
    /// A call has started to connect the socket to `address`, or has succeeded at once. For TCP, success
    /// may only be the outcome of an earlier call.
    pub fn note_connect(&mut self, id: EndpointId, address: &Address, is_in_progress: bool) {
        let all = &mut *self.state;
        let socket = all.socket(id);
        if address.family() == libc::AF_UNSPEC {
            (socket.has_dialled, socket.has_own_peer) = (false, false);
        } else if is_in_progress || socket.protocol != Protocol::Tcp || !socket.has_dialled {
            all.note_connection(id, address);
            let is_refused = all.is_tcp(id) && net::is_refused(all.endpoints[id].fd);
            if all.endpoints[id].is_outside && !is_refused {
                all.note_request(id, self.model.skipped);
                all.endpoints[id].has_only_dialled = true;
            }
        }
    }
}
