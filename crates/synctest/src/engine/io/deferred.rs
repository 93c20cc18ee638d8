//! An event loop's wake-up of itself, kept out of the kernel.
//!
//! Event loops wake themselves through an eventfd that is registered, edge triggered, with their
//! epoll instance, and some do so for every timer. While no other I/O goes on, the write is only
//! counted here and the event is made up. The count reaches the kernel before anything could look.

use super::descriptors::{Descriptors, EndpointId, READABLE};
use super::kind::Kind;
use crate::engine::Part;
use crate::event::Waker;
use crate::model::{Key, Model};
use crate::sys::io;

#[derive(Clone, Copy)]
pub(super) struct Deferred {
    counter: EndpointId,
    epoll: EndpointId,
    count: u64,
    /// The event, until it has been reported.
    event: Option<libc::epoll_event>,
}

impl Descriptors {
    #[inline(always)]
    fn defer(&mut self, model: &mut Model, counter: EndpointId, count: u64) -> bool {
        let endpoint = &self.endpoints[counter];
        let Kind::EventFd(Some(event)) = endpoint.kind else { return false };
        if !self.watcher.sees_all_writes
            || count != 1
            || endpoint.epolls.len() != 1
            || endpoint.waiters + endpoint.pollers != 0
        {
            return false;
        }
        let (epoll, ..) = endpoint.epolls[0];
        let instance = &self.endpoints[epoll];
        if instance.pollers != 0 || !instance.epolls.is_empty() {
            return false;
        }
        match &mut self.deferred {
            Some(deferred) if deferred.counter == counter => {
                (deferred.count, deferred.event) = (deferred.count + count, Some(event));
            }
            Some(_) => return false,
            None => self.deferred = Some(Deferred { counter, epoll, count, event: Some(event) }),
        }
        if instance.waiters != 0 {
            model.wake(Key::endpoint(epoll), READABLE, u32::MAX, Waker::Thread(model.number()));
        }
        true
    }

    /// The event that a deferred write owes to this epoll instance.
    #[inline(always)]
    pub fn take_deferred(&mut self, epoll: EndpointId) -> Option<libc::epoll_event> {
        let Some(deferred) = &mut self.deferred else { return None };
        let event = if deferred.epoll == epoll { deferred.event } else { return None };
        deferred.event = None;
        event
    }

    pub(super) fn flush(&mut self) {
        let Some(Deferred { counter, epoll, count, event }) =
            self.deferred.take().filter(|deferred| self.is_current(deferred.counter))
        else {
            return;
        };
        let add = |all: &mut Self| io::add_to_counter(all.endpoints[counter].fd, count);
        if event.is_none() { self.without_second_event(epoll, add) } else { add(self) }
    }
}

impl Part<'_, Descriptors> {
    /// Takes a write of `count` to an eventfd. Returns false if it must go to the kernel.
    #[inline(always)]
    pub fn defer(&mut self, counter: EndpointId, count: u64) -> bool {
        self.state.defer(self.model, counter, count)
    }
}
