//! Waits and wakes on memory that threads outside the bubble may use too, and what each of those
//! means for the clock.

use super::family;
use crate::event::{Hold, ThreadNumber};
use crate::heap::{List, Map};
use crate::model::{Id, MILLISECOND, SECOND};
use crate::sys::kernel;

/// How long a lock that other tests take too may be held outside the bubble.
const BRIEF_HOLD: u64 = 250 * MILLISECOND;
/// A helper that has been joined, or whose scope has ended, takes a moment to exit.
const HELPER_EXIT: u64 = 25 * MILLISECOND;
/// How long a stranger gets to answer, in a process that has no other tests to blame.
const STRANGER_REPLY: u64 = SECOND;

#[derive(Default)]
pub struct Sharing {
    pub is_shared: bool,
    /// The record of the threads that the root started before the bubble.
    pub family: usize,
    /// Whether it started any in an ambient bubble, where they are not in that record.
    pub has_ambient_helpers: bool,
    /// The thread that woke a stranger: a thread that is neither in the bubble nor its helper.
    pub culprit: Option<ThreadNumber>,
    /// The handles that threads outside have joined or detached.
    pub claims: List<libc::pthread_t>,
    pub stranger_woken_at: Option<u64>,
    pub helpers_seen_at: Option<u64>,
    /// Threads that wait for what may be a brief hold: their address, and since when.
    pub brief: List<(Id, usize, Option<u64>)>,
    /// Static addresses that have been waited on for long (true), or woken from outside (false).
    pub is_own: Map<bool>,
}

impl Sharing {
    #[inline(always)]
    pub fn has_helpers(&self) -> bool {
        // SAFETY: the record is that of the bubble's root, which outlives the bubble.
        self.has_ambient_helpers || unsafe { family::has_descendants(self.family) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn on_its_way(&mut self) -> Option<Hold> {
        if self.brief.is_empty() { None } else { self.age_brief_holds() }
    }

    #[cold]
    fn age_brief_holds(&mut self) -> Option<Hold> {
        let now = kernel::real_now();
        for (_, address, since) in self.brief.iter_mut() {
            if now - *since.get_or_insert(now) >= BRIEF_HOLD
                && self.is_own.get(*address as u64).is_none()
            {
                self.is_own.insert(*address as u64, true);
            }
        }
        self.brief.retain(|(.., since)| since.is_some_and(|since| now - since < BRIEF_HOLD));
        (!self.brief.is_empty()).then_some(Hold::StaticLock)
    }

    /// Whether helpers are alive, and may only be on their way out.
    pub fn may_be_exiting(&mut self) -> bool {
        let now = kernel::real_now();
        now - *self.helpers_seen_at.get_or_insert(now) < HELPER_EXIT
    }

    #[inline(always)]
    pub fn may_act(&mut self) -> bool {
        if self.stranger_woken_at.is_some() {
            self.stranger_woken_at.take_if(|at| kernel::real_now() - *at >= STRANGER_REPLY);
        }
        self.culprit.is_some() || self.stranger_woken_at.is_some() || self.has_helpers()
    }
}
