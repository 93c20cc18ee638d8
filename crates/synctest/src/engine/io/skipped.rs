//! Time that the clock skipped while nobody waited for the outside.
//!
//! A program may ask the outside for something, sleep, and only then look for the answer. No thread
//! waits on the descriptor meanwhile, so the clock jumps. That does no harm until the program looks.
//! Then the outside first gets the skipped time as real time, with the clock still. A program that
//! never looks again loses nothing.

use super::descriptors::{Descriptors, EndpointId, READABLE, TROUBLE, WRITABLE};
use super::kind::Kind;
use crate::engine::Part;
use crate::event::Hold;
use crate::heap::{List, Map};
use crate::model::Id;
use crate::sys::kernel;

#[derive(Default)]
pub(super) struct Skipped {
    /// The threads that are giving the outside that time.
    pub waits: List<(Id, Hold)>,
    /// What a call that could not wait has found not ready. It holds the clock until every thread
    /// has blocked, so that a loop that polls it runs on real time.
    pub polled: Option<Hold>,
    /// As `expected_since` of an endpoint, for the files whose lock another process has.
    pub locks: Map<u64>,
}

/// Something outside that has had less time than the clock has skipped.
#[derive(Clone, Copy)]
pub struct Behind {
    pub(super) id: EndpointId,
    /// What the program looks for. For a file lock, nothing.
    pub(super) events: u32,
    /// How much real time it has yet to get.
    pub span: u64,
    pub hold: Hold,
}

fn is_ready(fd: i32, events: u32) -> bool {
    kernel::poll_one(fd, events as i16, 0) != 0
}

impl Descriptors {
    /// Whether a look at this endpoint may be a look at the outside.
    #[inline(always)]
    pub fn may_face_outside(&self, id: EndpointId) -> bool {
        let endpoint = &self.endpoints[id];
        match endpoint.kind {
            Kind::Epoll => !self.outside.is_empty(),
            _ => endpoint.is_outside,
        }
    }

    /// Visits this endpoint and, if it is an epoll instance, its members, as far as they are outside.
    fn each_outside(&mut self, id: EndpointId, mut visit: impl FnMut(&mut Self, EndpointId)) {
        if !matches!(self.endpoints[id].kind, Kind::Epoll) {
            return if self.may_face_outside(id) {
                visit(self, id)
            };
        }
        let mut index = 0;
        while index < self.outside.len() {
            let member = self.outside[index];
            if member == id || self.is_member(member, id) {
                visit(self, member);
            }
            index += 1;
        }
    }

    /// A call that could not wait has looked at this endpoint, and has not heard from the outside.
    pub fn note_poll(&mut self, id: EndpointId) {
        if self.endpoints[id].kind.is_file() {
            self.watch(id);
        }
        self.each_outside(id, |all, id| {
            let endpoint = &all.endpoints[id];
            all.skipped.polled = Some(endpoint.kind.hold(endpoint.fd));
        });
    }

    /// A thread has waited on this endpoint, so any jump meanwhile was one that patience allowed.
    pub(super) fn note_waited(&mut self, id: EndpointId, skipped: u64) {
        self.each_outside(id, |all, id| all.endpoints[id].expected_since = Some(skipped));
    }

    pub fn has_arrived(&self, behind: &Behind) -> bool {
        is_ready(self.endpoints[behind.id].fd, behind.events)
    }
}

impl Part<'_, Descriptors> {
    /// The program is about to look at this endpoint for `events`. Adds what is behind to the list.
    pub fn find_behind(&mut self, looked_at: EndpointId, events: u32, list: &mut List<Behind>) {
        let skipped = self.model.skipped;
        self.state.each_outside(looked_at, |all, id| {
            let endpoint = &mut all.endpoints[id];
            let (span, fd) =
                (skipped - *endpoint.expected_since.get_or_insert(skipped), endpoint.fd);
            if span == 0 || events == TROUBLE {
                return;
            }
            // A member of an epoll instance may be waited for in either direction.
            let wants_room = id != looked_at && !is_ready(fd, WRITABLE);
            let events = if wants_room { READABLE | WRITABLE } else { events };
            if !is_ready(fd, events) {
                list.push(Behind { id, events, span, hold: endpoint.kind.hold(fd) });
            }
        });
    }

    /// The current thread starts to give the outside its time. The clock stays still meanwhile.
    pub fn start_giving_time(&mut self, list: &[Behind]) {
        list.iter().for_each(|behind| self.state.retain(behind.id));
        self.state.skipped.waits.push((self.model.current, list[0].hold));
        self.model.note_unrepeatable(list[0].hold);
    }

    /// It has given `span`.
    pub fn stop_giving_time(&mut self, list: &[Behind], span: u64) {
        let (current, all) = (self.model.current, &mut *self.state);
        all.skipped.waits.retain(|&(thread, _)| thread != current);
        for behind in list {
            let since = self.model.skipped - behind.span.saturating_sub(span);
            match all.endpoints[behind.id].kind {
                Kind::File(Some(inode)) if behind.events == 0 => {
                    all.skipped.locks.insert(inode.key(), since);
                }
                _ => all.endpoints[behind.id].expected_since = Some(since),
            }
            all.release(behind.id);
        }
    }
}
