//! How a bubble learns that a descriptor is ready.
//!
//! Each endpoint that a thread has waited on stays registered, edge triggered, with one hidden epoll
//! instance, so a look at all of them is one system call. Even that is skipped while only calls
//! that the bubble sees could make one ready, and there has been none.

use super::descriptors::{Descriptors, EndpointId, READABLE, WRITABLE};
use crate::engine::Part;
use crate::event::Waker;
use crate::model::{Key, Model};
use crate::sys::{io, kernel};
use std::mem::MaybeUninit;

/// A look is made at least this often. No jump rests on it: it only shortens the time until a write
/// by another test's thread, which the bubble assumes not to act, is noticed.
const MOST_SKIPPED_LOOKS: u32 = 256;

/// What an event of the relay has in place of an endpoint.
const RELAY: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Watcher {
    /// The hidden epoll instance.
    pub fd: Option<i32>,
    /// The tree's instance, which watches it, and whether that has had to be given up.
    pub tree: Option<i32>,
    is_too_deep: bool,
    /// How many waits on descriptors there are.
    waits: u32,
    /// Counts the calls that may have made a descriptor ready.
    pub changes: u64,
    looked_at: u64,
    skipped_looks: u32,
    /// Whether only calls that the bubble sees can make a watched descriptor ready.
    pub sees_all_writes: bool,
}

impl Descriptors {
    /// Called when a bubble starts.
    #[inline(always)]
    pub fn restart(&mut self, sees_inline_calls: bool) {
        self.watcher.sees_all_writes = sees_inline_calls;
    }

