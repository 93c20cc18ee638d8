//! The descriptors that a bubble has used, and how it learns that one is ready.
//!
//! Descriptors stay real. An *endpoint* is what the bubble knows about one open file, however many
//! descriptors refer to it. Each endpoint that a thread has waited on stays registered, edge
//! triggered, with one hidden epoll instance, so a look at all of them is one system call.

use super::deferred::Deferred;
use super::files::Inode;
use super::sockets::{Protocol, Socket, Sockets};
use super::traffic::Traffic;
use crate::event::Waker;
use crate::heap::{List, Slab};
use crate::model::{Key, Model};
use crate::sys::kernel::{self, raw};
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

pub type EndpointId = u32;

pub const READABLE: u32 = (libc::EPOLLIN | libc::EPOLLPRI | libc::EPOLLRDHUP | TROUBLE) as u32;
pub const WRITABLE: u32 = (libc::EPOLLOUT | TROUBLE) as u32;
const TROUBLE: i32 = libc::EPOLLERR | libc::EPOLLHUP;

/// Hidden descriptors go past those that programs name, and below 64 if there is room: to grow the
/// table of a process with threads takes the kernel milliseconds.
const FIRST_HIDDEN: i32 = 48;
/// A look is made at least this often, even if nothing that the bubble saw could have changed.
const MOST_SKIPPED_LOOKS: u32 = 256;

/// How often each descriptor number has been closed, by any thread of the process.
static CLOSES: [AtomicU32; 1 << 20] = [const { AtomicU32::new(0) }; _];

#[inline(always)]
fn closes(fd: i32) -> &'static AtomicU32 {
    &CLOSES[fd as usize % CLOSES.len()]
}

/// Tells every bubble that what it knows about this number is about to be out of date.
#[inline(always)]
pub fn note_close(fd: i32) {
    closes(fd).store(closes(fd).load(Relaxed).wrapping_add(1), Relaxed);
}

/// The descriptors that the harness keeps for itself, or -1.
static PROTECTED: [AtomicI32; 4] = [const { AtomicI32::new(-1) }; _];

/// Keeps the threads of any bubble from closing `fd`, as programs that close everything would.
pub fn protect(fd: i32) {
    let is_kept =
        PROTECTED.iter().any(|slot| slot.compare_exchange(-1, fd, Relaxed, Relaxed).is_ok());
    assert!(is_kept, "the harness keeps only a few descriptors");
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// Anything that never makes a caller wait. Regular files have their inode.
    File(Option<Inode>),
    /// `/dev/random` or `/dev/urandom`.
    Entropy,
    Pipe(Inode),
    Terminal,
    Socket(Socket),
    Epoll,
    /// With its registration, if that is edge triggered and its only one.
    EventFd(Option<libc::epoll_event>),
    /// A timerfd, and its alarm.
    Timer(u32),
    /// An inotify instance or a signalfd.
    Listener,
    /// A pidfd.
    Process,
    Other,
}

pub struct Endpoint {
    pub kind: Kind,
    /// One of its descriptors.
    pub fd: i32,
    descriptors: u32,
    /// Calls that are blocked on it. They keep it open, as they would in the kernel.
    users: u32,
    /// Threads that wait on it alone, and among other descriptors.
    pub waiters: u32,
    pub pollers: u32,
    /// The epoll instances that it is registered with.
    pub epolls: List<EndpointId>,
    is_watched: bool,
    /// Whether something that is not the bubble's can make it ready.
    pub is_outside: bool,
    /// When, in real time, it was last found not ready by a call that could not wait.
    pub polled_at: Option<u64>,
    /// The other end of a pipe or connection, while the bubble has that open.
    pub peer: Option<EndpointId>,
    pub has_file_lock: bool,
    /// The count of sharings when it was made.
    sharings: u32,
    /// For an epoll instance, the count of changes when it was last found to have no events.
    pub empty_at: u64,
}

