//! synctest's thread-local words.
//!
//! They are declared in assembly with the initial-exec model, so that reading one is a single load
//! in every build, never allocates, and works for another thread from its `pthread_t`.

use super::arch;
use std::cell::Cell;

/// Carries the version, so that two versions of the crate can at least report their clash.
macro_rules! slots_symbol {
    () => {
        concat!(
            "synctest_slots_",
            env!("CARGO_PKG_VERSION_MAJOR"),
            "_",
            env!("CARGO_PKG_VERSION_MINOR")
        )
    };
}
pub(crate) use slots_symbol;

/// Zero, or the address of what its slot is for. Readers follow it unchecked.
#[derive(Default)]
#[repr(transparent)]
pub struct Address(Cell<usize>);

impl Address {
    #[inline(always)]
    pub fn get(&self) -> usize {
        self.0.get()
    }

    /// # Safety
    /// `address` is what the slot's documentation says, until the slot is next changed.
    #[inline(always)]
    pub unsafe fn set(&self, address: usize) {
        self.0.set(address);
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.0.set(0);
    }

    pub fn as_ptr(&self) -> *mut usize {
        self.0.as_ptr()
    }
}

/// All zero in a new thread.
#[derive(Default)]
#[repr(C)]
pub struct Slots {
    /// The carrier whose bubble this thread is in.
    pub bubble: Address,
    /// Its slot in that bubble.
    pub id: Cell<u32>,
    /// Whether reads of the CPU's counter are known to trap on this kernel thread.
    pub traps_counter: Cell<bool>,
    /// Whether it is in a function of libc that starts threads or processes, which would inherit that.
    pub starts_others: Cell<bool>,
    /// Whether it is [finding out](super::std_threads::learn) how std starts a thread.
    pub asks_for_routine: Cell<bool>,
    /// How deep it is in patched calls of the program's allocator, where no seed switches.
    pub in_allocator: Cell<u32>,
    /// The carrier that this thread uses when it starts a bubble.
    pub carrier: Address,
    /// The record of the threads that it has started.
    pub helpers: Address,
}

std::arch::global_asm!(
    ".pushsection .tbss,\"awT\",%nobits",
    ".p2align 3",
    concat!(".globl ", slots_symbol!()),
    concat!(".hidden ", slots_symbol!()),
    concat!(".type ", slots_symbol!(), ",%tls_object"),
    concat!(slots_symbol!(), ": .zero {}"),
    ".popsection",
    const size_of::<Slots>(),
);

/// The slots of the thread with this thread pointer.
#[inline(always)]
pub fn slots_at(thread_pointer: usize) -> *const Slots {
    (thread_pointer as isize + arch::slots_offset()) as *const Slots
}

/// The calling thread's slots. The reference cannot be sent to another thread, so it cannot outlive
/// them.
#[inline(always)]
pub fn slots() -> &'static Slots {
    // SAFETY: the block lives as long as the thread, and all zeros is a valid value of it.
    unsafe { &*slots_at(arch::thread_pointer()) }
}

/// The carrier of the calling thread's bubble, or zero. It is a single load even in a debug build.
#[inline(always)]
pub fn bubble() -> usize {
    // SAFETY: as for `slots`, and `bubble` is the first word.
    unsafe { *(slots_at(arch::thread_pointer()) as *const usize) }
}

/// glibc keeps every thread's descriptor at one distance from its thread pointer. This only works
/// out an address, which is as valid as `thread` is.
pub fn thread_pointer_of(thread: libc::pthread_t) -> usize {
    // SAFETY: `pthread_self` has no preconditions.
    let own = unsafe { libc::pthread_self() };
    (thread as usize).wrapping_sub(own as usize).wrapping_add(arch::thread_pointer())
}
