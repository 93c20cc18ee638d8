//! The members of the program's epoll instances.

use super::descriptors::{Descriptors, EndpointId};
use super::kind::Kind;
use super::numbers::{all_epoll_changes, epoll_changes};
use crate::heap::List;
use crate::sys::{io, kernel};
use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLLET, EPOLLIN, EPOLLRDHUP, epoll_event};
use std::mem::MaybeUninit;

impl Descriptors {
    /// The kernel has done this `operation` of epoll_ctl(2) for `fd`, a descriptor of `member`.
    pub fn note_control(
        &mut self,
        epoll: EndpointId,
        operation: i32,
        (member, fd): (EndpointId, i32),
        event: Option<epoll_event>,
    ) {
        self.before_poll();
        let endpoint = &mut self.endpoints[member];
        endpoint.is_owed = false;
        endpoint.epolls.retain(|entry| (entry.0, entry.1) != (epoll, fd));
        if operation != EPOLL_CTL_DEL {
            endpoint.epolls.push((epoll, fd, event));
        }
        if let Kind::EventFd(registration) = &mut endpoint.kind {
            let is_plain_edge =
                |event: &epoll_event| event.events as i32 & !EPOLLRDHUP == EPOLLIN | EPOLLET;
            *registration = event
                .filter(is_plain_edge)
                .map(|event| epoll_event { events: EPOLLIN as u32, ..event });
        }
        self.note_interest(member);
    }

    /// Whether the endpoint is in this epoll instance, however deep.
    pub(super) fn is_member(&self, id: EndpointId, epoll: EndpointId) -> bool {
        let parents = &self.endpoints[id].epolls;
        !parents.is_empty()
            && parents.iter().any(|&(parent, ..)| parent == epoll || self.is_member(parent, epoll))
    }

    pub(super) fn remove_epoll(&mut self, id: EndpointId) {
        for &member in self.endpoints.indices().iter() {
            let endpoint = &mut self.endpoints[member];
            endpoint.epolls.retain(|&(epoll, ..)| epoll != id);
            endpoint.is_owed &= !endpoint.epolls.is_empty();
        }
    }

    /// An instance that a thread outside the bubble has changed may have any member, so it is outside.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn notice_epoll_changes(&mut self) {
        if !self.epolls.is_empty() && self.epoll_changes != all_epoll_changes() {
            self.find_changed_epolls();
        }
    }

    #[cold]
    fn find_changed_epolls(&mut self) {
        self.epoll_changes = all_epoll_changes();
        for index in 0..self.epolls.len() {
            let (fd, count) = self.epolls[index];
            if count != epoll_changes(fd)
                && let Some(id) = self.known(fd)
            {
                self.set_outside(id, true);
                self.expect_unseen_writes();
            }
        }
    }

    /// A child shares the bubble's instances, and may have added descriptors that the bubble has too.
    /// Called once no child lives. An instance whose members cannot be read is outside.
    pub(super) fn learn_members(&mut self) {
        let instances: List<i32> = self.epolls.iter().map(|&(fd, _)| fd).collect();
        for &instance in instances.iter() {
            let Some(epoll) = self.known(instance) else { continue };
            let Some(members) = io::epoll_members(instance) else {
                self.set_outside(epoll, true);
                continue;
            };
            for &fd in members.iter() {
                let member = self.known(fd).or_else(|| self.classify(fd, || false));
                // The number may have been the child's own. Only an outside member can hold the clock.
                if let Some(member) = member
                    && self.endpoints[member].is_outside
                    && !self.is_member(member, epoll)
                    && member != epoll
                    && !self.is_member(epoll, member)
                {
                    self.note_control(epoll, EPOLL_CTL_ADD, (member, fd), None);
                }
            }
        }
    }

    /// The descriptor to ask for the instance's events, or `None` if it can have none. To ask changes
    /// nothing else, so unlike [`Self::real`] this causes no look.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn epoll_with_events(&mut self, id: EndpointId) -> Option<i32> {
        self.notice_epoll_changes();
        let endpoint = &self.endpoints[id];
        if self.is_unchanged_since(endpoint.empty_at) { None } else { Some(endpoint.fd) }
    }

    /// Runs `tell`, which tells the kernel of something for which the instance has had a made-up event.
    /// The kernel's own event for that is taken away, where it can be told from any other.
    pub(super) fn without_second_event(&mut self, epoll: EndpointId, tell: impl FnOnce(&mut Self)) {
        let fd = self.endpoints[epoll].fd;
        let is_empty = self.watcher.sees_all_writes && kernel::poll_one(fd, libc::POLLIN, 0) == 0;
        tell(self);
        if is_empty {
            io::epoll_events(fd, &mut [MaybeUninit::uninit()]);
        }
    }

    /// The kernel has said that the instance has no events.
    #[inline(always)]
    pub fn note_no_events(&mut self, id: EndpointId) {
        let endpoint = &mut self.endpoints[id];
        if matches!(endpoint.kind, Kind::Epoll) {
            endpoint.empty_at = self.watcher.changes;
        }
    }
}
