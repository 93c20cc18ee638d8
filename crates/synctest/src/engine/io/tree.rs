//! Which descriptors are the bubble's, when their other end may be in another of its processes.
//!
//! A pipe or the like that has no name gets into a tree only from the process that made it. So it is the
//! tree's unless it is *foreign*: the first process was given it, or it has passed to or from the outside.

use super::descriptors::{Descriptors, EndpointId};
use super::files::Inode;
use super::kind::{Kind, Protocol};
use crate::engine::tree::Page;
use crate::heap;
use crate::sys::{children, kernel, net, processes, tasks};
use std::sync::atomic::Ordering::SeqCst;

/// A number that is the same for this open file in every process. Eventfds, epoll instances and the like
/// all have one inode, so their kind is added, and an eventfd's own id.
fn identity(fd: i32, status: &libc::stat) -> u64 {
    let (inode, mut buffer) = (Inode::of(status).scattered(), [0; 32]);
    if matches!(status.st_mode & libc::S_IFMT, libc::S_IFIFO | libc::S_IFSOCK) {
        return inode;
    }
    match kernel::read_link(format_args!("thread-self/fd/{fd}"), &mut buffer) {
        kind if kind.starts_with(b"anon_inode:") => {
            heap::key((inode, kind, kernel::descriptor_field(fd, "eventfd-id:")))
        }
        _ => inode,
    }
}

fn note_foreign(page: &Page, fd: i32) {
    let is_shared = |status: &libc::stat| {
        !matches!(status.st_mode & libc::S_IFMT, libc::S_IFCHR | libc::S_IFDIR | libc::S_IFBLK)
            && (status.st_mode & libc::S_IFMT != libc::S_IFREG || status.st_size == 0)
    };
    if let Some(status) = kernel::stat(fd, c"").filter(is_shared) {
        page.foreign.add(identity(fd, &status));
    }
}

fn is_foreign(page: &Page, fd: i32) -> bool {
    kernel::stat(fd, c"").is_none_or(|status| page.foreign.has(identity(fd, &status)))
}

impl Descriptors {
    pub fn join_tree(&mut self, page: &'static Page, events: i32) {
        (self.contact.page, self.watcher.tree) = (Some(page), Some(events));
        self.expect_unseen_writes();
    }

    /// Called before the first child starts. What the bubble has not made itself is foreign.
    pub fn note_foreign(&mut self, page: &Page, links: [i32; 4]) {
        for &fd in tasks::list(format_args!("thread-self/fd")).unwrap_or_default().iter() {
            let endpoint = self.known(fd).map(|id| &self.endpoints[id]);
            let is_own = endpoint.is_some_and(|endpoint| {
                (!endpoint.is_outside && endpoint.found_as.is_none())
                    || matches!(endpoint.kind, Kind::Process | Kind::Ring)
            });
            if !is_own && !self.is_forbidden(fd) && !links.contains(&fd) {
                note_foreign(page, fd);
            }
            if endpoint.is_some_and(|endpoint| endpoint.is_outside && endpoint.asked_at.is_some()) {
                page.has_met_outside.store(true, SeqCst);
            }
        }
    }

    /// A child that is outside is about to start. The pipes that have just been made are for it.
    pub fn expect_outsider(&mut self) {
        let Some(page) = self.contact.page else { return };
        for (id, endpoint) in self.endpoints.iter() {
            if endpoint.peer.is_some() && !self.was_shared(id) {
                note_foreign(page, endpoint.fd);
            }
        }
    }

    /// This descriptor has been sent to the outside, or has come from there.
    pub fn note_crossing(&self, fd: i32) {
        if let Some(page) = self.contact.page {
            note_foreign(page, fd);
        }
    }

    /// Whether only processes of the tree can act on this endpoint.
    pub(super) fn is_within_tree(&self, id: EndpointId) -> bool {
        let Some(page) = self.contact.page else { return false };
        let (fd, kind) = (self.endpoints[id].fd, self.endpoints[id].kind);
        let is_within = match kind {
            Kind::Pipe(None) => true,
            // Anything that has been asked could open it by its name.
            Kind::Pipe(Some(inode)) | Kind::Queue(inode) => {
                page.files.is_born(inode.key()) && !page.has_met_outside.load(SeqCst)
            }
            Kind::Socket(socket) if socket.protocol == Protocol::Unix => {
                page.has_had(net::option::<3>(fd, libc::SOL_SOCKET, libc::SO_PEERCRED)[0])
            }
            Kind::Process => {
                return children::of_pidfd(fd).is_some_and(|id| id < 0 || page.has_had(id));
            }
            _ => false,
        };
        is_within && !is_foreign(page, fd)
    }

    /// The kind of a descriptor with no inode of its own, if a process of the tree has made it.
    pub(super) fn kind_from_tree(&self, fd: i32) -> Option<Kind> {
        self.contact.page.filter(|page| !is_foreign(page, fd))?;
        match kernel::read_link(format_args!("thread-self/fd/{fd}"), &mut [0; 32]) {
            b"anon_inode:[eventfd]" => Some(Kind::EventFd(None)),
            b"anon_inode:[eventpoll]" => Some(Kind::Epoll),
            b"anon_inode:[signalfd]" | b"anon_inode:inotify" => Some(Kind::Listener),
            b"anon_inode:[pidfd]" => Some(Kind::Process),
            _ => None,
        }
    }

    /// Whether another process of the tree has a lock on this endpoint's file. The kernel names the
    /// holder only for some kinds of lock.
    pub fn is_locked_in_tree(&self, id: EndpointId, holder: Option<i32>) -> bool {
        let (Some(page), Kind::File(Some(inode))) = (self.contact.page, self.endpoints[id].kind)
        else {
            return false;
        };
        let (table, own) = (&page.table, kernel::process_id());
        let has_lock = |id| id != own && processes::has_lock(id, |file| Inode::of(file) == inode);
        match holder {
            Some(holder) => table.find(holder).is_some(),
            None => table.places().any(|place| has_lock(table[place].id())),
        }
    }

    /// Another process may have changed an epoll instance or a timerfd that this one has too.
    pub fn expect_shared_change(&mut self) {
        self.has_shared_state = self.is_used;
    }
}
