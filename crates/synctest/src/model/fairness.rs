//! Keeps a thread that loops over a lock from starving a thread that waits for it.
//!
//! A thread normally runs until it blocks, so it can release a lock, wake a waiter and take the lock
//! again before the waiter has run. A waker therefore gives way if it has been preempted since its last
//! wait, or if the waiter seems to have lost in that way.

use super::queues::Key;
use super::scheduler::{Id, Model};

/// After this many waits in a row on one address, and each time that the count has doubled, the
/// engine looks at whether the address changes between the wake and the waiter's turn. A channel's
/// does not, and a lock that has been taken again does.
pub(super) const FIRST_LOOK: u64 = 4;
/// Once in this many, the waiter goes first whatever the looks have shown.
const MOST_REPEATS: u64 = 1024;

/// A thread's latest waits on one key, with no wake of its own in between.
pub struct Repeats {
    key: Key,
    pub(super) count: u64,
    /// Whether another thread has been seen to get in ahead of it.
    has_lost: bool,
    /// Whether a waker has just given way to it.
    was_let_in: bool,
    /// Whether it has been preempted since its last wait, and is still to give way when it wakes another.
    is_busy: bool,
}

impl Repeats {
    pub(super) const NONE: Self =
        Self { key: Key::NONE, count: 0, has_lost: false, was_let_in: false, is_busy: false };

    #[inline(always)]
    pub(super) fn note(&mut self, key: Key) {
        if self.key.0 != key.0 || key.0 == Key::NONE.0 {
            // One that was let in from a condition variable may find its mutex still with the waker.
            let has_lost = self.was_let_in && key.0 != Key::NONE.0;
            *self =
                Self { key, has_lost, count: if has_lost { FIRST_LOOK } else { 0 }, ..Self::NONE };
        }
        self.count += 1;
        (self.was_let_in, self.is_busy) = (false, false);
    }
}

#[derive(Default)]
pub struct Fairness {
    /// A thread that has just been woken, and needs a look or its turn.
    woken: Option<Id>,
    /// The thread that is being looked at, and the word at its address when it was woken.
    look: Option<(Id, Option<u64>)>,
}

impl Fairness {
    #[inline(always)]
    pub(super) fn note_wake(&mut self, id: Id, waits: &Repeats) {
        let count = waits.count;
        if waits.has_lost || count & (count - 1) == 0 || count % MOST_REPEATS == 0 {
            self.woken = Some(id);
        }
    }
}

impl Model {
    /// Called after the current thread has woken another. Returns whether it must step aside. `read`
    /// gives the word at an address.
    #[inline(always)]
    pub fn must_give_way(&mut self, read: fn(usize) -> Option<u64>) -> bool {
        let waits = &mut self.threads[self.current].waits;
        let was_busy = waits.is_busy;
        waits.count = 0;
        (waits.has_lost, waits.was_let_in) = (false, false);
        // Among several threads that compute, each wake would cost it a slice of every one of them.
        waits.is_busy &= self.runnable.len <= 1;
        was_busy | (matches!(self.fairness.woken, Some(_)) && self.is_woken_starving(read))
    }

    #[cold]
    fn is_woken_starving(&mut self, read: fn(usize) -> Option<u64>) -> bool {
        let woken = self.fairness.woken.take().and_then(|id| Some((id, self.threads.get(id)?)));
        let Some((id, thread)) = woken.filter(|(_, thread)| thread.waits.key.is_address()) else {
            return false;
        };
        let is_starving = thread.waits.has_lost || thread.waits.count >= MOST_REPEATS;
        if is_starving {
            let waits = &mut self.threads[id].waits;
            if waits.has_lost {
                (waits.count, waits.has_lost) = (0, false);
            }
            waits.was_let_in = true;
            self.runnable.promote(id);
        } else {
            self.fairness.look = Some((id, read(thread.waits.key.0 as usize)));
        }
        is_starving
    }

    /// Whether the next thread to run has been preempted since its last wait, and so is likely to
    /// keep the CPU for a whole slice.
    pub fn is_next_busy(&self) -> bool {
        self.runnable.first().is_some_and(|next| self.threads[next].waits.is_busy)
    }

    /// Called when the current thread runs again after a wait.
    #[inline(always)]
    pub fn finish_look(&mut self, read: fn(usize) -> Option<u64>) {
        if let Some((id, word)) = self.fairness.look
            && id == self.current
        {
            let waits = &mut self.threads[id].waits;
            waits.has_lost = read(waits.key.0 as usize) != word;
            self.fairness.look = None;
        }
    }

    /// Notes that the current thread lost the CPU without blocking, when there had been `jumps`, and
    /// has it back.
    pub fn note_preemption(&mut self, jumps: u64) {
        let thread = &mut self.threads[self.current];
        (thread.preempted_after, thread.waits.is_busy) = (jumps, true);
        if jumps != self.jumps {
            thread.computed = 0;
        }
    }
}
