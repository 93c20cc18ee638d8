//! Which descriptors hold the clock because their other end is not the bubble's.

use super::descriptors::{Descriptors, EndpointId, Kind};
use super::sockets::Protocol;
use crate::event::Hold;
use crate::model::SECOND;
use crate::sys::kernel;

/// A program that polls an outside descriptor between sleeps is waiting for it too. Each poll
/// holds the clock this long.
pub const POLL_HOLD: u64 = SECOND;
/// The kernel's limit on epoll instances inside each other.
const DEEPEST_EPOLL: u32 = 5;

impl Descriptors {
    pub fn set_outside(&mut self, id: EndpointId, is_outside: bool) {
        if std::mem::replace(&mut self.endpoints[id].is_outside, is_outside) == is_outside {
            return;
        }
        if is_outside {
            self.outside.push(id);
            let endpoint = &self.endpoints[id];
            self.sees_all_writes &=
                endpoint.epolls.is_empty() && endpoint.waiters + endpoint.pollers == 0;
        } else {
            self.outside.retain(|&other| other != id);
        }
    }

    /// From now on, another process may keep open what the bubble closes, and write to it.
    pub fn share_with_strangers(&mut self) {
        self.touch();
        self.sharings += 1;
        (self.may_have_sharers, self.sees_all_writes) = (true, false);
    }

    /// A call that could not wait found this endpoint not ready.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn note_poll(&mut self, id: EndpointId) {
        let endpoint = &self.endpoints[id];
        if endpoint.is_outside && endpoint.epolls.is_empty() {
            self.note_outside_poll(id);
        }
    }

    pub fn note_outside_poll(&mut self, id: EndpointId) {
        self.endpoints[id].polled_at = Some(kernel::real_now());
    }

    /// stdio will use this descriptor without passing a symbol.
    pub fn note_stream(&mut self, fd: i32) {
        self.touch();
        self.sees_all_writes = false;
        if let Some(id) =
            self.known(fd).filter(|&id| matches!(self.endpoints[id].kind, Kind::Socket(_)))
        {
            self.traffic.streams.push(id);
        }
    }

    fn is_awaited(&self, id: EndpointId, depth: u32) -> bool {
        let endpoint = &self.endpoints[id];
        endpoint.waiters + endpoint.pollers != 0
            || endpoint.polled_at.is_some_and(|at| kernel::real_now() - at < POLL_HOLD)
            || (depth < DEEPEST_EPOLL
                && endpoint.epolls.iter().any(|&epoll| self.is_awaited(epoll, depth + 1)))
    }

    /// Whether an outside endpoint is a member of this epoll instance, however deep.
    pub fn has_outside_member(&self, epoll: EndpointId) -> bool {
        fn is_within(all: &Descriptors, id: EndpointId, epoll: EndpointId) -> bool {
            all.endpoints[id]
                .epolls
                .iter()
                .any(|&parent| parent == epoll || is_within(all, parent, epoll))
        }
        self.outside.iter().any(|&id| is_within(self, id, epoll))
    }

    pub fn is_listening(&self) -> bool {
        self.endpoints.iter().any(|(id, endpoint)| {
            let listens = match endpoint.kind {
                Kind::Socket(socket) => socket.bound.is_some() && endpoint.peer.is_none(),
                kind => matches!(kind, Kind::Listener),
            };
            listens && self.is_awaited(id, 0)
        })
    }

    /// Whether the other end has said all that it ever will.
    pub(super) fn is_spent(&self, id: EndpointId) -> bool {
        use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLRDHUP};
        let endpoint = &self.endpoints[id];
        let ready = kernel::poll_one(endpoint.fd, POLLIN | POLLOUT | POLLRDHUP, 0);
        let has = |events: i16| ready & events == events;
        has(POLLNVAL)
            || has(POLLHUP)
            || match endpoint.kind {
                Kind::Socket(socket) => {
                    socket.protocol != Protocol::Udp && has(POLLRDHUP | POLLOUT)
                }
                Kind::Pipe(_) => has(POLLERR),
                Kind::Process => has(POLLIN),
                _ => false,
            }
    }

    /// An outside endpoint that a thread waits on. Sets `is_stale` if one has just hung up.
    #[cold]
    pub fn hold(&mut self, is_stale: &mut bool) -> Option<Hold> {
        for index in (0..self.outside.len()).rev() {
            let id = self.outside[index];
            if !self.is_awaited(id, 0) {
                continue;
            }
            if self.is_spent(id) {
                self.set_outside(id, false);
                *is_stale = true;
                continue;
            }
            let endpoint = &self.endpoints[id];
            match endpoint.kind {
                Kind::Socket(_) => return Some(Hold::Socket(endpoint.fd)),
                Kind::Pipe(_) => return Some(Hold::Pipe(endpoint.fd)),
                Kind::Terminal => return Some(Hold::Terminal(endpoint.fd)),
                _ => return Some(Hold::Descriptor(endpoint.fd)),
            }
        }
        None
    }
}
