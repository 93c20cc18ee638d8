//! Which descriptors hold the clock because their other end is not the bubble's, and what has passed
//! between the bubble and the outside.

use super::descriptors::{Descriptors, EndpointId};
use super::files::Inode;
use super::kind::Kind;
use crate::engine::tree::Page;
use crate::event::Hold;
use crate::heap::List;
use crate::model::SECOND;
use crate::model::tree::news;
use crate::sys::kernel;
use crate::sys::net::Address;
use std::sync::atomic::Ordering::SeqCst;

/// The kernel's limit on epoll instances inside each other.
const DEEPEST_EPOLL: u32 = 5;

/// The real time that the outside gets to answer a request, whatever the patience.
pub const ANSWER_TIME: u64 = 10 * SECOND;

/// A request on a pipe or the like. It outlives its endpoint, since the answer may come on another.
#[derive(Clone, Copy)]
struct Request {
    endpoint: EndpointId,
    /// See [`Descriptors::child_of`].
    child: Option<u32>,
    at: u64,
}

/// Times are real.
#[derive(Default)]
pub(super) struct Contact {
    last: u64,
    /// The last request on each pipe or the like, if it has had no answer. The oldest is first.
    requests: List<Request>,
    /// The outside FIFOs and queues that the bubble has sent to. The reader may answer on one of the
    /// bubble's own, which it can open by name.
    names: List<Inode>,
    /// What the processes of the bubble share, once it has more than one.
    pub page: Option<&'static Page>,
}

impl Contact {
    pub fn renew(&mut self) -> u64 {
        self.last = kernel::real_now();
        self.last
    }

    fn add_request(&mut self, new: Request) {
        self.requests.retain(|old| {
            (old.endpoint, old.child) != (new.endpoint, new.child) && new.at - old.at < ANSWER_TIME
        });
        self.requests.push(new);
    }

    /// An answer ends one request: the endpoint's own, or else the oldest to the same child.
    fn end_request(&mut self, endpoint: EndpointId, child: Option<u32>) {
        let own =
            self.requests.iter().position(|one| (one.endpoint, one.child) == (endpoint, child));
        if let Some(index) = own.or_else(|| self.requests.iter().position(|one| one.child == child))
        {
            self.requests.remove(index as u32);
        }
    }

    /// That FIFO has turned out to have both ends in the bubble.
    pub fn forget_name(&mut self, name: Inode) {
        self.names.retain(|&other| other != name);
    }
}

impl Descriptors {
    pub(super) fn set_outside(&mut self, id: EndpointId, is_outside: bool) {
        let is_outside = is_outside && (self.endpoints[id].is_outside || !self.is_within_tree(id));
        let endpoint = &mut self.endpoints[id];
        if std::mem::replace(&mut endpoint.is_outside, is_outside) == is_outside {
            return;
        }
        if !is_outside {
            return self.outside.retain(|&other| other != id);
        }
        self.outside.push(id);
        if !endpoint.epolls.is_empty() || endpoint.is_watched {
            self.expect_unseen_writes();
        }
    }

    /// Something outside may act on this endpoint, and so on its other end.
    pub(super) fn expose(&mut self, id: EndpointId) {
        for id in self.endpoints[id].peer.into_iter().chain([id]) {
            self.note_crossing(self.endpoints[id].fd);
            self.set_outside(id, !self.endpoints[id].kind.is_file());
        }
    }

    /// The bubble has sent something to the outside on this endpoint, or has started to connect it.
    pub(super) fn note_request(&mut self, id: EndpointId, skipped: u64) {
        let (child, at) = (self.child_of(id), self.contact.renew());
        if let Some(page) = self.contact.page {
            page.has_met_outside.store(true, SeqCst);
            // The answer may be a signal to any process.
            page.news_owed.fetch_or(news::LOOK, SeqCst);
        }
        let endpoint = &mut self.endpoints[id];
        match endpoint.kind {
            Kind::Socket(_) => (endpoint.asked_at, endpoint.has_only_dialled) = (Some(at), false),
            _ => self.contact.add_request(Request { endpoint: id, child, at }),
        }
        endpoint.expected_since.get_or_insert(skipped);
        if let Some(name) = endpoint.kind.name().filter(|name| !self.contact.names.contains(name)) {
            self.contact.names.push(name);
        }
    }

    /// The bubble has received something from the outside on this endpoint.
    pub(super) fn note_answer(&mut self, id: EndpointId) {
        let endpoint = &mut self.endpoints[id];
        self.contact.renew();
        (endpoint.asked_at, endpoint.expected_since) = (None, None);
        if !matches!(endpoint.kind, Kind::Socket(_)) {
            self.contact.end_request(id, self.child_of(id));
        }
    }

