//! The descriptors that a bubble has used.
//!
//! Descriptors stay real. An *endpoint* is what the bubble knows about one open file, however many
//! descriptors refer to it.

use super::deferred::Deferred;
use super::files::Inode;
use super::numbers::{closes, protected};
use super::sockets::{Protocol, Socket, Sockets};
use super::traffic::Traffic;
use crate::heap::{List, Slab};
use crate::sys::kernel::{self, raw};

pub type EndpointId = u32;

pub const READABLE: u32 = (libc::EPOLLIN | libc::EPOLLPRI | libc::EPOLLRDHUP) as u32 | TROUBLE;
pub const WRITABLE: u32 = libc::EPOLLOUT as u32 | TROUBLE;
pub const TROUBLE: u32 = (libc::EPOLLERR | libc::EPOLLHUP) as u32;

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
    pub(super) is_watched: bool,
    /// Whether something that is not the bubble's can make it ready.
    pub is_outside: bool,
    /// When, in real time, it was last found not ready by a call that could not wait.
    pub polled_at: Option<u64>,
    /// The other end of a pipe or connection, while the bubble has that open.
    pub peer: Option<EndpointId>,
    pub has_file_lock: bool,
    /// For a socket that the bubble did not see being made, what it was found to be.
    pub found_as: Option<Inode>,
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
    pub(super) watcher: Option<i32>,
    /// How many threads wait on descriptors.
    pub waiting: u32,
    /// Counts the calls that may have made a descriptor ready.
    pub changes: u64,
    pub(super) looked_at: u64,
    pub(super) skipped_looks: u32,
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
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn touch(&mut self) {
        if !matches!(self.deferred, None) {
            self.flush();
        }
        self.changes += 1;
    }

    /// The endpoint of a descriptor that the bubble has met, and that has not been closed since.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn known(&self, fd: i32) -> Option<EndpointId> {
        if fd as u32 >= self.table.len() {
            return None;
        }
        match self.table[fd as u32] {
            Some((id, count)) if count == closes(fd) => Some(id),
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
        self.is_hidden(fd) || protected().any(|own| own == fd)
    }

    /// One more than the highest descriptor that the bubble knows or hides.
    pub fn limit(&self) -> u32 {
        let own = protected().chain(self.hidden.iter().copied());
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
            found_as: None,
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
        self.table[fd as u32] = Some((id, closes(fd)));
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

    /// Whether the kernel tells the other end at once when the last descriptor of this one closes.
    fn hangs_up(&self, id: EndpointId) -> bool {
        match self.endpoints[id].kind {
            Kind::Socket(socket) => socket.is_stream && socket.protocol == Protocol::Unix,
            _ => true,
        }
    }

    /// Whether a child may keep the endpoint open once the bubble has closed it.
    pub(super) fn may_live_on(&self, id: EndpointId) -> bool {
        self.endpoints[id].sharings != self.sharings
            && (self.hangs_up(id) || self.may_have_sharers || self.has_passed_any)
    }

    fn remove(&mut self, id: EndpointId) {
        let (may_live_on, hangs_up) = (self.may_live_on(id), self.hangs_up(id));
        self.set_outside(id, false);
        self.traffic.closing.retain(|&(other, _)| other != id);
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
            if hangs_up && !may_live_on {
                self.traffic.closing.push((peer, None));
            }
        }
    }

    /// Keeps the endpoint open until [`Self::release`], whoever closes its descriptors.
    #[inline(always)]
    pub fn retain(&mut self, id: EndpointId) {
        self.endpoints[id].users += 1;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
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
        let copy =
            Some(copy(kernel::FIRST_HIDDEN)).filter(|&copy| copy >= 0).unwrap_or_else(|| copy(0));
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

    pub fn hand_back(&mut self) {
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