#[derive(Default)]
pub struct Descriptors {
    /// By descriptor: its endpoint, and its count of closes when that was found.
    table: List<Option<(EndpointId, u32)>>,
    pub endpoints: Slab<Endpoint>,
    /// The endpoints that are outside and may yet become ready.
    pub outside: List<EndpointId>,
    pub sockets: Sockets,
    pub traffic: Traffic,
    /// The alarms of timerfds that have been closed.
    pub orphaned_alarms: List<u32>,
    pub(super) deferred: Option<Deferred>,
    pub(super) hidden: List<i32>,
    watcher: Option<i32>,
    /// How many threads wait on descriptors.
    pub waiting: u32,
    /// Counts the calls that may have made a descriptor ready.
    pub changes: u64,
    looked_at: u64,
    skipped_looks: u32,
    /// Whether only calls that the bubble sees can make a watched descriptor ready.
    pub sees_all_writes: bool,
    /// Counts the times that another process may have got copies of the open descriptors.
    pub(super) sharings: u32,
    /// Whether such a process may be alive. A pipe or Unix stream shows for itself, by hanging up.
    pub may_have_sharers: bool,
    /// Whether a descriptor may have been sent to a process that is no child.
    pub has_passed_any: bool,
}

impl Descriptors {
    #[inline(always)]
    pub fn is_unused(&self) -> bool {
        self.table.is_empty() && self.hidden.is_empty()
    }

    /// Called before a call that looks at a descriptor or may make one ready.
    #[inline(always)]
    pub fn touch(&mut self) {
        if !matches!(self.deferred, None) {
            self.flush();
        }
        self.changes += 1;
    }

    /// The endpoint of a descriptor that the bubble has met, and that has not been closed since.
    #[inline(always)]
    pub fn known(&self, fd: i32) -> Option<EndpointId> {
        if fd as u32 >= self.table.len() {
            return None;
        }
        match self.table[fd as u32] {
            Some((id, count)) if count == closes(fd).load(Relaxed) => Some(id),
            _ => None,
        }
    }

    pub fn is_current(&self, id: EndpointId) -> bool {
        self.known(self.endpoints[id].fd) == Some(id)
    }

    pub fn is_hidden(&self, fd: i32) -> bool {
        !self.hidden.is_empty() && self.hidden.contains(&fd)
    }

    /// Whether the program must be told that `fd` is not open.
    pub fn is_forbidden(&self, fd: i32) -> bool {
        self.is_hidden(fd) || PROTECTED.iter().any(|slot| slot.load(Relaxed) == fd)
    }

    /// One more than the highest descriptor that the bubble knows or hides.
    pub fn limit(&self) -> u32 {
        let own =
            PROTECTED.iter().map(|slot| slot.load(Relaxed)).chain(self.hidden.iter().copied());
        own.map(|fd| (fd + 1) as u32).fold(self.table.len(), u32::max)
    }

    pub fn add(&mut self, fd: i32, kind: Kind) -> EndpointId {
        self.forget(fd);
        let id = self.endpoints.insert(Endpoint {
            kind,
            fd,
            descriptors: 0,
            users: 0,
            waiters: 0,
            pollers: 0,
            epolls: List::new(),
            is_watched: false,
            is_outside: false,
            polled_at: None,
            peer: None,
            has_file_lock: false,
            sharings: self.sharings,
            empty_at: u64::MAX,
        });
        self.alias(fd, id);
        id
    }

    /// Makes `fd`, which the bubble has forgotten, another descriptor of this endpoint.
    pub fn alias(&mut self, fd: i32, id: EndpointId) {
        while self.table.len() <= fd as u32 {
            self.table.push(None);
        }
        self.table[fd as u32] = Some((id, closes(fd).load(Relaxed)));
        self.endpoints[id].descriptors += 1;
    }

    pub fn pair(&mut self, one: EndpointId, other: EndpointId) {
        for (id, peer) in [(one, other), (other, one)] {
            self.endpoints[id].peer = Some(peer);
            self.set_outside(id, false);
        }
    }

    /// Called before `fd` is closed, or once it is found to have been.
    pub fn forget(&mut self, fd: i32) {
        self.touch();
        let is_open = self.known(fd).is_some();
        let Some((id, _)) = self.table.get_mut(fd as usize).and_then(Option::take) else { return };
        let endpoint = &mut self.endpoints[id];
        endpoint.descriptors -= 1;
        if endpoint.fd != fd {
            return;
        }
        let (descriptors, users) = (endpoint.descriptors, endpoint.users);
        let was_watched = self.unwatch(id);
        let has = |entry: &Option<(EndpointId, u32)>| entry.is_some_and(|(other, _)| other == id);
        self.endpoints[id].fd = match () {
            () if descriptors != 0 => self.table.iter().position(has).map_or(-1, |fd| fd as i32),
            () if users != 0 => {
                if is_open {
                    self.hide_copy(fd)
                } else {
                    -1
                }
            }
            () => return self.remove(id),
        };
        if was_watched {
            self.watch(id);
        }
    }

