//! The part of a bubble that signal handlers, the watchdog and outside threads can reach.
//!
//! A kernel thread keeps its carrier from its first bubble until it ends. Carriers are used again
//! and never freed, so a pointer to one is always valid.

mod caught;
#[cfg(target_arch = "x86_64")]
mod lasting;
mod pokes;
mod probing;
pub mod stall;
pub mod waiters;
pub mod watchdog;

pub use pokes::{Blocked, Poke};

use super::busy::Probe;
use crate::heap;
use crate::model::ROOT;
use crate::sys::arch::Args;
use crate::sys::{atomics, kernel, signals, tls, traps};
use caught::Caught;
use pokes::Pokes;
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU64};
use waiters::Inbox;

/// No kernel thread has it.
const FREE: u8 = 0;
/// Its kernel thread is between bubbles.
const IDLE: u8 = 1;
const ACTIVE: u8 = 2;

/// A signal, a cancellation or the like may be waiting for a thread.
const SIGNAL: u8 = 1;
/// A poke has found the gate closed. That depends on the machine's speed, so no choice may depend on it.
const MISSED_POKE: u8 = 1 << 1;

const ALTERNATE_STACK: usize = 128 << 10;

static CARRIERS: AtomicPtr<Carrier> = AtomicPtr::new(null_mut());

#[derive(Default)]
pub struct Carrier {
    /// 1 while the program's code runs, and 0 inside the engine or outside a bubble. It guards
    /// against re-entry, and is also the selector that makes inline system calls trap.
    gate: AtomicU8,
    /// Why `leave` has more to do than open the gate: [`SIGNAL`] and [`MISSED_POKE`].
    attention: AtomicU8,
    state: AtomicU8,
    /// Counts the times that a thread blocked or moved data.
    progress: AtomicU64,
    /// Counts bubbles.
    generation: AtomicU64,
    /// Set while the engine itself waits in real time.
    waiting: AtomicBool,
    /// Set while its process waits for the baton. The watchdog may then sleep.
    is_parked: AtomicBool,
    /// Set while it gathers a report.
    is_reporting: AtomicBool,
    pokes: Pokes,
    /// The last probe, and whether a thread is stepping for it.
    probe: Cell<Option<Probe>>,
    probing: AtomicU8,
    /// How long the bubble has run, as the watchdog counts real time.
    age: AtomicU64,
    thread_id: AtomicI32,
    /// The signals that its kernel thread blocks.
    kernel_mask: AtomicU64,
    traps_calls: AtomicBool,
    /// The last call that its kernel thread was to make for real, by number.
    forwarded: Cell<(i64, Args)>,
    /// The watchdog's own notes.
    watch: Cell<watchdog::Watch>,
    pub inbox: Inbox,
    caught: Caught,
    pub stall: stall::Stall,
    /// Its engine, which only a handle may use. It is made by the first bubble.
    engine: AtomicPtr<()>,
    alternate_stack: usize,
    next: AtomicPtr<Carrier>,
}

// SAFETY: only the watchdog touches `watch`, only the carrier's kernel thread `forwarded` and `probe`, and
// `pokes` orders the use of its own cell.
unsafe impl Sync for Carrier {}

