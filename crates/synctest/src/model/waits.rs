//! How threads block, and what wakes them.

use super::fairness::FIRST_LOOK;
use super::queues::{END, Key};
use super::scheduler::{Id, Model, State, thread_slot};
use super::time::{Deadline, NEVER};
use crate::event::{EventKind, ThreadNumber, Wait, Waker};

/// Whether what a thread waits for can come about without a wake that the bubble sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recheck {
    No,
    /// It is run again, to look, before the clock moves and while real time passes.
    Yes,
    /// As `Yes`, and it has only looked since it last blocked.
    Again,
}

/// The one way to block: a reason and a deadline in, a [`Waker`] back.
#[derive(Clone, Copy)]
pub struct Block {
    pub wait: Wait,
    pub key: Key,
    pub mask: u32,
    pub deadline: Deadline,
    pub recheck: Recheck,
}

impl Block {
    #[inline(always)]
    pub const fn new(wait: Wait, key: Key, deadline: Deadline) -> Self {
        Self { wait, key, mask: !0, deadline, recheck: Recheck::No }
    }

    #[inline(always)]
    pub const fn rechecked(self, recheck: bool) -> Self {
        Self { recheck: if recheck { Recheck::Yes } else { Recheck::No }, ..self }
    }
}

impl Model {
    /// Notes that the current thread begins a wait, and gives its number.
    #[inline(always)]
    pub(super) fn begin_wait(&mut self, wait: Wait) -> ThreadNumber {
        let (now, thread) = (self.time.now, &mut self.threads[self.current]);
        (thread.wait, thread.since) = (wait, now);
        // A wait for a lock that a paused loop holds does not end this thread's own loop.
        if self.paused_loops == 0 || matches!(wait, Wait::Sleep) {
            thread.idle_turns = 0;
            if !matches!(wait, Wait::Spin) && thread.preempted_after != self.jumps {
                thread.computed = 0;
            }
        }
        let number = thread.number;
        self.log.record(now, number, EventKind::Blocked(wait));
        self.stirred = true;
        number
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn block(&mut self, block: &Block) {
        let id = self.current;
        let thread = &mut self.threads[id];
        thread.state = State::Blocked;
        thread.waits.note(block.key);
        if !matches!(block.recheck, Recheck::Again) {
            self.begin_wait(block.wait);
        }
        if !matches!(block.recheck, Recheck::No) {
            self.rechecks.push(id);
        }
        if block.key.0 != Key::NONE.0 {
            self.queues.join(id, block.key, block.mask);
            self.idlers += (block.key.0 == Key::IDLE.0) as u32;
        }
        if block.deadline.at != NEVER {
            self.timers.set(thread_slot(id), block.deadline);
        }
    }

    /// Called by a thread that runs again after `block`. `None` means that it is to look again.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn resume(&mut self, block: &Block) -> Option<Waker> {
        let id = self.current;
        if block.key.0 != Key::NONE.0 {
            self.queues.leave(id);
            self.idlers -= (block.key.0 == Key::IDLE.0) as u32;
        }
        if !matches!(block.recheck, Recheck::No) {
            self.timers.cancel(thread_slot(id));
            self.rechecks.retain(|&other| other != id);
        }
        let thread = &mut self.threads[id];
        let timed_out = matches!(thread.woken, Some(Waker::Deadline));
        thread.timed_out_at = if timed_out { self.time.now } else { NEVER };
        thread.woken
    }

    /// Wakes up to `most` of the threads that wait on `key`, and returns how many.
    ///
    /// As in the kernel, a thread whose deadline has come stays in its queue until it runs, and a
    /// wake that gets there first wins.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn wake(&mut self, key: Key, mask: u32, most: u32, waker: Waker) -> u32 {
        let (mut woken, mut id) = (0, self.queues.first(key, mask));
        while id != END {
            woken += 1;
            let next = if woken < most { self.queues.after(id, key, mask) } else { END };
            self.queues.leave(id);
            self.timers.cancel(thread_slot(id));
            self.ready(id, waker);
            id = next;
        }
        if !self.choices.is_empty() {
            woken += self.wake_choosers(key, most - woken, waker);
        }
        woken
    }

    /// Wakes one thread, whatever it waits for, if it is blocked.
    pub fn interrupt(&mut self, id: Id, waker: Waker) {
        if self.threads[id].state == State::Blocked {
            self.queues.leave(id);
            self.timers.cancel(thread_slot(id));
            self.ready(id, waker);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn ready(&mut self, id: Id, waker: Waker) {
        let thread = &mut self.threads[id];
        thread.woken = Some(waker);
        if thread.waits.count >= FIRST_LOOK {
            self.fairness.note_wake(id, &thread.waits);
        }
        let kind = EventKind::Woken(waker);
        self.log.record(self.time.now, thread.number, kind);
        if matches!(thread.state, State::Blocked) {
            thread.state = State::Runnable;
            self.runnable.push(id);
        }
    }

    /// Notes that something may have changed, so that rechecks come before the clock moves.
    pub fn stir(&mut self) {
        self.stirred = true;
    }

    /// Whether a thread has a recheck for something other than a spin.
    pub fn has_other_rechecks(&self) -> bool {
        self.rechecks.iter().any(|&id| self.threads[id].wait != Wait::Spin)
    }

    pub fn has_blocked_on(&self, wait: Wait) -> bool {
        self.threads.iter().any(|(_, thread)| thread.state == State::Blocked && thread.wait == wait)
    }

    /// Lets each thread that blocked with a recheck look again.
    #[cold]
    pub fn recheck(&mut self) {
        self.stirred = false;
        while !self.rechecks.is_empty() {
            let id = self.rechecks.remove(0);
            self.look_again(id);
        }
    }

    /// The threads that wait on `key`, first come first.
    pub fn waiters(&self, key: Key) -> impl Iterator<Item = Id> {
        let next = move |&id: &Id| Some(self.queues.after(id, key, !0)).filter(|&id| id != END);
        std::iter::successors(Some(self.queues.first(key, !0)).filter(|&id| id != END), next)
    }

    pub fn key_of(&self, id: Id) -> Key {
        self.queues.key_of(id)
    }

    /// Makes a thread that blocked with a recheck the next to run.
    pub fn recheck_first(&mut self, id: Id) {
        self.look_again(id);
        self.runnable.promote(id);
    }

    fn look_again(&mut self, id: Id) {
        let thread = &mut self.threads[id];
        if thread.state == State::Blocked {
            (thread.state, thread.woken) = (State::Runnable, None);
            self.runnable.push(id);
        }
    }
}
