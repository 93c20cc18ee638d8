//! What a thread's last calls say about its next one.

use super::Threads;
use crate::engine::Part;
use crate::event::Wait;
use crate::model::{Deadline, Id, NEVER};
use crate::sys::objects::Objects;

#[derive(Default)]
pub struct Recent {
    has_yielded: bool,
    /// The last address that it waited on and that is not in static data.
    plain_address: usize,
    /// A hash of the path that it last asked about.
    look: u64,
    /// Where it is in a call that the bubble cannot take over, and when it was first and last there.
    unseen_call: Option<(usize, u64, u64)>,
    /// Whether its last timed wait was given an extra nanosecond.
    was_nudged: bool,
}

impl Recent {
    /// Whether the thread has yielded since this was last asked.
    #[inline(always)]
    pub fn take_yield(&mut self) -> bool {
        let has_yielded = self.has_yielded;
        self.has_yielded = false;
        has_yielded
    }

    /// Whether an address that the thread waits on is in static data. It is quick for a thread that
    /// keeps waiting on one that is not.
    #[inline(always)]
    pub fn is_static(&mut self, address: usize) -> bool {
        if address != self.plain_address && Objects::get().is_static(address) {
            return true;
        }
        self.plain_address = address;
        false
    }
}

impl Threads {
    #[inline(always)]
    pub(in crate::engine) fn recent(&mut self, id: Id) -> &mut Recent {
        &mut self.all[id].recent
    }
}

impl Part<'_, Threads> {
    #[inline(always)]
    pub fn note_yield(&mut self) {
        self.current().recent.has_yielded = true;
    }

    /// Notes that the current thread asks about the path with this hash. Returns whether its last
    /// question was about the same one.
    pub fn repeats_look(&mut self, look: u64) -> bool {
        std::mem::replace(&mut self.current().recent.look, look) == look
    }

    /// Notes that the current thread is blocked at `pc`, out of the bubble's sight. Gives the real
    /// times at which it was first and last found there. After a `gap` it counts as a new call.
    pub fn note_unseen_call(&mut self, pc: usize, now: u64, gap: u64) -> (u64, u64) {
        let call = &mut self.current().recent.unseen_call;
        let (first, last) = match *call {
            Some((same, first, last)) if same == pc && now - last < gap => (first, last),
            _ => (now, now),
        };
        *call = Some((pc, first, now));
        (first, last)
    }

    /// Whether a futex or condition wait is over before it begins. One that has just timed out and
    /// is repeated with the same deadline is given a nanosecond instead, because some callers loop
    /// until strictly more than their timeout has passed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn has_expired(&mut self, deadline: &mut Deadline) -> bool {
        if deadline.at == NEVER {
            return false;
        }
        let (id, now) = (self.model.current, self.model.now());
        let was_nudged = &mut self.state.all[id].recent.was_nudged;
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
}
