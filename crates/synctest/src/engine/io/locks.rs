//! Whose a file lock is.

use super::descriptors::{Descriptors, EndpointId};
use super::files::Inode;
use super::kind::Kind;
use super::skipped::Behind;
use crate::engine::Part;
use crate::event::{Hold, HostNumber};
use crate::sys::io;

/// The kernel keeps the two kinds apart.
#[derive(Clone, Copy)]
pub enum LockKind {
    /// Of flock(2).
    Whole,
    /// Of fcntl(2).
    Record,
}

impl Descriptors {
    fn inode(&self, id: EndpointId) -> Option<Inode> {
        if let Kind::File(inode) = self.endpoints[id].kind { inode } else { None }
    }

    /// Releases the locks that the threads of a crashed host have taken.
    pub fn release_locks(&mut self, host: HostNumber) {
        for &id in self.endpoints.indices().iter() {
            let endpoint = &self.endpoints[id];
            if endpoint.lock_host == host && endpoint.locks != [false; 2] && self.is_current(id) {
                io::unlock(self.real(id));
                self.endpoints[id].locks = [false; 2];
            }
        }
    }

    /// Whether the bubble has a lock on this endpoint's file through another endpoint.
    pub fn has_rival_lock(&self, id: EndpointId, kind: LockKind) -> bool {
        self.endpoints.iter().any(|(other, endpoint)| {
            other != id && endpoint.locks[kind as usize] && self.inode(other) == self.inode(id)
        })
    }

    /// A call that could not wait has found that another process has the lock.
    pub fn note_lock_poll(&mut self, id: EndpointId) {
        self.skipped.polled = Some(Hold::FileLock(self.endpoints[id].fd));
    }
}

impl Part<'_, Descriptors> {
    /// The endpoint has taken or released a lock.
    pub fn note_lock(&mut self, id: EndpointId, kind: LockKind, is_held: bool) {
        let endpoint = &mut self.state.endpoints[id];
        (endpoint.locks[kind as usize], endpoint.lock_host) = (is_held, self.model.host());
        self.inode(id).map(|inode| self.skipped.locks.remove(inode.key()));
    }

    /// Another process has the lock. Says whether the clock has jumped since that was last found.
    pub fn find_lock_behind(&mut self, id: EndpointId) -> Option<Behind> {
        let (key, skipped) = (self.inode(id)?.key(), self.model.skipped);
        let since = self.skipped.locks.get(key).unwrap_or(skipped);
        self.skipped.locks.insert(key, since);
        let hold = Hold::FileLock(self.endpoints[id].fd);
        (since != skipped).then_some(Behind { id, events: 0, span: skipped - since, hold })
    }
}