    /// Whether another process may keep the endpoint open once the bubble has closed it.
    pub(super) fn may_live_on(&self, id: EndpointId) -> bool {
        let endpoint = &self.endpoints[id];
        let hangs_up = match endpoint.kind {
            Kind::Socket(socket) => socket.is_stream && socket.protocol == Protocol::Unix,
            _ => true,
        };
        endpoint.sharings != self.sharings
            && (hangs_up || self.may_have_sharers || self.has_passed_any)
    }

    fn remove(&mut self, id: EndpointId) {
        let may_live_on = self.may_live_on(id);
        self.set_outside(id, false);
        match self.endpoints[id].kind {
            Kind::Socket(_) => self.remove_socket(id),
            Kind::Timer(alarm) => self.orphaned_alarms.push(alarm),
            Kind::Epoll => {
                for &member in self.endpoints.indices().iter() {
                    self.endpoints[member].epolls.retain(|&epoll| epoll != id);
                }
            }
            _ => {}
        }
        if let Some(peer) = self.endpoints.remove(id).peer {
            self.endpoints[peer].peer = None;
            self.set_outside(peer, may_live_on);
        }
    }

    /// Keeps the endpoint open until [`Self::release`], whoever closes its descriptors.
    #[inline(always)]
    pub fn retain(&mut self, id: EndpointId) {
        self.endpoints[id].users += 1;
    }

    #[inline(always)]
    pub fn release(&mut self, id: EndpointId) {
        let endpoint = &mut self.endpoints[id];
        endpoint.users -= 1;
        if endpoint.users == 0 && endpoint.descriptors == 0 {
            let fd = endpoint.fd;
            self.unwatch(id);
            self.remove(id);
            self.hidden.retain(|&other| other != fd);
            kernel::close(fd);
            self.touch();
        }
    }

    /// A copy of `fd` that the program cannot close.
    pub(super) fn hide_copy(&mut self, fd: i32) -> i32 {
        // SAFETY: takes no pointers.
        let copy = |first: i32| unsafe { raw!(SYS_fcntl, fd, libc::F_DUPFD_CLOEXEC, first) } as i32;
        let copy = Some(copy(FIRST_HIDDEN)).filter(|&copy| copy >= 0).unwrap_or_else(|| copy(0));
        self.hidden.push(copy);
        copy
    }

    /// Moves a hidden descriptor out of the way of a program that wants its number.
    pub fn vacate(&mut self, fd: i32) {
        let moved = self.hide_copy(fd);
        self.hidden.retain(|&other| other != fd);
        for own in [&mut self.watcher, &mut self.traffic.fence] {
            *own = own.map(|own| if own == fd { moved } else { own });
        }
        let owner = self.endpoints.iter().find(|(_, endpoint)| endpoint.fd == fd).map(|(id, _)| id);
        if let Some(id) = owner {
            self.endpoints[id].fd = moved;
        }
    }

    fn control(&self, operation: i32, id: EndpointId) {
        let events = READABLE | WRITABLE | libc::EPOLLET as u32;
        let (event, fd) = (libc::epoll_event { events, u64: id.into() }, self.endpoints[id].fd);
        // SAFETY: the event is whole. A file that cannot be watched is always ready.
        unsafe { raw!(SYS_epoll_ctl, self.watcher.unwrap_or(-1), operation, fd, &raw const event) };
    }

    /// Returns false if the process has no descriptor left for the hidden epoll instance.
    #[inline(always)]
    pub fn watch(&mut self, id: EndpointId) -> bool {
        self.endpoints[id].is_watched || self.start_watching(id)
    }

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

    fn unwatch(&mut self, id: EndpointId) -> bool {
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

    /// Wakes the threads whose descriptors are ready. Returns whether one of those is outside.
    #[inline(always)]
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

    pub(super) fn hand_back(&mut self) {
        self.touch();
        for &id in self.endpoints.indices().iter() {
            if self.is_current(id) {
                self.restore_options(id);
            }
        }
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        self.hidden.iter().for_each(|&fd| kernel::close(fd));
    }
}
