//! The descriptors that a bubble has used.
//!
//! Descriptors stay real. An *endpoint* is what the bubble knows about one open file, however many
//! descriptors refer to it.

use super::deferred::Deferred;
use super::files::Inode;
use super::kernel_io::KernelIo;
use super::kind::Kind;
use super::network::Net;
use super::numbers::{closes, epoll_changes, note_close, protected};
use super::outside::Contact;
use super::readiness::Watcher;
use super::skipped::Skipped;
use super::sockets::Sockets;
use super::traffic::Traffic;
use crate::event::{HOME, HostNumber};
use crate::heap::{List, Slab};
use crate::model::net::Queue;
use crate::sys::{io, kernel};

pub type EndpointId = u32;

pub const READABLE: u32 = (libc::EPOLLIN | libc::EPOLLPRI | libc::EPOLLRDHUP) as u32 | TROUBLE;
pub const WRITABLE: u32 = libc::EPOLLOUT as u32 | TROUBLE;
pub const TROUBLE: u32 = (libc::EPOLLERR | libc::EPOLLHUP) as u32;

/// What has happened to the timerfd of an alarm.
#[derive(Clone, Copy)]
pub enum TimerChange {
    Closed(u32),
    /// The children that could set it have gone.
    Unshared(u32),
}

pub(super) struct Endpoint {
    pub kind: Kind,
    /// One of its descriptors.
    pub fd: i32,
    descriptors: u32,
    /// Calls that are blocked on it. They keep it open, as they would in the kernel.
    users: u32,
    /// Threads that wait on it alone, and among other descriptors.
    pub waiters: u32,
    pub pollers: u32,
    /// The epoll instances that it is registered with, under which descriptor, and for what.
    pub epolls: List<(EndpointId, i32, Option<libc::epoll_event>)>,
    /// For an epoll instance, the members that owe it a made-up event, and whether this is one.
    pub owed: Queue<EndpointId>,
    pub is_owed: bool,
    pub is_watched: bool,
    /// Whether something that is not the bubble's can make it ready.
    pub is_outside: bool,
    /// Whether it is the standard output or error that the process was given.
    pub is_output: bool,
    /// When, in real time, it last sent a request to the outside that has had no answer.
    pub asked_at: Option<u64>,
    /// Whether that request was a connect, which is answered when the handshake ends.
    pub has_only_dialled: bool,
    /// How much time the clock had skipped when the bubble began to expect something of it.
    pub expected_since: Option<u64>,
    /// The other end of a pipe or connection, while the bubble has that open.
    pub peer: Option<EndpointId>,
    /// Whether it has a file lock of each [`LockKind`](super::LockKind).
    pub locks: [bool; 2],
    /// The host of the thread that last took one.
    pub lock_host: HostNumber,
    /// If the bubble did not see it being made and it is no file, what it was found to be.
    pub found_as: Option<Inode>,
    /// The count of sharings when it was made.
    sharings: u32,
    /// For an epoll instance, the count of changes when it was last found to have no events.
    pub empty_at: u64,
}

#[derive(Default)]
pub struct Descriptors {
    /// Whether the bubble has met a descriptor, or given the kernel a request.
    pub(super) is_used: bool,
    /// By descriptor: its endpoint, and its count of closes when that was found.
    table: List<Option<(EndpointId, u32)>>,
    pub(super) endpoints: Slab<Endpoint>,
    /// The endpoints that are outside and may yet become ready.
    pub(super) outside: List<EndpointId>,
    /// Each descriptor of an epoll instance, with its count of changes from outside.
    pub(super) epolls: List<(i32, u32)>,
    /// The sum of such counts for the whole process, when they were last compared.
    pub(super) epoll_changes: u32,
    /// Whether a child may have changed one of those, or a timerfd, since they were last read.
    pub(super) has_shared_state: bool,
    /// The message queues that the bubble has made.
    pub(super) queues: List<Inode>,
    /// What the alarms have yet to learn about their timerfds.
    timer_changes: List<TimerChange>,
    /// The bubble's own descriptors, which the program cannot close.
    pub(super) hidden: List<i32>,
    /// Counts the times that another process may have got copies of the open descriptors.
    sharings: u32,
    /// Whether a child that has such copies may be alive.
    may_have_sharers: bool,
    /// Whether a descriptor has been sent through a socket.
    pub(super) has_passed_any: bool,
    pub(super) watcher: Watcher,
    pub(super) deferred: Option<Deferred>,
    pub(super) sockets: Sockets,
    pub(super) net: Net,
    pub(super) traffic: Traffic,
    pub(super) contact: Contact,
    pub(super) skipped: Skipped,
    pub(super) kernel_io: KernelIo,
}

