//! Waits and wakes on memory that threads outside the bubble may use too.
//!
//! Every waiter in the process, in a bubble or not, is counted in a table by the hash of its
//! address. A waker that finds a count there goes on to the kernel and to the other bubbles.

use super::carrier::Carrier;
use super::family;
use super::state::Engine;
use crate::event::{Hold, ThreadNumber, Wait, Waker};
use crate::heap::{List, Map, scatter};
use crate::model::{Block, Id, Key, MILLISECOND, Model, Recheck, SECOND};
use crate::report::Cause;
use crate::sys::objects::Objects;
use crate::sys::{kernel, tls};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

/// How long a lock that other tests take too may be held outside the bubble.
const BRIEF_HOLD: u64 = 250 * MILLISECOND;
/// A helper that has been joined, or whose scope has ended, takes a moment to exit.
const HELPER_EXIT: u64 = 25 * MILLISECOND;
/// How long a stranger gets to answer, in a process that has no other tests to blame.
const STRANGER_REPLY: u64 = SECOND;

/// The three fields of a count.
const IN_BUBBLE: u64 = 1;
const IN_KERNEL: u64 = 1 << 21;
const ON_OWN_STACK: u64 = 1 << 42;
const FIELD: u64 = IN_KERNEL - 1;

static WAITERS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; _];

#[inline(always)]
fn waiters(address: usize) -> &'static AtomicU64 {
    &WAITERS[scatter(address as u64) as usize % WAITERS.len()]
}

/// A queue lock parks each waiter on a word in the waiter's own frame.
#[inline(always)]
fn is_on_own_stack(address: usize) -> bool {
    let here = 0_u8;
    address.wrapping_sub(&raw const here as usize) < 16 << 10
}

/// Runs `wait`, by a thread outside any bubble, so that wakes from bubbles reach it.
pub fn wait_outside<T>(address: usize, wait: impl FnOnce() -> T) -> T {
    let field = if is_on_own_stack(address) { ON_OWN_STACK } else { IN_KERNEL };
    waiters(address).fetch_add(field, SeqCst);
    let result = wait();
    waiters(address).fetch_sub(field, SeqCst);
    result
}

/// Counts a thread of a bubble among the waiters on an address, while it lives.
pub struct Counted(&'static AtomicU64);

impl Counted {
    #[inline(always)]
    pub fn new(address: usize) -> Self {
        let count = waiters(address);
        count.fetch_add(IN_BUBBLE, SeqCst);
        Self(count)
    }
}

impl Drop for Counted {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.fetch_sub(IN_BUBBLE, Relaxed);
    }
}

/// Passes a wake on to the bubbles that may wait for it, other than `own`.
#[inline(always)]
pub fn wake_bubbles(address: usize, own: Option<&Carrier>) {
    if waiters(address).load(SeqCst) & FIELD != 0 {
        let is_other = |carrier: &&Carrier| !own.is_some_and(|own| std::ptr::eq(own, *carrier));
        Carrier::all()
            .filter(|carrier| carrier.is_active())
            .filter(is_other)
            .for_each(|carrier| carrier.inbox.post(address));
    }
}

/// Marks a thread's handle among the addresses in an inbox, none of which is odd.
const CLAIM: u64 = 1;

/// Called before a thread is joined or detached by one that is not in its bubble.
///
/// # Safety
/// The handle is of a thread that is alive or joinable.
pub unsafe fn claim(handle: libc::pthread_t) {
    // SAFETY: the caller's promise keeps its thread-locals mapped, and carriers are never freed.
    let carrier = unsafe {
        let slot = &raw mut (*tls::slots_at(tls::thread_pointer_of(handle))).bubble;
        (AtomicUsize::from_ptr(slot).load(SeqCst) as *const Carrier).as_ref()
    };
    carrier.into_iter().for_each(|carrier| carrier.inbox.post((handle | CLAIM) as usize));
}

/// A set of addresses that were woken from outside. Posting is safe in a signal handler.
pub struct Inbox {
    has_mail: AtomicBool,
    overflowed: AtomicBool,
    addresses: [AtomicUsize; 256],
}

impl Default for Inbox {
    fn default() -> Self {
        Self {
            has_mail: false.into(),
            overflowed: false.into(),
            addresses: [const { AtomicUsize::new(0) }; _],
        }
    }
}

