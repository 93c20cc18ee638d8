//! The part of a bubble that signal handlers, the watchdog and outside threads can reach.
//!
//! A kernel thread keeps its carrier from its first bubble until it ends. Carriers are used again
//! and never freed, so a pointer to one is always valid.

use super::caught::Caught;
use super::state::Engine;
use super::waiters::Inbox;
use crate::config::Config;
use crate::heap;
use crate::model::ROOT;
use crate::sys::arch::Args;
use crate::sys::{kernel, tls, traps};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU64};

/// No kernel thread has it.
const FREE: u8 = 0;
/// Its kernel thread is between bubbles.
pub(super) const IDLE: u8 = 1;
pub(super) const ACTIVE: u8 = 2;
/// Active, and the watchdog's signal is on its way.
pub(super) const POKED: u8 = 3;

const ALTERNATE_STACK: usize = 128 << 10;

static CARRIERS: AtomicPtr<Carrier> = AtomicPtr::new(null_mut());

/// A system call in which the watchdog found a carrier blocked.
#[derive(Clone, Copy)]
pub struct Blocked {
    pub number: i64,
    pub args: Args,
    /// Just past the instruction.
    pub pc: usize,
    /// How long the carrier has been blocked since it last made progress.
    pub waited: u64,
}

#[derive(Default)]
pub struct Carrier {
    /// 1 while the program's code runs, and 0 inside the engine or outside a bubble. It guards
    /// against re-entry, and is also the selector that makes inline system calls trap.
    pub(super) gate: AtomicU8,
    /// Set when `leave` has more to do than open the gate.
    pub(super) attention: AtomicBool,
    pub(super) state: AtomicU8,
    /// Counts the times that a thread blocked or moved data.
    pub(super) progress: AtomicU64,
    /// Counts bubbles.
    pub(super) generation: AtomicU64,
    /// Set while the engine itself waits in real time.
    pub(super) waiting: AtomicBool,
    /// Set while it gathers a report.
    pub(super) is_reporting: AtomicBool,
    /// Set when the engine wants a poke at the next tick, to move the clock or let others run.
    pub(super) wants_pokes: AtomicBool,
    /// Set while the watchdog sends its signal.
    pub(super) is_being_poked: AtomicBool,
    /// Set while a thread that makes no calls takes turns with another.
    pub(super) is_hurried: AtomicBool,
    /// The signal by which a probe wants samples, or zero.
    pub(super) sampling_signal: AtomicI32,
    /// Set when a poke found the gate closed.
    pub(super) missed_poke: AtomicBool,
    /// Set once the bubble has run long enough to owe a notice.
    pub(super) overdue: AtomicBool,
    pub(super) thread_id: AtomicI32,
    /// The signals that its kernel thread blocks.
    pub(super) kernel_mask: AtomicU64,
    pub(super) traps_calls: AtomicBool,
    /// Written by the watchdog before it sends its signal, and read by the handler.
    pub(super) blocked: Cell<Option<Blocked>>,
    /// The last call that its kernel thread was to make for real, by number.
    pub forwarded: Cell<(i64, Args)>,
    /// The watchdog's own notes.
    pub(super) watch: Cell<super::watchdog::Watch>,
    pub(super) inbox: Inbox,
    pub caught: Caught,
    pub(super) engine: AtomicPtr<Engine>,
    alternate_stack: usize,
    next: AtomicPtr<Carrier>,
}

// SAFETY: only the watchdog touches `watch`, only the carrier's kernel thread `forwarded`, and
// `state` passes `blocked` back and forth.
unsafe impl Sync for Carrier {}