impl Descriptors {
    #[inline(always)]
    pub fn is_unused(&self) -> bool {
        !self.is_used
    }

    /// The endpoint's descriptor, for a system call that looks at it or may make something ready.
    #[inline(always)]
    pub fn real(&mut self, id: EndpointId) -> i32 {
        self.look_again();
        self.endpoints[id].fd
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

    /// Whether the program must be told that `fd` is not open.
    pub fn is_forbidden(&self, fd: i32) -> bool {
        (!self.hidden.is_empty() && self.hidden.contains(&fd))
            || protected().any(|own| own == fd)
            || matches!(&self.net.relay, Some(relay) if relay.keeps(fd))
    }

    /// One more than the highest descriptor that the bubble knows or hides.
    pub fn limit(&self) -> u32 {
        let own = protected().chain(self.hidden.iter().copied());
        let relay = self.net.relay.as_ref().map_or(0, |relay| relay.limit());
        own.map(|fd| (fd + 1).max(0) as u32).fold(self.table.len().max(relay), u32::max)
    }

    /// Adds a descriptor that has just been made.
    pub fn add(&mut self, fd: i32, kind: Kind) -> EndpointId {
        let id = self.insert(fd, kind);
        self.add_copy(fd, id);
        self.set_outside(id, kind.starts_outside());
        id
    }

    /// Adds an endpoint for a hidden descriptor, which is closed when the endpoint is released.
    pub(super) fn add_hidden(&mut self, fd: i32, kind: Kind) -> EndpointId {
        let id = self.insert(fd, kind);
        self.retain(id);
        id
    }

    fn insert(&mut self, fd: i32, kind: Kind) -> EndpointId {
        self.endpoints.insert(Endpoint {
            kind,
            fd,
            descriptors: 0,
            users: 0,
            waiters: 0,
            pollers: 0,
            epolls: List::new(),
            owed: Queue::default(),
            is_owed: false,
            is_watched: false,
            is_outside: false,
            is_output: false,
            asked_at: None,
            has_only_dialled: false,
            expected_since: None,
            peer: None,
            locks: [false; 2],
            lock_host: HOME,
            found_as: None,
            sharings: self.sharings,
            empty_at: u64::MAX,
        })
    }

    /// Adds both ends of a pipe or a pair of sockets.
    pub fn add_pair(&mut self, ends: [i32; 2], mut kind: Kind) {
        if let Kind::Socket(socket) = &mut kind {
            socket.is_pair = true;
        }
        let [one, other] = ends.map(|fd| self.add(fd, kind));
        self.pair(one, other);
    }

    /// `fd` has just been made as another descriptor of this endpoint.
    pub fn add_copy(&mut self, fd: i32, id: EndpointId) {
        self.forget(fd);
        while self.table.len() <= fd as u32 {
            self.table.push(None);
        }
        (self.table[fd as u32], self.is_used) = (Some((id, closes(fd))), true);
        let endpoint = &mut self.endpoints[id];
        endpoint.descriptors += 1;
        if matches!(endpoint.kind, Kind::Epoll) {
            self.epolls.push((fd, epoll_changes(fd)));
        }
        if fd <= libc::STDERR_FILENO && matches!(endpoint.kind, Kind::Socket(_)) {
            self.note_stream(fd);
        }
    }

    /// From now on this endpoint is a timerfd that only that alarm makes ready.
    pub fn make_timer(&mut self, id: EndpointId, alarm: u32) {
        self.endpoints[id].kind = Kind::Timer(alarm);
        self.set_outside(id, false);
    }

    /// The alarm of a timerfd.
    pub fn alarm_of(&self, id: EndpointId) -> Option<u32> {
        if let Kind::Timer(alarm) = self.endpoints[id].kind { Some(alarm) } else { None }
    }

    #[inline(always)]
    pub fn has_timer_changes(&self) -> bool {
        !self.timer_changes.is_empty()
    }

    pub fn take_timer_change(&mut self) -> Option<TimerChange> {
        self.timer_changes.pop()
    }

    /// Called once no child lives. Returns whether the alarms have a timerfd to look at.
    pub(super) fn take_back_timers(&mut self) -> bool {
        for (_, endpoint) in self.endpoints.iter().filter(|(_, endpoint)| !endpoint.is_outside) {
            if let Kind::Timer(alarm) = endpoint.kind {
                self.timer_changes.push(TimerChange::Unshared(alarm));
            }
        }
        self.has_timer_changes()
    }

    /// Whether another process may ever have had a copy of the endpoint.
    pub fn was_shared(&self, id: EndpointId) -> bool {
        self.endpoints[id].sharings != self.sharings
    }

    /// The endpoint has come from another process.
    pub(super) fn mark_shared(&mut self, id: EndpointId) {
        self.endpoints[id].sharings = self.sharings.wrapping_sub(1);
    }

    /// The endpoint has a new open file, which no other process has.
    pub(super) fn renew(&mut self, id: EndpointId) {
        let endpoint = &mut self.endpoints[id];
        (endpoint.sharings, endpoint.found_as) = (self.sharings, None);
    }

    /// The program's other descriptors of the endpoint.
    pub(super) fn copies(&self, id: EndpointId) -> impl Iterator<Item = i32> {
        let Endpoint { fd: own, descriptors, .. } = self.endpoints[id];
        let all = 0..if descriptors > 1 { self.table.len() as i32 } else { 0 };
        all.filter(move |&fd| fd != own && self.known(fd) == Some(id))
    }

    /// For a pipe that the bubble has made, a number for the child that it started next. A program
    /// makes a child's pipes just before it starts that child.
    pub(super) fn child_of(&self, id: EndpointId) -> Option<u32> {
        let endpoint = &self.endpoints[id];
        (matches!(endpoint.kind, Kind::Pipe(None)) && endpoint.found_as.is_none())
            .then_some(endpoint.sharings)
    }

    pub(super) fn pair(&mut self, one: EndpointId, other: EndpointId) {
        for (id, peer) in [(one, other), (other, one)] {
            self.endpoints[id].peer = Some(peer);
            self.set_outside(id, false);
        }
    }

    pub fn may_have_sharers(&self) -> bool {
        self.may_have_sharers
    }

    /// Called before `fd` is closed or replaced, with whether a child that shares descriptors lives.
    pub fn before_close(&mut self, fd: i32, has_sharers: bool) {
        self.may_have_sharers = has_sharers;
        self.forget(fd);
        note_close(fd);
    }

    /// Drops what is known about `fd`, which is about to be closed or has been.
    pub fn forget(&mut self, fd: i32) {
        self.look_again();
        let is_open = self.known(fd).is_some();
        let Some((id, _)) = self.table.get_mut(fd as usize).and_then(Option::take) else { return };
        let endpoint = &mut self.endpoints[id];
        endpoint.descriptors -= 1;
        if matches!(endpoint.kind, Kind::Epoll) {
            self.epolls.retain(|&(other, _)| other != fd);
        }
        if endpoint.fd != fd {
            return;
        }
        let (descriptors, users) = (endpoint.descriptors, endpoint.users);
        if descriptors == 0 && is_open {
            self.stop_lingering(id);
        }
        let was_watched = self.unwatch(id);
        let has = |entry: &Option<(EndpointId, u32)>| entry.is_some_and(|(other, _)| other == id);
        let heir = match (descriptors, users) {
            (0, 0) => return self.remove(id, is_open),
            (0, _) if is_open => self.hide_copy(fd),
            _ => self.table.iter().position(has).map_or(-1, |fd| fd as i32),
        };
        self.renumber(id, heir);
        if was_watched {
            self.watch(id);
        }
    }

    fn renumber(&mut self, id: EndpointId, fd: i32) {
        self.endpoints[id].fd = fd;
        if let (Some(connection), Some(relay)) = (self.connection(id), &mut self.net.relay) {
            relay.renumber(connection.token, fd);
        }
    }

    /// From now on, another process may keep open what the bubble closes, and write to it.
    pub fn share_with_strangers(&mut self) {
        self.expect_unseen_writes();
        self.share_network();
        self.has_shared_state = !self.epolls.is_empty()
            || self.endpoints.iter().any(|(_, endpoint)| matches!(endpoint.kind, Kind::Timer(_)));
        (self.sharings, self.may_have_sharers) = (self.sharings + 1, true);
    }

    /// Whether another process may keep the endpoint open once the bubble has closed it. For one that
    /// hangs up, the other end shows whether it does.
    pub(super) fn may_live_on(&self, id: EndpointId) -> bool {
        let endpoint = &self.endpoints[id];
        endpoint.sharings != self.sharings
            && (endpoint.kind.hangs_up() || self.may_have_sharers || self.has_passed_any)
    }

    fn remove(&mut self, id: EndpointId, is_open: bool) {
        let (may_live_on, kind) = (self.may_live_on(id), self.endpoints[id].kind);
        self.set_outside(id, false);
        self.traffic.forget(id);
        match kind {
            Kind::Socket(_) => self.remove_socket(id, is_open),
            Kind::Timer(alarm) => self.timer_changes.push(TimerChange::Closed(alarm)),
            Kind::Epoll => self.remove_epoll(id),
            Kind::Ring | Kind::Other => self.kernel_io.remove_ring(id),
            _ => {}
        }
        if let Some(peer) = self.endpoints.remove(id).peer {
            self.endpoints[peer].peer = None;
            self.set_outside(peer, may_live_on);
            if kind.hangs_up() && !may_live_on {
                self.traffic.expect_hang_up(peer);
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
            let fd = self.real(id);
            self.unwatch(id);
            self.remove(id, true);
            self.hidden.retain(|&other| other != fd);
            // SAFETY: the program has closed its own, so this is the bubble's hidden copy.
            unsafe { kernel::close(fd) };
        }
    }

    /// A copy of `fd` that the program cannot close, or an error below zero.
    pub(super) fn hide_copy(&mut self, fd: i32) -> i32 {
        let copy = match io::duplicate(fd, kernel::FIRST_HIDDEN) {
            ..0 => io::duplicate(fd, 0),
            copy => copy,
        };
        if copy >= 0 {
            self.hidden.push(copy);
        }
        copy
    }

    /// Moves a hidden descriptor out of the way, if there is one at the number that the program wants.
    pub fn vacate(&mut self, fd: i32) {
        if let Some(relay) = &mut self.net.relay {
            relay.kept().vacate(fd);
        }
        if !self.hidden.contains(&fd) {
            return;
        }
        let moved = self.hide_copy(fd);
        self.hidden.retain(|&other| other != fd);
        for own in [&mut self.watcher.fd, &mut self.traffic.fence.fd] {
            *own = own.map(|own| if own == fd { moved } else { own });
        }
        let owner = self.endpoints.iter().find(|(_, endpoint)| endpoint.fd == fd).map(|(id, _)| id);
        if let Some(id) = owner {
            self.renumber(id, moved);
        }
    }

    pub fn close_hidden(&mut self) {
        self.net.relay = None;
        while let Some(fd) = self.hidden.pop() {
            // SAFETY: the hidden descriptors are the bubble's own.
            unsafe { kernel::close(fd) };
        }
    }

    /// Undoes what the bubble has done to descriptors that outlive it.
    pub fn hand_back(&mut self) {
        self.look_again();
        self.expose_network();
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        if let Some(relay) = self.net.relay.take() {
            relay.outlive_bubble();
        }
        self.close_hidden();
    }
}
