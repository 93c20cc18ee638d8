//! How a bubble learns that a descriptor is ready.
//!
//! Each endpoint that a thread has waited on stays registered, edge triggered, with one hidden epoll
//! instance, so a look at all of them is one system call. Even that is skipped while only calls
//! that the bubble sees could make one ready, and there has been none.

use super::descriptors::{Descriptors, EndpointId, Kind, READABLE, WRITABLE};
use crate::event::Waker;
use crate::model::{Key, Model};
use crate::sys::kernel::{self, raw};

/// A look is made at least this often, even if nothing that the bubble saw could have changed.
const MOST_SKIPPED_LOOKS: u32 = 256;

impl Descriptors {
    fn control(&self, operation: i32, id: EndpointId) {
        let events = READABLE | WRITABLE | libc::EPOLLET as u32;
        let (event, fd) = (libc::epoll_event { events, u64: id.into() }, self.endpoints[id].fd);
        // SAFETY: the event is whole. A file that cannot be watched is always ready.
        unsafe { raw!(SYS_epoll_ctl, self.watcher.unwrap_or(-1), operation, fd, &raw const event) };
    }

    /// Returns false if the process has no descriptor left for the hidden epoll instance.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn watch(&mut self, id: EndpointId) -> bool {
        self.endpoints[id].is_watched || self.start_watching(id)
    }

    #[cold]
    fn start_watching(&mut self, id: EndpointId) -> bool {
        if self.watcher.is_none() {
            // SAFETY: takes no pointers.
            let fd = unsafe { raw!(SYS_epoll_create1, libc::EPOLL_CLOEXEC) } as i32;
            self.watcher = Some(self.hide_copy(fd)).filter(|&copy| copy >= 0);
            kernel::close(fd);
        }
        self.control(libc::EPOLL_CTL_ADD, id);
        self.endpoints[id].is_watched = self.watcher.is_some();
        self.note_interest(id);
        self.watcher.is_some()
    }

    pub(super) fn unwatch(&mut self, id: EndpointId) -> bool {
        let was_watched = std::mem::take(&mut self.endpoints[id].is_watched);
        if was_watched {
            self.control(libc::EPOLL_CTL_DEL, id);
        }
        was_watched
    }

    /// Somebody waits for this endpoint, directly or through an epoll instance.
    pub fn note_interest(&mut self, id: EndpointId) {
        let endpoint = &self.endpoints[id];
        self.sees_all_writes &= !endpoint.is_outside
            && match endpoint.kind {
                Kind::Epoll | Kind::EventFd(_) | Kind::Timer(_) => true,
                Kind::Socket(socket) => socket.is_pair,
                _ => false,
            };
        self.touch();
    }

    /// Whether nothing can have become ready since the count of changes was `count`.
    #[inline(always)]
    pub fn is_unchanged_since(&self, count: u64) -> bool {
        self.sees_all_writes && self.changes == count
    }

    /// Whether a call since the last look may have made a descriptor ready that a thread waits on.
    pub fn may_wake_a_waiter(&self) -> bool {
        self.waiting != 0 && self.changes != self.looked_at
    }

    /// Wakes the threads whose descriptors are ready. Returns whether one of those is outside.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn collect(&mut self, model: &mut Model) -> bool {
        if self.is_unchanged_since(self.looked_at) && self.skipped_looks < MOST_SKIPPED_LOOKS {
            self.skipped_looks += 1;
            return false;
        }
        self.look(model)
    }

    fn look(&mut self, model: &mut Model) -> bool {
        const BATCH: usize = 64;
        (self.looked_at, self.skipped_looks) = (self.changes, 0);
        let mut events = [const { std::mem::MaybeUninit::<libc::epoll_event>::uninit() }; BATCH];
        let mut heard = false;
        loop {
            // SAFETY: the buffer is as long as stated.
            let count = unsafe {
                raw!(SYS_epoll_pwait, self.watcher.unwrap_or(-1), &raw mut events, BATCH)
            };
            let mut index = 0;
            while index < count {
                // SAFETY: the kernel filled the first `count`.
                let event = unsafe { events[index as usize].assume_init() };
                index += 1;
                let id = event.u64 as EndpointId;
                let Some(endpoint) = self.endpoints.get(id) else { continue };
                heard |= endpoint.is_outside;
                if endpoint.pollers != 0 {
                    model.wake(Key::POLLERS, !0, u32::MAX, Waker::Io);
                }
                model.wake(Key::endpoint(id), event.events, u32::MAX, Waker::Io);
                self.endpoints[id].empty_at = u64::MAX;
            }
            if count < BATCH as isize {
                return heard;
            }
        }
    }

    /// Waits in real time, for `timeout` or until a descriptor that a thread waits on is ready.
    pub fn await_any(&mut self, timeout: u64) {
        kernel::poll_one(
            self.watcher.filter(|_| self.waiting != 0).unwrap_or(-1),
            libc::POLLIN,
            timeout,
        );
        self.touch();
    }
}
