//! Waits and wakes on memory that threads outside the bubble may use too, and what each of those
//! means for the clock.

use super::family;
use super::state::Engine;
use super::waiters::{is_on_own_stack, wake_bubbles};
use crate::event::{Hold, ThreadNumber, Wait, Waker};
use crate::heap::{List, Map};
use crate::model::{Block, Id, Key, MILLISECOND, Recheck, SECOND};
use crate::report::Cause;
use crate::sys::kernel;
use crate::sys::objects::Objects;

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
    stranger_woken_at: Option<u64>,
    helpers_seen_at: Option<u64>,
    /// Threads that wait for what may be a brief hold: their address, and since when.
    brief: List<(Id, usize, Option<u64>)>,
    /// Static addresses that have been waited on for long (true), or woken from outside (false).
    is_own: Map<bool>,
}

impl Sharing {
    #[inline(always)]
    pub fn has_helpers(&self) -> bool {
        self.has_ambient_helpers || family::has_descendants(self.family)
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

impl Engine {
    /// Blocks on the address in `block.key` for as long as `must_wait`. `None` means that there was
    /// no need to, or no longer is. Nothing that a waker outside does meanwhile is missed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn wait_on(&mut self, block: &Block, mut must_wait: impl FnMut() -> bool) -> Option<Waker> {
        let (address, id) = (block.key.0 as usize, self.model.current);
        self.world.presence.count(address);
        let mut waker = None;
        if must_wait() {
            let is_brief = self.world.sharing.is_shared && self.may_be_held_briefly(block);
            if is_brief {
                self.world.sharing.brief.push((id, address, None));
            }
            let jumps = self.model.jumps;
            waker = self.block_until(block, |_| !must_wait());
            if is_brief {
                self.world.sharing.brief.retain(|&(waiter, ..)| waiter != id);
            }
            if matches!(waker, Some(Waker::Outside)) {
                // A wake for an earlier user of this address changes nothing here.
                let is_meant = block.wait == Wait::Condition || !must_wait();
                self.woken_from_outside(address, is_meant && jumps != self.model.jumps);
            }
        }
        waker
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn may_be_held_briefly(&mut self, block: &Block) -> bool {
        let address = block.key.0 as usize;
        let host = &mut self.threads.hosts[self.model.current];
        let has_yielded = host.has_yielded;
        host.has_yielded = false;
        // One of libc's own locks, or a mutex whose owner is not a thread of the bubble.
        if matches!((block.wait, block.recheck), (Wait::Futex | Wait::Mutex, Recheck::Yes)) {
            return true;
        }
        let is_static = address != host.plain_address && Objects::get().is_static(address);
        if !is_static {
            host.plain_address = address;
        }
        (is_static || (has_yielded && is_on_own_stack(address)))
            && self.world.sharing.is_own.get(address as u64) != Some(true)
    }

    #[cold]
    fn woken_from_outside(&mut self, address: usize, is_too_late: bool) {
        self.world.heard = true;
        let sharing = &mut self.world.sharing;
        if Objects::get().is_static(address) {
            sharing.is_own.insert(address as u64, false);
        }
        if is_too_late && sharing.is_shared && sharing.helpers_seen_at.is_none() {
            self.fail(Cause::Shared(self.model.number()));
        }
    }

    /// Wakes up to `most` waiters on `address`, here first. `in_kernel` wakes the number that it is
    /// given among real threads, and returns how many it did.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn wake_on(
        &mut self,
        address: usize,
        mask: u32,
        most: u32,
        in_kernel: impl FnOnce(u32) -> u32,
    ) -> u32 {
        let woken =
            self.model.wake(Key(address as u64), mask, most, Waker::Thread(self.model.number()));
        if woken == most {
            return woken;
        }
        let census = self.world.presence.census(address);
        if census.has_other_bubbles {
            wake_bubbles(address, Some(self.carrier));
        }
        if !census.has_any_in_kernel {
            return woken;
        }
        let strangers = in_kernel(most - woken);
        if strangers != 0 && census.has_lasting_in_kernel {
            self.woke_outside(address);
        }
        woken + strangers
    }

    #[cold]
    fn woke_outside(&mut self, address: usize) {
        self.world.heard = true;
        let sharing = &mut self.world.sharing;
        if sharing.has_helpers() || Objects::get().is_static(address) {
            return;
        }
        if sharing.is_shared {
            sharing.culprit = Some(self.model.number());
        } else {
            sharing.stranger_woken_at = Some(kernel::real_now());
        }
    }
}