impl Carrier {
    /// Where patched code finds the engine.
    pub(super) const ENGINE_OFFSET: usize = std::mem::offset_of!(Self, engine);

    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        // SAFETY: every link is null or a carrier, and carriers are never freed.
        let follow = |link: &AtomicPtr<Self>| unsafe { link.load(SeqCst).as_ref() };
        std::iter::successors(follow(&CARRIERS), move |carrier| follow(&carrier.next))
    }

    /// The carrier of the bubble that the calling thread is in.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        match tls::bubble() {
            0 => None,
            // SAFETY: the slot holds zero or a carrier, and carriers are never freed.
            address => Some(unsafe { &*(address as *const Self) }),
        }
    }

    /// The carrier that the calling kernel thread has used before, if any.
    #[inline(always)]
    pub(super) fn own() -> Option<&'static Self> {
        // SAFETY: as for `current`.
        unsafe { (tls::slots().carrier.get() as *const Self).as_ref() }
    }

    /// Gives the calling kernel thread a carrier.
    #[cold]
    pub(super) fn acquire() -> &'static Self {
        let claim =
            |carrier: &&Self| carrier.state.compare_exchange(FREE, IDLE, SeqCst, SeqCst).is_ok();
        let carrier = Self::all().find(claim).unwrap_or_else(Self::create);
        carrier.thread_id.store(kernel::thread_id(), SeqCst);
        carrier.traps_calls.store(traps::trap_system_calls(&carrier.gate), SeqCst);
        carrier.use_alternate_stack();
        // SAFETY: the carrier is now this kernel thread's, and is never freed.
        unsafe { tls::slots().carrier.set(std::ptr::from_ref(carrier) as usize) };
        carrier
    }

    /// Has the calling kernel thread, which is this carrier's, handle its faults on the carrier's stack.
    pub(super) fn use_alternate_stack(&self) {
        let ss_sp = self.alternate_stack as *mut _;
        let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: ALTERNATE_STACK };
        // SAFETY: the stack is never freed.
        unsafe { kernel::swap_alternate_stack(Some(&stack)) };
    }

    fn create() -> &'static Self {
        let alternate_stack = heap::reserve::<[u8; ALTERNATE_STACK]>().as_mut_ptr() as usize;
        let carrier: &'static Self =
            heap::leak(Self { state: IDLE.into(), alternate_stack, ..Self::default() });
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
        // SAFETY: no stack is set.
        unsafe { kernel::swap_alternate_stack(Some(&signals::NO_ALTERNATE_STACK)) };
        tls::slots().carrier.clear();
        carrier.state.store(FREE, SeqCst);
    }

    /// A forked child has none of its parent's kernel threads but one, and that one has no trap.
    pub(super) fn forget_all() {
        CARRIERS.store(null_mut(), SeqCst);
        tls::slots().bubble.clear();
        tls::slots().carrier.clear();
    }

    pub(super) fn is_active(&self) -> bool {
        self.state.load(SeqCst) == ACTIVE
    }

    /// Puts the calling thread in this carrier's bubble, as its root.
    pub(super) fn activate(&self) {
        // SAFETY: carriers are never freed.
        unsafe { tls::slots().bubble.set(std::ptr::from_ref(self) as usize) };
        tls::slots().id.set(ROOT);
        self.state.store(ACTIVE, SeqCst);
        watchdog::rouse();
    }

    /// Takes it out again. A poke that is on its way lands first, so that it interrupts no real call.
    pub(super) fn deactivate(&self) {
        self.state.store(IDLE, SeqCst);
        self.forget_pokes();
        tls::slots().bubble.clear();
    }

    /// Clears what the last bubble left.
    pub(super) fn restart(&self) {
        self.age.store(0, Relaxed);
        self.waiting.store(false, Relaxed);
        self.generation.store(self.generation.load(Relaxed) + 1, Relaxed);
    }

    #[inline(always)]
    pub(super) fn engine(&self) -> *mut () {
        // SAFETY: only this kernel thread uses the pointer. A plain read is faster in a debug build.
        unsafe { *(&raw const self.engine as *const *mut ()) }
    }

    pub(super) fn set_engine(&self, engine: *mut ()) {
        self.engine.store(engine, SeqCst);
    }

    #[inline(always)]
    pub fn is_gate_open(&self) -> bool {
        // SAFETY: only this kernel thread and its signal handlers write the byte.
        unsafe { *(&raw const self.gate as *const u8) != 0 }
    }

    /// [`Self::is_gate_open`], for the watchdog.
    fn runs_program(&self) -> bool {
        self.gate.load(Relaxed) != 0
    }

    /// A barrier to the compiler is all the order that the gate needs.
    ///
    /// # Safety
    /// The caller runs on this carrier. If it opens the gate, nothing borrows the engine.
    #[inline(always)]
    pub(super) unsafe fn set_gate(&self, open: bool) {
        // SAFETY: the assembly is empty, and no other kernel thread touches the byte.
        unsafe {
            std::arch::asm!("", options(nostack, preserves_flags));
            *(&raw const self.gate as *mut u8) = open as u8;
            std::arch::asm!("", options(nostack, preserves_flags));
        }
    }

    /// Whether a thread that leaves the engine has more to do than open the gate.
    #[inline(always)]
    pub fn needs_attention(&self) -> bool {
        self.attention() != 0
    }

    /// Whether that is for more than a poke.
    #[inline(always)]
    pub(super) fn has_signal(&self) -> bool {
        self.attention() & SIGNAL != 0
    }

    #[inline(always)]
    fn attention(&self) -> u8 {
        // SAFETY: only this kernel thread and its signal handlers touch the byte.
        unsafe { *(&raw const self.attention as *const u8) }
    }

    /// Clears that need, and returns whether a poke has been missed.
    pub(super) fn take_attention(&self) -> bool {
        self.attention.swap(0, SeqCst) & MISSED_POKE != 0
    }

    /// Runs `wait`, in which the engine itself waits in real time, with no pokes.
    pub(super) fn while_waiting(&self, wait: impl FnOnce()) {
        self.waiting.store(true, Relaxed);
        wait();
        self.waiting.store(false, Relaxed);
    }

    pub(super) fn set_parked(&self, is_parked: bool) {
        self.is_parked.store(is_parked, SeqCst);
        if !is_parked {
            watchdog::rouse();
        }
    }

    pub(super) fn set_reporting(&self, is_reporting: bool) {
        self.is_reporting.store(is_reporting, Relaxed);
    }

    pub fn is_reporting(&self) -> bool {
        self.is_reporting.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn age(&self) -> u64 {
        atomics::load(&self.age)
    }

    /// Whether the bubble has run long enough to owe a notice.
    pub(super) fn is_overdue(&self) -> bool {
        self.age() >= watchdog::OVERDUE
    }

    pub(super) fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    pub(super) fn note_kernel_mask(&self, mask: u64) {
        self.kernel_mask.store(mask, Relaxed);
    }

    /// Notes a call that its kernel thread is about to make for real.
    pub fn note_forwarded(&self, number: i64, args: &Args) {
        self.forwarded.set((number, *args));
    }

    /// The last such call.
    pub fn forwarded(&self) -> (i64, Args) {
        self.forwarded.get()
    }

    #[inline(always)]
    pub fn is_alternate_stack(&self, address: usize) -> bool {
        address.wrapping_sub(self.alternate_stack) < ALTERNATE_STACK
    }

    /// Keeps a signal that has come while the gate was closed, until the engine can route it.
    pub fn catch(&self, info: &libc::siginfo_t) {
        self.caught.push(info);
        self.call_attention();
    }

    pub(super) fn take_caught(&self) -> Option<libc::siginfo_t> {
        self.caught.pop()
    }

    pub(super) fn has_caught(&self) -> bool {
        !self.caught.is_empty()
    }

    /// Whether any signal that has been kept is `chosen`.
    pub(super) fn has_caught_any(&self, chosen: impl Fn(libc::siginfo_t) -> bool) -> bool {
        self.caught.any(chosen)
    }

    pub fn call_attention(&self) {
        self.attention.fetch_or(SIGNAL, SeqCst);
    }

    #[inline(always)]
    pub(super) fn note_progress(&self) {
        atomics::store(&self.progress, atomics::load(&self.progress) + 1);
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
