//! How a wake crosses the edge of a bubble.
//!
//! Every thread that waits outside a bubble, and every bubble that has waited, is counted in a table
//! by the hash of the address. A waker that finds a count there goes on to the kernel and to the other bubbles.

use super::Carrier;
use crate::event::Waker;
use crate::heap::{List, scatter};
use crate::model::{Key, Model};
use crate::sys::tls;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

/// The three fields of a count.
const IN_BUBBLE: u64 = 1;
const IN_KERNEL: u64 = 1 << 21;
const ON_OWN_STACK: u64 = 1 << 42;
const FIELD: u64 = IN_KERNEL - 1;

const HASHES: usize = 4096;

static WAITERS: [AtomicU64; HASHES] = [const { AtomicU64::new(0) }; _];

#[inline(always)]
fn waiters(address: usize) -> &'static AtomicU64 {
    &WAITERS[hash(address)]
}

#[inline(always)]
fn hash(address: usize) -> usize {
    scatter(address as u64) as usize % HASHES
}

/// A queue lock parks each waiter on a word in the waiter's own frame.
#[inline(always)]
pub fn is_on_own_stack(address: usize) -> bool {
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

/// As [`wait_outside`], for a wait on one of libc's conditions or semaphores.
pub fn wait_for_work<T>(address: usize, wait: impl FnOnce() -> T) -> T {
    wait_outside(address, wait)
}

/// The hashes that one bubble is counted under. It stays counted until it ends, so that only its
/// first wait on an address costs an atomic operation.
pub struct Presence {
    is_counted: [bool; HASHES],
    counted: List<u32>,
}

impl Default for Presence {
    fn default() -> Self {
        Self { is_counted: [false; _], counted: List::new() }
    }
}

impl Presence {
    /// Called before a waiter looks at `address` for the last time.
    #[inline(always)]
    pub fn count(&mut self, address: usize) {
        let hash = hash(address);
        if !self.is_counted[hash] {
            self.add(hash);
        }
    }

    #[cold]
    fn add(&mut self, hash: usize) {
        self.is_counted[hash] = true;
        self.counted.push(hash as u32);
        WAITERS[hash].fetch_add(IN_BUBBLE, SeqCst);
    }

    pub fn withdraw(&mut self) {
        while let Some(hash) = self.counted.pop() {
            self.is_counted[hash as usize] = false;
            WAITERS[hash as usize].fetch_sub(IN_BUBBLE, Relaxed);
        }
    }

    /// Who else may be waiting on `address`.
    #[inline(always)]
    pub fn census(&self, address: usize) -> Census {
        fence(SeqCst);
        let count = waiters(address).load(SeqCst);
        Census {
            has_other_bubbles: count & FIELD > self.is_counted[hash(address)] as u64,
            has_any_in_kernel: count >= IN_KERNEL,
            has_lasting_in_kernel: count & (FIELD * IN_KERNEL) != 0,
        }
    }
}

/// Passes a wake on to the bubbles that may wait for it, other than `own`.
#[cfg_attr(not(debug_assertions), inline(always))]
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
pub unsafe fn announce_join(handle: libc::pthread_t) {
    // SAFETY: the caller's promise keeps its thread-locals mapped, and carriers are never freed.
    let carrier = unsafe {
        let slot = (*tls::slots_at(tls::thread_pointer_of(handle))).bubble.as_ptr();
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

    #[cold]
    pub fn deliver(&self, model: &mut Model, claims: &mut List<libc::pthread_t>) {
        self.has_mail.swap(false, SeqCst);
        for slot in self.addresses.iter().filter(|slot| slot.load(SeqCst) != 0) {
            match slot.swap(0, SeqCst) as u64 {
                claim if claim & CLAIM != 0 => claims.push(claim & !CLAIM),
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

/// Who may be waiting on an address, by the counts for its hash.
pub struct Census {
    pub has_other_bubbles: bool,
    pub has_any_in_kernel: bool,
    /// Whether one of those waits for something other than a queue lock.
    pub has_lasting_in_kernel: bool,
}