impl Carrier {
    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        // SAFETY: every link is null or a carrier, and carriers are never freed.
        let follow = |link: &AtomicPtr<Self>| unsafe { link.load(SeqCst).as_ref() };
        std::iter::successors(follow(&CARRIERS), move |carrier| follow(&carrier.next))
    }

    /// The carrier of the bubble that the calling thread is in.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        match tls::slots().bubble {
            0 => None,
            // SAFETY: the slot holds zero or a carrier, and carriers are never freed.
            address => Some(unsafe { &*(address as *const Self) }),
        }
    }

    /// The carrier that the calling kernel thread has used before, if any.
    #[inline(always)]
    pub(super) fn own() -> Option<&'static Self> {
        // SAFETY: as for `current`.
        unsafe { (tls::slots().carrier as *const Self).as_ref() }
    }

    /// Gives the calling kernel thread a carrier.
    #[cold]
    pub(super) fn acquire(config: &Config) -> &'static Self {
        let claim =
            |carrier: &&Self| carrier.state.compare_exchange(FREE, IDLE, SeqCst, SeqCst).is_ok();
        let carrier = Self::all().find(claim).unwrap_or_else(|| Self::create(config));
        carrier.thread_id.store(kernel::thread_id(), SeqCst);
        carrier.traps_calls.store(traps::trap_system_calls(&carrier.gate), SeqCst);
        let ss_sp = carrier.alternate_stack as *mut _;
        let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: ALTERNATE_STACK };
        // SAFETY: the stack is never freed, and no other kernel thread has this carrier.
        unsafe { kernel::swap_alternate_stack(Some(&stack)) };
        tls::slots().carrier = std::ptr::from_ref(carrier) as usize;
        carrier
    }

    fn create(config: &Config) -> &'static Self {
        let alternate_stack = heap::reserve::<[u8; ALTERNATE_STACK]>().as_mut_ptr() as usize;
        let carrier: &'static Self =
            heap::leak(Self { state: IDLE.into(), alternate_stack, ..Self::default() });
        carrier.engine.store(heap::leak(Engine::new(carrier, *config)), SeqCst);
        let _ = CARRIERS.fetch_update(SeqCst, SeqCst, |first| {
            carrier.next.store(first, SeqCst);
            Some(std::ptr::from_ref(carrier).cast_mut())
        });
        carrier
    }

    /// Gives up the calling kernel thread's carrier, if it has one between bubbles.
    pub(super) fn release() {
        let Some(carrier) = Self::own().filter(|carrier| !carrier.is_active()) else { return };
        traps::release_counter();
        traps::release_system_calls();
        let none = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: no stack is set.
        unsafe { kernel::swap_alternate_stack(Some(&none)) };
        tls::slots().carrier = 0;
        carrier.state.store(FREE, SeqCst);
    }

    /// A forked child has none of its parent's kernel threads but one, and that one has no trap.
    pub(super) fn forget_all() {
        CARRIERS.store(null_mut(), SeqCst);
        (tls::slots().bubble, tls::slots().carrier) = (0, 0);
    }

    pub(super) fn is_active(&self) -> bool {
        self.state.load(SeqCst) >= ACTIVE
    }

    /// Puts the calling thread in this carrier's bubble, as its root.
    pub(super) fn activate(&self) {
        (tls::slots().bubble, tls::slots().id) = (std::ptr::from_ref(self) as usize, ROOT);
        self.state.store(ACTIVE, SeqCst);
        super::watchdog::rouse();
    }

    /// Takes it out again. A poke that is on its way lands first, so that it interrupts no real call.
    pub(super) fn deactivate(&self) {
        if self.state.swap(IDLE, SeqCst) == POKED {
            while self.is_being_poked.load(SeqCst) {
                std::thread::yield_now();
            }
            std::thread::yield_now();
        }
        tls::slots().bubble = 0;
    }

    pub fn is_poked(&self) -> bool {
        self.state.load(SeqCst) == POKED
    }

    /// Whether there has been a poke, and in which call it found the carrier blocked, if any.
    pub fn take_poke(&self) -> Option<Option<Blocked>> {
        self.is_poked().then(|| {
            let blocked = self.blocked.take();
            self.state.store(ACTIVE, SeqCst);
            blocked
        })
    }

    #[inline(always)]
    pub fn is_alternate_stack(&self, address: usize) -> bool {
        address.wrapping_sub(self.alternate_stack) < ALTERNATE_STACK
    }

    pub fn miss_poke(&self) {
        self.missed_poke.store(true, Relaxed);
        self.call_attention();
    }

    pub fn call_attention(&self) {
        self.attention.store(true, SeqCst);
    }

    #[inline(always)]
    pub(super) fn note_progress(&self) {
        self.progress.store(self.progress.load(Relaxed) + 1, Relaxed);
    }

    pub fn kernel_mask(&self) -> u64 {
        self.kernel_mask.load(Relaxed)
    }

    pub fn thread_id(&self) -> i32 {
        self.thread_id.load(Relaxed)
    }

    /// Whether the kernel traps inline system calls on this carrier.
    pub fn traps_calls(&self) -> bool {
        self.traps_calls.load(Relaxed)
    }
}
