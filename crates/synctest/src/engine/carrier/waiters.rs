//! How a wake crosses the edge of a bubble.
//!
//! Every thread that waits outside a bubble, and every bubble that has waited, is counted in a table
//! by the hash of the address. A waker that finds a count there goes on to the kernel and to the other
//! bubbles.

use super::Carrier;
use crate::event::Waker;
use crate::heap::{List, scatter};
use crate::model::{Key, Model};
use crate::sys::objects::Objects;
use crate::sys::{arch, atomics, kernel, tls};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

/// The two fields of a count.
const IN_BUBBLE: u64 = 1;
const IN_KERNEL: u64 = 1 << 32;
const FIELD: u64 = IN_KERNEL - 1;

const HASHES: usize = 4096;

static WAITERS: [AtomicU64; HASHES] = [const { AtomicU64::new(0) }; _];

/// What a thread outside waits for: an address, and the value that its futex held or one of these.
struct Seat {
    address: AtomicUsize,
    value: AtomicU64,
}

const FOR_WORK: u64 = 1 << 32;
const FOR_QUEUE_LOCK: u64 = 2 << 32;
/// The value on which a mutex waits, in std, in glibc and in futex(2)'s references.
const CONTENDED: u32 = 2;

static SEATS: [Seat; 256] =
    [const { Seat { address: AtomicUsize::new(0), value: AtomicU64::new(0) } }; _];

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
    address.wrapping_sub(crate::sys::stack::pointer()) < 16 << 10
}

/// A wait by a thread outside any bubble. It ends when this is dropped, as a cancellation does too.
struct Waiter(usize, Option<&'static Seat>);

impl Waiter {
    #[inline(always)]
    fn new(address: usize, value: u64) -> Self {
        let (first, mut seat) = (hash(arch::thread_pointer()), None);
        let mut tried = 0;
        while tried < SEATS.len() {
            let next = &SEATS[(first + tried) % SEATS.len()];
            if next.address.compare_exchange(0, address, SeqCst, Relaxed).is_ok() {
                next.value.store(value, Relaxed);
                seat = Some(next);
                break;
            }
            tried += 1;
        }
        waiters(address).fetch_add(IN_KERNEL, SeqCst);
        Self(address, seat)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        waiters(self.0).fetch_sub(IN_KERNEL, SeqCst);
        if let Some(seat) = self.1 {
            seat.address.store(0, Relaxed);
        }
    }
}

/// Runs `wait`, in which a thread outside any bubble waits while a futex holds `value`, so that wakes
/// from bubbles reach it.
pub fn wait_outside<T>(address: usize, value: u32, wait: impl FnOnce() -> T) -> T {
    let value = if is_on_own_stack(address) { FOR_QUEUE_LOCK } else { value.into() };
    let _waiter = Waiter::new(address, value);
    wait()
}

/// As [`wait_outside`], for a wait that is not for a lock, such as one on libc's conditions.
pub fn wait_for_work<T>(address: usize, wait: impl FnOnce() -> T) -> T {
    let _waiter = Waiter::new(address, FOR_WORK);
    wait()
}

/// Whether a wake on `address` gives work to a thread outside, and does not only release a lock that
/// it wants. `None` if no such thread is on record.
#[cold]
pub fn would_give_work(address: usize) -> Option<bool> {
    let is_work = |value| match value {
        FOR_WORK => true,
        FOR_QUEUE_LOCK => false,
        value => kernel::read_word(address & !7).is_none_or(|pair| {
            let (before, now) = (value as u32, (pair >> (address % 8 * 8)) as u32);
            // A condition, a semaphore or a flag counts up. A lock's word goes down as it is released.
            let has_counted_up = now.wrapping_sub(before) as i32 > 0;
            has_counted_up || (before != CONTENDED && !Objects::get().is_static(address))
        }),
    };
    let seats = SEATS.iter().filter(|seat| seat.address.load(SeqCst) == address);
    seats.map(|seat| is_work(seat.value.load(SeqCst))).max()
}

/// The hashes that one bubble is counted under. It stays counted until it ends, so that only its
/// first wait on an address costs an atomic operation.
pub struct Interest {
    is_counted: [bool; HASHES],
    counted: List<u32>,
}

impl Default for Interest {
    fn default() -> Self {
        Self { is_counted: [false; _], counted: List::new() }
    }
}

impl Interest {
    /// Called before a waiter looks at `address` for the last time.
    #[inline(always)]
    pub fn add(&mut self, address: usize) {
        let hash = hash(address);
        if !self.is_counted[hash] {
            self.count(hash);
        }
    }

    #[cold]
    fn count(&mut self, hash: usize) {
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

    #[inline(always)]
    pub fn others(&self, address: usize) -> OtherWaiters {
        fence(SeqCst);
        let count = atomics::load(waiters(address));
        OtherWaiters {
            in_bubbles: count & FIELD > self.is_counted[hash(address)] as u64,
            in_kernel: count >= IN_KERNEL,
        }
    }
}

/// Who else may be waiting on an address, by the counts for its hash.
pub struct OtherWaiters {
    pub in_bubbles: bool,
    pub in_kernel: bool,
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

/// Marks a `pthread_t` among the addresses in an inbox, none of which is odd.
const JOINED: u64 = 1;

/// Called before a thread is joined or detached by one that is not in its bubble.
///
/// # Safety
/// `pthread` is of a thread that is alive or joinable.
pub unsafe fn announce_join(pthread: libc::pthread_t) {
    // SAFETY: the caller's promise keeps its thread-locals mapped, and carriers are never freed.
    let carrier = unsafe {
        let slot = (*tls::slots_at(tls::thread_pointer_of(pthread))).bubble.as_ptr();
        (AtomicUsize::from_ptr(slot).load(SeqCst) as *const Carrier).as_ref()
    };
    carrier.into_iter().for_each(|carrier| carrier.inbox.post((pthread | JOINED) as usize));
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
        atomics::load_flag(&self.has_mail)
    }

    #[cold]
    pub fn deliver(&self, model: &mut Model, joined: &mut List<libc::pthread_t>) {
        self.has_mail.swap(false, SeqCst);
        for slot in self.addresses.iter().filter(|slot| slot.load(SeqCst) != 0) {
            match slot.swap(0, SeqCst) as u64 {
                pthread if pthread & JOINED != 0 => joined.push(pthread & !JOINED),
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
