//! What a call that moves data needs to know, and what it leaves to be done.

use super::descriptors::{Descriptors, EndpointId};
use super::kind::{Direction, Kind, Protocol, Route, Socket};
use crate::engine::Part;
use crate::sys::kernel;

impl Descriptors {
    #[inline(always)]
    pub fn route(&self, id: EndpointId, direction: Direction) -> Route {
        self.endpoints[id].kind.route(direction)
    }

    /// How long a blocking call on the endpoint waits.
    #[inline(always)]
    pub fn timeout(&self, id: EndpointId, direction: Direction) -> u64 {
        self.endpoints[id].kind.timeout(direction)
    }

    pub fn is_file(&self, id: EndpointId) -> bool {
        self.endpoints[id].kind.is_file()
    }

    pub fn is_fifo(&self, id: EndpointId) -> bool {
        matches!(self.endpoints[id].kind, Kind::Pipe(Some(_)))
    }

    pub fn is_terminal(&self, id: EndpointId) -> bool {
        matches!(self.endpoints[id].kind, Kind::Terminal)
    }

    pub fn is_tcp(&self, id: EndpointId) -> bool {
        matches!(self.endpoints[id].kind, Kind::Socket(socket) if socket.protocol == Protocol::Tcp)
    }

    pub fn is_blocking(&mut self, id: EndpointId) -> bool {
        let (fd, is_private) = (self.endpoints[id].fd, matches!(self.private_end(id), Some(_)));
        let ask = || kernel::status_flags(fd) & libc::O_NONBLOCK == 0;
        match &mut self.endpoints[id].kind {
            Kind::Socket(Socket { connection: Some(connection), .. }) if is_private => {
                *connection.blocks.get_or_insert_with(ask)
            }
            _ => ask(),
        }
    }

    /// The program has changed the status flags of one of the bubble's own connections.
    pub fn note_flags(&mut self, id: EndpointId) {
        self.socket(id).connection.iter_mut().for_each(|connection| connection.blocks = None);
        // The kernel raises `SIGIO` only for data that passes through it.
        if kernel::status_flags(self.endpoints[id].fd) & libc::O_ASYNC != 0 {
            self.make_public(id);
        }
    }

    /// The endpoint's descriptor, if its other end is outside.
    pub fn outside_descriptor(&self, id: EndpointId) -> Option<i32> {
        let endpoint = &self.endpoints[id];
        endpoint.is_outside.then_some(endpoint.fd)
    }

    /// stdio will use this descriptor without passing a symbol.
    pub fn note_stream(&mut self, fd: i32) {
        self.expect_unseen_writes();
        if let Some(id) = self.known(fd).filter(|&id| self.socket_of(id).is_some()) {
            self.socket(id).has_stream = true;
            self.make_public(id);
            if self.socket(id).protocol == Protocol::Udp {
                self.traffic.add_stream(id);
            }
            self.expect_unseen_datagrams(id);
        }
    }

    /// A descriptor of `passed` has been sent through `socket`: unix(7).
    pub fn note_passed(&mut self, socket: EndpointId, passed: EndpointId) {
        self.share_with_strangers();
        self.has_passed_any = true;
        if self.endpoints[socket].is_outside {
            self.expose(passed);
        }
    }
}

impl Part<'_, Descriptors> {
    /// Accounts for one system call that sent or received on the endpoint, or failed to. Returns whether
    /// it may have given work to a thread of this process that is not in the bubble.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn note_transfer(&mut self, id: EndpointId, direction: Direction, has_moved: bool) -> bool {
        let all = &mut *self.state;
        let endpoint = &mut all.endpoints[id];
        if endpoint.is_output && has_moved {
            endpoint.expected_since = None;
        }
        let is_contact = has_moved && endpoint.is_outside && !endpoint.is_output;
        let is_found = matches!(endpoint.found_as, Some(_)) && !endpoint.is_output;
        let (is_connection, is_udp, is_local) = match &endpoint.kind {
            Kind::Socket(socket) => (
                matches!(socket.connection, Some(_)),
                matches!(socket.protocol, Protocol::Udp),
                socket.is_pair,
            ),
            kind => (false, false, matches!(kind, Kind::Pipe(None) | Kind::Other)),
        };
        let has_sent = has_moved && matches!(direction, Direction::Out);
        all.traffic.fence.is_needed |= is_udp && has_sent;
        if is_contact && has_sent {
            all.note_request(id, self.model.skipped);
        } else if is_contact {
            all.note_answer(id);
        }
        if is_connection {
            self.note_use(id, has_sent);
        }
        has_sent && is_found && is_local
    }
}
