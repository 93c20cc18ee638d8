//! The other threads of the process, and when they hold the clock.
//!
//! | Threads | They count | The clock meanwhile |
//! |---|---|---|
//! | Helpers, which the root started before the bubble | While any is alive | follows real time |
//! | Any, once work or a wake has crossed the bubble's edge | Until all are at rest | follows real time |
//! | Any, while the bubble waits for a lock that they may hold | Until all are at rest | stays still |
//! | Any in a process of the bubble's own, and glibc's | Whenever one is not at rest | follows real time |

use super::helpers::{self, Helpers};
use super::rest::{Others, Proof};
use crate::engine::carrier::{Carrier, stall};
use crate::event::{Hold, Wait};
use crate::heap::List;
use crate::model::{Id, MILLISECOND, Model, NEVER, ROOT};
use crate::sys::kernel;

/// A helper whose scope has ended takes a moment to exit. The clock stays still for this long before
/// it follows real time, so that the moment does not show.
const HELPER_EXIT: u64 = 25 * MILLISECOND;

pub struct Sharing {
    carrier: &'static Carrier,
    is_shared: bool,
    helpers: Helpers,
    /// Whether the root had helpers when the bubble started, and whether it had at the last look.
    had_helpers: bool,
    helpers_live: bool,
    helpers_seen_at: Option<u64>,
    /// The threads that wait for a lock that may be held outside, and since when.
    lock_waits: List<(Id, u64)>,
    /// Set while those waits can end only if real time passes.
    locks_need_time: bool,
    /// Whether the others must be at rest before the next jump, and before every jump.
    needs_rest: bool,
    always_needs_rest: bool,
    /// Whether the carrier's stall may say anything.
    has_stalled: bool,
    proof: Proof,
    /// The question from other bubbles that was current when this one last waited in a join.
    heard: u64,
}

impl Sharing {
    pub fn new(carrier: &'static Carrier) -> Self {
        Self {
            carrier,
            is_shared: false,
            helpers: Helpers::None,
            had_helpers: false,
            helpers_live: false,
            helpers_seen_at: None,
            lock_waits: List::new(),
            locks_need_time: false,
            needs_rest: false,
            always_needs_rest: false,
            has_stalled: false,
            proof: Proof::default(),
            heard: 0,
        }
    }

    /// Called on the root.
    pub fn restart(&mut self, is_shared: bool) {
        self.is_shared = is_shared;
        self.helpers = if is_shared { Helpers::of_caller() } else { Helpers::None };
        self.had_helpers = self.helpers.is_any_alive();
        (self.helpers_live, self.helpers_seen_at) = (self.had_helpers, None);
        self.lock_waits.clear();
        self.always_needs_rest = !is_shared && helpers::has_process_other_threads();
        (self.needs_rest, self.locks_need_time) = (self.always_needs_rest, false);
    }

    /// The root has started threads in an ambient bubble, which outlast this one.
    pub fn add_ambient_helpers(&mut self) {
        (self.helpers, self.had_helpers, self.helpers_live) = (Helpers::Ambient, true, true);
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub fn has_helpers(&self) -> bool {
        self.helpers_live && self.helpers.is_any_alive()
    }

    pub fn had_helpers(&self) -> bool {
        self.had_helpers
    }

    /// Whether helpers are alive that may only be on their way out.
    pub fn may_helpers_be_exiting(&mut self) -> bool {
        let now = kernel::real_now();
        self.helpers_live && now - *self.helpers_seen_at.get_or_insert(now) < HELPER_EXIT
    }

    pub fn note_work_outside(&mut self) {
        self.needs_rest = true;
    }

    /// glibc's threads wake each other and the program's callbacks out of the bubble's sight.
    pub fn note_libc_threads(&mut self) {
        (self.needs_rest, self.always_needs_rest) = (true, true);
    }

    /// Whether [`Self::hold`] has anything to look at.
    #[inline(always)]
    pub fn may_hold(&self) -> bool {
        self.helpers_live || self.needs_rest
    }

    /// Returns the hold of threads that may act, and whether one has ended since the last call.
    #[cold]
    pub fn hold(&mut self, model: &Model) -> (Option<Hold>, bool) {
        let had_helpers = self.helpers_live;
        self.helpers_live = self.has_helpers();
        if self.helpers_live {
            self.wait_on_real_time();
            return (Some(Hold::Helper), false);
        }
        let others = if self.needs_rest { self.others(model) } else { Others::AtRest };
        let hold = matches!(others, Others::Active | Others::NeedTime).then_some(Hold::Thread);
        (hold, had_helpers | self.proof.take_change())
    }

    #[inline(always)]
    pub fn begin_lock_wait(&mut self, id: Id, now: u64) {
        self.lock_waits.push((id, now));
    }

    #[inline(always)]
    pub fn end_lock_wait(&mut self, id: Id) {
        self.lock_waits.retain(|&(waiter, _)| waiter != id);
        self.locks_need_time = false;
        self.end_stall();
    }

    #[inline(always)]
    pub fn has_lock_waits(&self) -> bool {
        !self.lock_waits.is_empty()
    }

    #[inline(always)]
    pub fn do_locks_need_time(&self) -> bool {
        self.locks_need_time
    }

    /// Returns whether the clock must stay still for the lock waits, and whether the other threads
    /// have just come to rest.
    pub fn check_lock_waits(&mut self, model: &Model) -> (bool, bool) {
        let others = self.others(model);
        self.locks_need_time = others == Others::NeedTime;
        (others == Others::Active, self.proof.take_change())
    }

    /// Whether no other thread can act first. The second result is as for [`Self::hold`].
    pub fn check_rest(&mut self, model: &Model) -> (bool, bool) {
        (matches!(self.others(model), Others::AtRest | Others::Behind), self.proof.take_change())
    }

    fn others(&mut self, model: &Model) -> Others {
        let waited = self.lock_waits.first().map_or(0, |&(_, since)| model.now() - since);
        self.has_stalled = true;
        let others = self.proof.check(self.carrier, model.headroom().saturating_add(waited));
        if others == Others::AtRest {
            // If a lock's holder is outside, only this bubble can rouse it, and that would be seen.
            self.lock_waits.clear();
            self.needs_rest = self.always_needs_rest;
        }
        others
    }

    /// Something else makes the clock follow real time. If the bubble waits for a lock too, another
    /// that holds it must not wait for this one to come to rest.
    pub fn wait_on_real_time(&mut self) {
        if self.has_lock_waits() {
            self.has_stalled = true;
            self.carrier.stall.wait_on_real_time();
        }
    }

    /// Only a join of a thread outside holds the clock. That thread may run a bubble of its own.
    pub fn wait_in_join(&mut self, model: &Model) {
        self.has_stalled = true;
        if has_timer(model) {
            return self.carrier.stall.wait_on_real_time();
        }
        let answered = std::mem::replace(&mut self.heard, stall::question());
        self.carrier.stall.wait(NEVER, answered);
    }

    #[inline(always)]
    pub fn end_stall(&mut self) {
        if self.has_stalled {
            self.has_stalled = false;
            self.carrier.stall.end();
        }
    }
}

/// In an ambient bubble, libtest's main thread is the root, and its timeout only prints a warning.
fn has_timer(model: &Model) -> bool {
    let is_timed = |id| model.deadline_of(id).at != NEVER;
    if is_timed(ROOT) && model.threads[ROOT].wait == Wait::Futex {
        model.threads.iter().any(|(id, _)| id != ROOT && is_timed(id))
    } else {
        model.headroom() != NEVER
    }
}
