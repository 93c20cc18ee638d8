//! What the handlers that block have in common.

use super::RESTART;
use crate::engine::Engine;
use crate::engine::world::EndpointId;
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key, NEVER, SECOND, Stamp, Turn};
use crate::report::Cause;
use crate::sys::kernel::{self, error};

pub const WOULD_BLOCK: isize = error(libc::EAGAIN);

/// Whether the kernel would accept this `timespec`.
#[inline(always)]
pub fn is_valid(stamp: Stamp) -> bool {
    stamp.seconds >= 0 && stamp.nanos >= 0 && stamp.nanos < SECOND as i64
}

impl Engine {
    /// The result of a call that [`Waker::Signal`] ended. As signal(7) has it, only some calls
    /// restart after a handler with `SA_RESTART`, and none with a timeout.
    #[cold]
    pub(super) fn interrupted(&mut self, may_restart: bool) -> isize {
        let (signals, id) = (&self.world.signals, self.model.current);
        let is_for_handler =
            signals.pending_for(id) & !signals.threads[id].mask != 0 && !self.is_evicting();
        if is_for_handler && !(may_restart && signals.restarts_calls(id)) {
            error(libc::EINTR)
        } else {
            RESTART
        }
    }

    /// Whether the current thread's last wait ended because it was cancelled.
    pub(super) fn was_cancelled(&self) -> bool {
        self.threads.is_cancelling(self.model.current, self.model.threads[self.model.current].wait)
    }

    /// Whether a futex or condition wait is over before it begins. One that has just timed out and
    /// is repeated with the same deadline is given a nanosecond instead, because some callers loop
    /// until strictly more than their timeout has passed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn has_expired(&mut self, deadline: &mut Deadline) -> bool {
        if deadline.at == NEVER {
            return false;
        }
        let (id, now) = (self.model.current, self.model.time.now);
        let was_nudged = &mut self.threads.hosts[id].was_nudged;
        if deadline.at > now {
            *was_nudged = false;
            return false;
        }
        let thread = &mut self.model.threads[id];
        let is_repeat =
            thread.timed_out_at == now && matches!(thread.wait, Wait::Futex | Wait::Condition);
        if is_repeat && deadline.at == now && !*was_nudged {
            (*was_nudged, deadline.at) = (true, now + 1);
            return false;
        }
        (thread.timed_out_at, thread.wait) = (now, Wait::Futex);
        true
    }

    /// Makes sure that the endpoint's readiness will wake its waiters.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn watch(&mut self, id: EndpointId) {
        if !self.world.descriptors.watch(id) {
            let (what, needs) =
                ("a wait for I/O", "two more descriptors than the process may open");
            self.fail(Cause::Unsupported { thread: self.model.number(), what, needs });
        }
    }

    /// Blocks until the endpoint, which the caller has retained, may be ready for `events`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn await_endpoint(
        &mut self,
        id: EndpointId,
        wait: Wait,
        events: u32,
        deadline: Deadline,
    ) -> Option<Waker> {
        self.watch(id);
        self.world.descriptors.endpoints[id].waiters += 1;
        self.world.descriptors.waiting += 1;
        let waker =
            self.block(&Block { mask: events, ..Block::new(wait, Key::endpoint(id), deadline) });
        self.world.descriptors.waiting -= 1;
        self.world.descriptors.endpoints[id].waiters -= 1;
        waker
    }

    /// Runs a call on an endpoint, which stays open until the call is over.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn using(&mut self, id: EndpointId, call: impl FnOnce(&mut Self) -> isize) -> isize {
        self.world.descriptors.retain(id);
        let result = call(self);
        self.world.heard |= result >= 0 && self.world.descriptors.endpoints[id].is_outside;
        self.world.descriptors.release(id);
        result
    }

    /// Tries, blocks and tries again, until `attempt` no longer gives [`WOULD_BLOCK`].
    pub(super) fn until_ready(
        &mut self,
        id: EndpointId,
        waiting: &mut Waiting,
        mut attempt: impl FnMut(&mut Self, i32) -> isize,
    ) -> isize {
        loop {
            self.world.descriptors.touch();
            let fd = self.world.descriptors.endpoints[id].fd;
            let result = attempt(self, fd);
            if result != WOULD_BLOCK {
                return result;
            }
            if !waiting.may_block(fd) {
                if waiting.deadline.is_none() {
                    self.world.descriptors.note_poll(id);
                }
                return result;
            }
            if matches!(waiting.wait, Wait::Write(1 | 2)) && self.await_slow_reader(id) {
                continue;
            }
            let deadline =
                *waiting.deadline.get_or_insert_with(|| self.deadline_in(waiting.timeout));
            match self.await_endpoint(id, waiting.wait, waiting.events, deadline) {
                Some(Waker::Deadline) => waiting.blocks = Some(false),
                Some(Waker::Signal) => return self.interrupted(waiting.timeout == NEVER),
                _ => {}
            }
        }
    }

    /// Counts a call on a descriptor as a turn of what may be a busy loop.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn after_io(&mut self, result: isize) -> isize {
        match result {
            1.. => self.turn(Turn::Transfer),
            0 | WOULD_BLOCK => self.turn(Turn::Poll),
            _ => {}
        }
        result
    }
}

/// How one call on a descriptor waits, across all its attempts.
pub struct Waiting {
    wait: Wait,
    events: u32,
    timeout: u64,
    deadline: Option<Deadline>,
    /// Whether the call may block, once that has been asked of the kernel.
    blocks: Option<bool>,
}

impl Waiting {
    pub fn new(wait: Wait, events: u32, timeout: u64, is_impatient: bool) -> Self {
        Self { wait, events, timeout, deadline: None, blocks: is_impatient.then_some(false) }
    }

    pub fn may_block(&mut self, fd: i32) -> bool {
        *self.blocks.get_or_insert_with(|| kernel::status_flags(fd) & libc::O_NONBLOCK == 0)
    }
}
