//! The part of a bubble that signal handlers, the watchdog and outside threads can reach.
//!
//! A kernel thread keeps its carrier from its first bubble until it ends. Carriers are used again
//! and never freed, so a pointer to one is always valid.

mod caught;
pub mod waiters;
pub mod watchdog;

use super::busy::Probe;
use crate::heap;
use crate::model::ROOT;
use crate::sys::arch::Args;
use crate::sys::{kernel, tls, traps};
use caught::Caught;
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
/// Active, and the watchdog's signal is on its way.
const POKED: u8 = 3;

/// The values of `probing`, beside zero.
const PROBING: u8 = 1;
const PROBING_TURNS: u8 = 2;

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
    gate: AtomicU8,
    /// Set when `leave` has more to do than open the gate.
    attention: AtomicBool,
    state: AtomicU8,
    /// Counts the times that a thread blocked or moved data.
    progress: AtomicU64,
    /// Counts bubbles.
    generation: AtomicU64,
    /// Set while the engine itself waits in real time.
    waiting: AtomicBool,
    /// Set while it gathers a report.
    is_reporting: AtomicBool,
    /// Set when the engine wants a poke at the next tick, to move the clock or let others run.
    wants_pokes: AtomicBool,
    /// Set while the watchdog sends its signal.
    is_being_poked: AtomicBool,
    /// The last probe, and whether a thread is stepping for it.
    probe: Cell<Option<Probe>>,
    probing: AtomicU8,
    /// Set when a poke found the gate closed.
    missed_poke: AtomicBool,
    /// Set once the bubble has run long enough to owe a notice.
    overdue: AtomicBool,
    thread_id: AtomicI32,
    /// The signals that its kernel thread blocks.
    kernel_mask: AtomicU64,
    traps_calls: AtomicBool,
    /// Written by the watchdog before it sends its signal, and read by the handler.
    blocked: Cell<Option<Blocked>>,
    /// The last call that its kernel thread was to make for real, by number.
    pub forwarded: Cell<(i64, Args)>,
    /// The watchdog's own notes.
    watch: Cell<watchdog::Watch>,
    pub inbox: Inbox,
    pub caught: Caught,
    /// Its engine, which only a handle may use. It is made by the first bubble.
    engine: AtomicPtr<()>,
    alternate_stack: usize,
    next: AtomicPtr<Carrier>,
}

// SAFETY: only the watchdog touches `watch`, only the carrier's kernel thread `forwarded` and `probe`, and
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
        let ss_sp = carrier.alternate_stack as *mut _;
        let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: ALTERNATE_STACK };
        // SAFETY: the stack is never freed, and no other kernel thread has this carrier.
        unsafe { kernel::swap_alternate_stack(Some(&stack)) };
        tls::slots().carrier.set(std::ptr::from_ref(carrier) as usize);
        carrier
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
        let none = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: no stack is set.
        unsafe { kernel::swap_alternate_stack(Some(&none)) };
        tls::slots().carrier.set(0);
        carrier.state.store(FREE, SeqCst);
    }

    /// A forked child has none of its parent's kernel threads but one, and that one has no trap.
    pub(super) fn forget_all() {
        CARRIERS.store(null_mut(), SeqCst);
        tls::slots().bubble.set(0);
        tls::slots().carrier.set(0);
    }

    pub(super) fn is_active(&self) -> bool {
        self.state.load(SeqCst) >= ACTIVE
    }

    /// Puts the calling thread in this carrier's bubble, as its root.
    pub(super) fn activate(&self) {
        tls::slots().bubble.set(std::ptr::from_ref(self) as usize);
        tls::slots().id.set(ROOT);
        self.state.store(ACTIVE, SeqCst);
        watchdog::rouse();
    }

    /// Takes it out again. A poke that is on its way lands first, so that it interrupts no real call.
    pub(super) fn deactivate(&self) {
        if self.state.swap(IDLE, SeqCst) == POKED {
            while self.is_being_poked.load(SeqCst) {
                std::thread::yield_now();
            }
            std::thread::yield_now();
        }
        tls::slots().bubble.set(0);
    }

    /// Clears what the last bubble left.
    pub(super) fn restart(&self) {
        self.overdue.store(false, Relaxed);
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
        // SAFETY: only this kernel thread and its signal handlers touch the flag.
        unsafe { *(&raw const self.attention as *const bool) }
    }

    /// Clears that need, and returns whether a poke has been missed.
    pub(super) fn take_attention(&self) -> bool {
        self.attention.store(false, Relaxed);
        let missed = self.missed_poke.load(Relaxed);
        self.missed_poke.store(false, Relaxed);
        missed
    }

    /// Keeps a probe until its thread's next step. One that is over is kept too, because the thread
    /// may be inside the heap, where nothing can be freed.
    pub(super) fn keep_probe(&self, probe: Probe, is_live: bool) {
        let probing = if probe.skips_turns { PROBING_TURNS } else { PROBING };
        self.probe.set(Some(probe));
        self.probing.store(if is_live { probing } else { 0 }, Relaxed);
    }

    /// Takes the probe, unless it is over.
    pub(super) fn take_probe(&self) -> Option<Probe> {
        if self.probing.swap(0, Relaxed) == 0 { None } else { self.probe.take() }
    }

    pub fn is_probing(&self) -> bool {
        self.probing.load(Relaxed) != 0
    }

    pub fn end_probe(&self) {
        self.probing.store(0, Relaxed);
    }

    /// Whether a probe is stepping through a loop that yields, which must change nothing meanwhile.
    #[inline(always)]
    pub(super) fn skips_turns(&self) -> bool {
        // SAFETY: only this kernel thread and its signal handlers touch the byte.
        unsafe { *(&raw const self.probing as *const u8) == PROBING_TURNS }
    }

    /// Runs `wait`, in which the engine itself waits in real time, with no pokes.
    pub(super) fn while_waiting(&self, wait: impl FnOnce()) {
        self.waiting.store(true, Relaxed);
        wait();
        self.waiting.store(false, Relaxed);
    }

    pub(super) fn set_reporting(&self, is_reporting: bool) {
        self.is_reporting.store(is_reporting, Relaxed);
    }

    pub fn is_reporting(&self) -> bool {
        self.is_reporting.load(Relaxed)
    }

    /// Asks for a poke at the watchdog's next tick.
    pub(super) fn want_poke(&self) {
        self.wants_pokes.store(true, Relaxed);
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.overdue.load(Relaxed)
    }

    pub(super) fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    pub(super) fn note_kernel_mask(&self, mask: u64) {
        self.kernel_mask.store(mask, Relaxed);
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
