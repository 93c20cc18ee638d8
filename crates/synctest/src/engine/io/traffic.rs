//! Traffic between the bubble's own sockets that the kernel has yet to deliver.
//!
//! Unix sockets and pipes deliver within the sender's call, and so does the bubble's own TCP. On a
//! loaded machine the kernel may put off its work on a loopback packet, such as a datagram. And the
//! other end of a pipe that has been closed may stay open for a moment in another test's child.

use super::descriptors::{Descriptors, EndpointId};
use super::fence::Fence;
use crate::event::Hold;
use crate::heap::List;
use crate::model::{Model, SECOND, State};
use crate::sys::kernel;

/// A pipe that has not hung up by now has a copy that no exec is about to close. It is outside.
const EXEC_PATIENCE: u64 = SECOND;

#[derive(Default)]
pub(super) struct Traffic {
    /// The UDP sockets that stdio writes to, and the bubble's progress at their last fence.
    streams: List<EndpointId>,
    streams_seen_at: u64,
    /// The pipes and Unix streams whose other end has been closed, and since when they have been
    /// seen not to hang up. Another test's child has a copy of every descriptor until it execs.
    closing: List<(EndpointId, Option<u64>)>,
    pub fence: Fence,
}

impl Traffic {
    #[inline(always)]
    fn is_unsettled(&self) -> bool {
        self.fence.is_needed || matches!(self.fence.sent_at, Some(_)) || !self.closing.is_empty()
    }

    pub fn add_stream(&mut self, id: EndpointId) {
        if !self.streams.contains(&id) {
            self.streams.push(id);
        }
    }

    pub fn expect_hang_up(&mut self, id: EndpointId) {
        self.closing.push((id, None));
    }

    pub fn forget(&mut self, id: EndpointId) {
        self.closing.retain(|&(other, _)| other != id);
    }

    pub fn forget_stream(&mut self, id: EndpointId) {
        self.streams.retain(|&other| other != id);
    }
}

impl Descriptors {
    /// Whether [`Self::on_its_way`] has anything to look at.
    #[inline(always)]
    pub fn may_have_traffic(&self) -> bool {
        self.is_used
            && (self.traffic.is_unsettled()
                || !self.traffic.streams.is_empty()
                || !self.skipped.waits.is_empty()
                || matches!(self.skipped.polled, Some(_)))
    }

    /// What the clock must stay still for. `progress` changes whenever a thread has run. Sets
    /// `is_stale` if something may have arrived since the last look.
    #[cold]
    pub fn on_its_way(
        &mut self,
        model: &Model,
        progress: u64,
        is_stale: &mut bool,
    ) -> Option<Hold> {
        if !model.has_runnable() && model.threads[model.current].state != State::Runnable {
            self.skipped.polled = None;
        }
        if std::mem::replace(&mut self.traffic.streams_seen_at, progress) != progress {
            self.traffic.fence.is_needed |= !self.traffic.streams.is_empty();
        }
        *is_stale |= self.traffic.is_unsettled();
        match self.settle() {
            true => self.skipped.waits.first().map(|&(_, hold)| hold),
            false => Some(Hold::Traffic),
        }
    }

    /// Returns whether nothing is on its way any more.
    pub fn settle(&mut self) -> bool {
        if !self.traffic.is_unsettled() {
            return true;
        }
        if !self.pass_fence() {
            return false;
        }
        let now = kernel::real_now();
        let mut closing = std::mem::take(&mut self.traffic.closing);
        closing.iter_mut().for_each(|(_, since)| _ = since.get_or_insert(now));
        closing.retain(|&(id, since)| {
            let is_open = !self.is_spent(id);
            let is_lost = is_open && since.is_some_and(|since| now - since > EXEC_PATIENCE);
            self.set_outside(id, is_lost);
            is_open && !is_lost
        });
        self.traffic.closing = closing;
        !self.traffic.is_unsettled()
    }
}
