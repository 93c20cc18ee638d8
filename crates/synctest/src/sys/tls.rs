//! synctest's thread-local words.
//!
//! They are declared in assembly with the initial-exec model, so that reading one is a single load
//! in every build, never allocates, and works for another thread from its `pthread_t`.

use super::arch;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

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

/// All zero in a new thread.
#[derive(Default)]
#[repr(C)]
pub struct Slots {
    /// The carrier whose bubble this thread is in.
    pub bubble: usize,
    /// Its slot in that bubble.
    pub id: u32,
    /// Whether reads of the CPU's counter are known to trap on this kernel thread.
    pub traps_counter: bool,
    /// The carrier that this thread uses when it starts a bubble.
    pub carrier: usize,
    /// The record of the threads that it has started.
    pub family: usize,
    /// Its stack pointer, while that is out of place between two signals.
    pub lowered_stack: usize,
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
pub fn slots_at(thread_pointer: usize) -> *mut Slots {
    (thread_pointer as isize + arch::slots_offset()) as *mut Slots
}

/// The calling thread's slots. Use the result at once: do not keep it across a call.
#[inline(always)]
pub fn slots() -> &'static mut Slots {
    // SAFETY: the block lives as long as the thread, and each borrow ends within its expression.
    unsafe { &mut *slots_at(arch::thread_pointer()) }
}

/// glibc keeps every thread's descriptor at one distance from its thread pointer.
pub fn thread_pointer_of(thread: libc::pthread_t) -> usize {
    // SAFETY: `pthread_self` has no preconditions.
    let own = unsafe { libc::pthread_self() };
    (thread as usize).wrapping_sub(own as usize).wrapping_add(arch::thread_pointer())
}

/// How far from the thread pointer glibc 2.35 and later keep each thread's `struct rseq`.
static RSEQ_OFFSET: AtomicIsize = AtomicIsize::new(0);

pub fn find_kernel_area() {
    // SAFETY: the name ends in NUL, and where the symbol exists it is a `ptrdiff_t`.
    let offset = unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_offset".as_ptr()).cast::<isize>().as_ref()
    };
    RSEQ_OFFSET.store(offset.copied().unwrap_or(0), Relaxed);
}

/// Where the kernel writes the number of the CPU that a thread runs on.
pub fn kernel_area(thread_pointer: usize) -> std::ops::Range<usize> {
    let start = thread_pointer.wrapping_add_signed(RSEQ_OFFSET.load(Relaxed));
    start..start.saturating_add(32)
}