    /// When, in real time, the bubble sent the latest request that the outside has not answered.
    pub fn unanswered_since(&self) -> Option<u64> {
        let on_sockets = self.outside.iter().filter_map(|&id| {
            let endpoint = &self.endpoints[id];
            let is_connected = || kernel::poll_one(endpoint.fd, libc::POLLOUT, 0) != 0;
            endpoint.asked_at.filter(|_| !(endpoint.has_only_dialled && is_connected()))
        });
        on_sockets.chain(self.contact.requests.iter().map(|request| request.at)).max()
    }

    /// When, in real time, the outside was last heard from or spoken to. Zero means never.
    pub fn last_contact(&self) -> u64 {
        self.contact.last
    }

    #[inline(always)]
    pub fn has_outside_endpoints(&self) -> bool {
        !self.outside.is_empty()
    }

    /// The descriptor of a connection to the outside that is open.
    pub fn open_connection(&self) -> Option<i32> {
        let is_open = |&&id: &&EndpointId| {
            let endpoint = &self.endpoints[id];
            matches!(endpoint.kind, Kind::Socket(socket) if socket.is_stream)
                && !endpoint.is_output
                && Address::peer(endpoint.fd).is_some()
                && !self.is_spent(id)
        };
        self.outside.iter().find(is_open).map(|&id| self.endpoints[id].fd)
    }

    fn is_awaited(&self, id: EndpointId, depth: u32) -> bool {
        let endpoint = &self.endpoints[id];
        endpoint.waiters + endpoint.pollers != 0
            || (depth < DEEPEST_EPOLL
                && endpoint.epolls.iter().any(|&(epoll, ..)| self.is_awaited(epoll, depth + 1)))
    }

    /// The kernel handles what is typed at a terminal some time later, and may then signal a process.
    fn may_yet_signal(&self, id: EndpointId) -> bool {
        let endpoint = &self.endpoints[id];
        matches!(endpoint.kind, Kind::Terminal)
            && self.contact.page.is_some()
            && endpoint.expected_since.is_some()
            && crate::sys::io::is_controller(endpoint.fd)
    }

    /// Whether a thread waits for something that a stranger could do unasked.
    pub fn is_listening(&self) -> bool {
        self.endpoints.iter().any(|(id, endpoint)| {
            endpoint.kind.listens() && endpoint.peer.is_none() && self.is_awaited(id, 0)
        })
    }

    /// Whether the other end has said all that it ever will.
    pub(super) fn is_spent(&self, id: EndpointId) -> bool {
        let (endpoint, events) = (&self.endpoints[id], libc::POLLIN | libc::POLLOUT);
        endpoint.kind.is_spent(kernel::poll_one(endpoint.fd, events | libc::POLLRDHUP, 0))
    }

    /// Whether [`Self::hold`] may find anything.
    #[inline(always)]
    pub fn has_outside(&self) -> bool {
        self.is_used
            && (!self.outside.is_empty()
                || self.has_shared_state
                || matches!(&self.net.relay, Some(relay) if relay.has_outside_servers())
                || !self.kernel_io.is_empty()
                || !self.contact.names.is_empty()
                || matches!(self.skipped.polled, Some(_)))
    }

    /// Something outside that a thread waits for. Sets `is_stale` if one such has just hung up. It is
    /// asked only while no child holds the clock.
    #[cold]
    pub fn hold(&mut self, is_stale: &mut bool) -> Option<Hold> {
        if std::mem::take(&mut self.has_shared_state) {
            self.learn_members();
            *is_stale |= self.take_back_timers();
        }
        let hold_of = |all: &Self, id| Some(all.endpoints[id].kind.hold(all.endpoints[id].fd));
        for index in (0..self.outside.len()).rev() {
            let id = self.outside[index];
            if !self.is_awaited(id, 0) && !self.may_yet_signal(id) {
                continue;
            }
            if !self.is_spent(id) {
                return hold_of(self, id);
            }
            self.set_outside(id, false);
            *is_stale = true;
        }
        if !self.contact.names.is_empty()
            && let Some((id, _)) = self.endpoints.iter().find(|&(id, endpoint)| {
                endpoint.kind.name().is_some() && self.is_awaited(id, 0) && !self.is_spent(id)
            })
        {
            return hold_of(self, id);
        }
        if let Some(hold) = self.net.relay.as_ref().and_then(|relay| relay.hold()) {
            return Some(hold);
        }
        if self.kernel_io.may_act() { Some(Hold::KernelIo) } else { self.skipped.polled }
    }
}
