//! Requests that the kernel serves by itself: io_uring(7), and io_submit(2).
//!
//! Such a request may end at any time, and may write to memory or to any descriptor. So a ring or a
//! context holds the clock from its first request until it is closed. The exception is a request
//! that only does epoll_ctl(2), which is all that some event loops ask of a ring.

use super::descriptors::{Descriptors, EndpointId};
use super::kind::Kind;
use crate::heap::List;
use crate::sys::ring::Ring;

/// What has been given a request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Server {
    Ring(EndpointId),
    Context(u64),
    /// A ring with no descriptor, whose end the bubble would not see.
    Unknown,
}

#[derive(Default)]
pub(super) struct KernelIo {
    rings: List<(EndpointId, Ring)>,
    busy: List<Server>,
}

impl KernelIo {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.rings.is_empty() && self.busy.is_empty()
    }

    pub fn may_act(&self) -> bool {
        !self.busy.is_empty()
            || self.rings.iter().any(|(_, ring)| ring.has_taken_requests_unasked())
    }

    pub fn remove_ring(&mut self, id: EndpointId) {
        self.rings.retain(|&(other, _)| other != id);
        self.busy.retain(|&server| server != Server::Ring(id));
    }
}

impl Descriptors {
    pub fn add_ring(&mut self, fd: i32, ring: Ring) {
        let id = self.add(fd, Kind::Ring);
        self.expect_unseen_writes();
        self.kernel_io.rings.push((id, ring));
    }

    /// The ring of this endpoint, if the bubble can read it.
    pub fn ring(&self, id: EndpointId) -> Option<&Ring> {
        self.kernel_io.rings.iter().find(|&&(other, _)| other == id).map(|(_, ring)| ring)
    }

    /// A ring is about to move to other memory, and the call may not say which.
    pub fn lose_sight_of_rings(&mut self) {
        while let Some((id, _)) = self.kernel_io.rings.pop() {
            self.note_ring_request(Some(id));
        }
    }

    /// This ring, or else one with no descriptor, may have been given a request.
    pub fn note_ring_request(&mut self, id: Option<EndpointId>) {
        if id.is_none_or(|id| matches!(self.endpoints[id].kind, Kind::Ring | Kind::Other)) {
            self.note_busy(id.map_or(Server::Unknown, Server::Ring));
        }
    }

    pub fn note_context_request(&mut self, context: u64) {
        self.note_busy(Server::Context(context));
    }

    /// io_destroy(2) has returned, which waits for the context's requests.
    pub fn remove_context(&mut self, context: u64) {
        self.kernel_io.busy.retain(|&server| server != Server::Context(context));
    }

    fn note_busy(&mut self, server: Server) {
        self.expect_unseen_writes();
        self.contact.renew();
        self.is_used = true;
        if !self.kernel_io.busy.contains(&server) {
            self.kernel_io.busy.push(server);
        }
    }
}