    /// Something may make a descriptor ready, so the next look must ask the kernel.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn look_again(&mut self) {
        if !matches!(self.deferred, None) {
            self.flush();
        }
        self.watcher.changes += 1;
    }

    /// From now on, every look must ask the kernel.
    pub(super) fn expect_unseen_writes(&mut self) {
        self.look_again();
        self.watcher.sees_all_writes = false;
    }

    #[inline(always)]
    pub fn has_waiters(&self) -> bool {
        self.watcher.waits != 0
    }

    /// The hidden epoll instance, once there is one.
    pub fn watcher(&self) -> Option<i32> {
        self.watcher.fd
    }

    /// Whether the kernel would not let the tree's instance watch it.
    pub fn is_nested_too_deep(&self) -> bool {
        self.watcher.is_too_deep
    }

    /// The tree's instance is now that descriptor, or is not to be used.
    pub fn set_tree_watcher(&mut self, events: Option<i32>) {
        self.watcher.tree = events;
    }

    fn control(&self, operation: i32, id: EndpointId) -> Result<(), i32> {
        let events = READABLE | WRITABLE | libc::EPOLLET as u32;
        let (event, fd) = (libc::epoll_event { events, u64: id.into() }, self.endpoints[id].fd);
        io::control_epoll(self.watcher.fd.unwrap_or(-1), operation, fd, event)
    }

    /// Returns false if the kernel has no room to watch the endpoint.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn watch(&mut self, id: EndpointId) -> bool {
        self.endpoints[id].is_watched || self.start_watching(id)
    }

    /// The relay counts as a wait that never ends. Returns false if the kernel has no room to watch it.
    pub(super) fn watch_relay(&mut self, fd: i32) -> bool {
        self.open_watcher();
        let event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: RELAY };
        let added =
            io::control_epoll(self.watcher.fd.unwrap_or(-1), libc::EPOLL_CTL_ADD, fd, event);
        self.watcher.waits += u32::from(added.is_ok());
        added.is_ok()
    }

    pub(super) fn unwatch_relay(&mut self, fd: i32) {
        let none = libc::epoll_event { events: 0, u64: 0 };
        let _ = io::control_epoll(self.watcher.fd.unwrap_or(-1), libc::EPOLL_CTL_DEL, fd, none);
        self.watcher.waits -= 1;
    }

    fn open_watcher(&mut self) {
        if self.watcher.fd.is_none() {
            let fd = io::new_epoll();
            self.watcher.fd = Some(self.hide_copy(fd)).filter(|&copy| copy >= 0);
            // SAFETY: it has just been opened, and only its copy is kept.
            unsafe { kernel::close(fd) };
        }
    }

    #[cold]
    fn start_watching(&mut self, id: EndpointId) -> bool {
        self.open_watcher();
        let mut added = self.control(libc::EPOLL_CTL_ADD, id);
        if let (Err(libc::EINVAL | libc::ELOOP), Some(tree), Some(own)) =
            (added, self.watcher.tree, self.watcher.fd)
        {
            self.watcher.is_too_deep = true;
            _ = io::control_epoll(
                tree,
                libc::EPOLL_CTL_DEL,
                own,
                libc::epoll_event { events: 0, u64: 0 },
            );
            added = self.control(libc::EPOLL_CTL_ADD, id);
        }
        match added {
            Ok(()) => self.note_interest(id),
            Err(libc::ENOSPC | libc::ENOMEM) => return false,
            // A file that cannot be watched never changes its readiness.
            Err(_) => {}
        }
        self.endpoints[id].is_watched = self.watcher.fd.is_some();
        self.watcher.fd.is_some()
    }

    pub(super) fn unwatch(&mut self, id: EndpointId) -> bool {
        let was_watched = std::mem::take(&mut self.endpoints[id].is_watched);
        if was_watched {
            // The descriptor may have been closed out of sight, which has the same effect.
            let _ = self.control(libc::EPOLL_CTL_DEL, id);
        }
        was_watched
    }

    /// An epoll instance has accepted this endpoint.
    pub(super) fn note_interest(&mut self, id: EndpointId) {
        // It would refuse an ordinary file, so this is one that the kernel changes, as under `/sys`.
        if self.endpoints[id].kind.is_file() {
            self.set_outside(id, true);
        }
        let endpoint = &self.endpoints[id];
        self.watcher.sees_all_writes &=
            !endpoint.is_outside && endpoint.kind.changes_only_in_calls();
        self.look_again();
    }

    /// Whether nothing can have become ready since the count of changes was `count`.
    #[inline(always)]
    pub(super) fn is_unchanged_since(&self, count: u64) -> bool {
        self.watcher.sees_all_writes && self.watcher.changes == count
    }

    /// Whether a call since the last look may have made a descriptor ready that a thread waits on.
    pub fn may_wake_a_waiter(&self) -> bool {
        self.watcher.waits != 0 && self.watcher.changes != self.watcher.looked_at
    }

    /// Wakes the threads whose descriptors are ready.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn collect(&mut self, model: &mut Model) {
        self.notice_epoll_changes();
        if self.has_network_work(model) {
            self.run_network(model);
        }
        if self.is_unchanged_since(self.watcher.looked_at)
            && self.watcher.skipped_looks < MOST_SKIPPED_LOOKS
        {
            self.watcher.skipped_looks += 1;
        } else {
            self.look(model);
        }
    }

    fn look(&mut self, model: &mut Model) {
        const BATCH: usize = 64;
        (self.watcher.looked_at, self.watcher.skipped_looks) = (self.watcher.changes, 0);
        let mut buffer = [const { MaybeUninit::uninit() }; BATCH];
        loop {
            let events = io::epoll_events(self.watcher.fd.unwrap_or(-1), &mut buffer);
            let (mut index, mut has_relayed) = (0, false);
            while index < events.len() {
                let event = events[index];
                index += 1;
                has_relayed |= event.u64 == RELAY;
                let id = event.u64 as EndpointId;
                let Some(endpoint) = self.endpoints.get(id) else { continue };
                if endpoint.is_outside && !endpoint.is_output {
                    self.contact.renew();
                }
                if endpoint.pollers != 0 {
                    model.wake(Key::POLLERS, !0, u32::MAX, Waker::Io);
                }
                model.wake(Key::endpoint(id), event.events, u32::MAX, Waker::Io);
                self.endpoints[id].empty_at = u64::MAX;
            }
            if has_relayed {
                self.on_relay(model, crate::engine::net::Relay::pump);
            } else if events.len() < BATCH {
                return;
            }
        }
    }

    /// Waits in real time, for `timeout` or until a descriptor that a thread waits on is ready. With
    /// `covers_tree`, that thread may be in any process.
    pub fn await_any(&mut self, timeout: u64, covers_tree: bool) {
        let own = self.watcher.fd.filter(|_| self.has_waiters());
        let watcher = self.watcher.tree.filter(|_| covers_tree).or(own);
        kernel::poll_one(watcher.unwrap_or(-1), libc::POLLIN, timeout);
        self.look_again();
    }
}

impl Part<'_, Descriptors> {
    /// A thread is about to block on this endpoint, alone or among others. Its readiness will wake
    /// [`Key::endpoint`] or [`Key::POLLERS`]. Returns false if the kernel has no room to watch it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn start_waiting(&mut self, id: EndpointId, is_alone: bool) -> bool {
        let all = &mut *self.state;
        let endpoint = &mut all.endpoints[id];
        *(if is_alone { &mut endpoint.waiters } else { &mut endpoint.pollers }) += 1;
        all.watcher.waits += 1;
        all.watch(id)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn stop_waiting(&mut self, id: EndpointId, is_alone: bool) {
        let all = &mut *self.state;
        let endpoint = &mut all.endpoints[id];
        *(if is_alone { &mut endpoint.waiters } else { &mut endpoint.pollers }) -= 1;
        all.watcher.waits -= 1;
        if all.may_face_outside(id) {
            all.note_waited(id, self.model.skipped);
        }
    }
}