impl Inbox {
    pub fn post(&self, address: usize) {
        let takes = |slot: &AtomicUsize| {
            slot.compare_exchange(0, address, SeqCst, SeqCst).is_ok()
                || slot.load(SeqCst) == address
        };
        if !self.addresses.iter().any(takes) {
            self.overflowed.store(true, SeqCst);
        }
        self.has_mail.store(true, SeqCst);
    }

    #[inline(always)]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Relaxed)
    }

    pub fn deliver(&self, model: &mut Model, sharing: &mut Sharing) {
        self.has_mail.swap(false, SeqCst);
        for slot in self.addresses.iter().filter(|slot| slot.load(SeqCst) != 0) {
            match slot.swap(0, SeqCst) as u64 {
                claim if claim & CLAIM != 0 => sharing.claims.push(claim & !CLAIM),
                address => _ = model.wake(Key(address), !0, u32::MAX, Waker::Outside),
            }
        }
        if self.overflowed.swap(false, SeqCst) {
            for &id in model.threads.indices().iter() {
                if model.key_of(id).is_address() {
                    model.interrupt(id, Waker::Outside);
                }
            }
        }
    }
}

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
    /// The last address found not to be static.
    plain: usize,
}

impl Sharing {
    #[inline(always)]
    pub fn has_helpers(&self) -> bool {
        self.has_ambient_helpers || family::has_descendants(self.family)
    }

    #[inline(always)]
    pub fn on_its_way(&mut self) -> Option<Hold> {
        if self.brief.is_empty() { None } else { self.age_brief_holds() }
    }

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

    #[inline(always)]
    fn is_static(&mut self, address: usize) -> bool {
        let is_static = address != self.plain && Objects::get().is_static(address);
        if !is_static {
            self.plain = address;
        }
        is_static
    }
}

impl Engine {
    /// Blocks on the address in `block.key` for as long as `must_wait`. `None` means that there was
    /// no need to, or no longer is. Nothing that a waker outside does meanwhile is missed.
    #[inline(always)]
    pub fn wait_on(&mut self, block: &Block, mut must_wait: impl FnMut() -> bool) -> Option<Waker> {
        let (address, id) = (block.key.0 as usize, self.model.current);
        let _counted = Counted::new(address);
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

    #[inline(always)]
    fn may_be_held_briefly(&mut self, block: &Block) -> bool {
        let address = block.key.0 as usize;
        let has_yielded =
            std::mem::replace(&mut self.threads.hosts[self.model.current].has_yielded, false);
        let sharing = &mut self.world.sharing;
        // One of libc's own locks, or a mutex whose owner is not a thread of the bubble.
        if matches!((block.wait, block.recheck), (Wait::Futex | Wait::Mutex, Recheck::Yes)) {
            return true;
        }
        (sharing.is_static(address) || (has_yielded && is_on_own_stack(address)))
            && sharing.is_own.get(address as u64) != Some(true)
    }

    fn woken_from_outside(&mut self, address: usize, is_too_late: bool) {
        self.world.heard = true;
        let sharing = &mut self.world.sharing;
        if sharing.is_static(address) {
            sharing.is_own.insert(address as u64, false);
        }
        if is_too_late && sharing.is_shared && sharing.helpers_seen_at.is_none() {
            self.fail(Cause::Shared(self.model.number()));
        }
    }

    /// Wakes up to `most` waiters on `address`, here first. `in_kernel` wakes the number that it is
    /// given among real threads, and returns how many it did.
    #[inline(always)]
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
        fence(SeqCst);
        let count = waiters(address).load(SeqCst);
        if count & FIELD > u64::from(woken) {
            wake_bubbles(address, Some(self.carrier));
        }
        if count < IN_KERNEL {
            return woken;
        }
        let strangers = in_kernel(most - woken);
        if strangers != 0 && count & (FIELD * IN_KERNEL) != 0 {
            self.woke_outside(address);
        }
        woken + strangers
    }

    fn woke_outside(&mut self, address: usize) {
        self.world.heard = true;
        let sharing = &mut self.world.sharing;
        if sharing.has_helpers() || sharing.is_static(address) {
            return;
        }
        if sharing.is_shared {
            sharing.culprit = Some(self.model.number());
        } else {
            sharing.stranger_woken_at = Some(kernel::real_now());
        }
    }
}
