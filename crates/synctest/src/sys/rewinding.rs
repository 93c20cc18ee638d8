//! Takes a whole process back to an earlier moment, for far less than a fork costs.
//!
//! A process is its memory and what the kernel keeps for it. [`memory`] puts the first back, and
//! [`calls`] proves that the second has not changed, by having the kernel trap every system call. One
//! call that could leave a trace ends that, and the process then goes on as if it had never been marked.

mod calls;
mod few;
mod memory;

pub use calls::{SELECTOR, call_past_watch};

use super::actions::bit;
use super::arch;
use super::kernel::{self, raw};
use calls::Calls;
use memory::Memory;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering::Relaxed};

/// What outlives a rewinding. It is in a shared mapping, which [`Memory`] leaves alone, and all zeros
/// is its first value.
#[repr(C)]
struct Keeper {
    stack: [u8; 64 << 10],
    /// Where the marking thread stopped, and where the keeper last did.
    marked: usize,
    own: usize,
    mask: u64,
    is_marked: bool,
    calls: Calls,
    memory: Memory,
}

static KEEPER: AtomicPtr<Keeper> = AtomicPtr::new(std::ptr::null_mut());

/// The moment at which [`mark`] first returned.
pub struct Mark(());

/// Notes this moment, and returns again from each [`Mark::rewind`]. `None` if the machine lacks what
/// that takes. `selector` is what the calling thread's inline system calls are trapped by.
///
/// # Safety
/// It is called once in a process. No other thread makes a change to the process from now on, other than
/// to the `lasting` memory.
pub unsafe fn mark(lasting: &[Range<usize>], selector: &'static AtomicU8) -> Option<Mark> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the keeper is new, and only this thread uses it. No reference to it lasts across a switch.
    unsafe {
        let start =
            usize::try_from(raw!(SYS_mmap, 0, size_of::<Keeper>(), access, kind, -1_i32)).ok()?;
        let keeper = start as *mut Keeper;
        KEEPER.store(keeper, Relaxed);
        (*keeper).memory.set_lasting(lasting)?;
        (*keeper).mask = kernel::swap_mask(None);
        if (*keeper).mask & bit(libc::SIGSYS) != 0 {
            return None;
        }
        (*keeper).calls.watch(selector)?;
        let context =
            arch::prepare(start + size_of_val(&(*keeper).stack), keep, arch::thread_pointer());
        arch::switch_stacks(&raw mut (*keeper).marked, context.stack_pointer);
        if !(&raw const (*keeper).is_marked).read_volatile() {
            (*keeper).calls.stop();
            return None;
        }
    }
    Some(Mark(()))
}

/// Copies memory from a stack of its own, with no signal handler to see it half done.
extern "C" fn keep() -> ! {
    let keeper = KEEPER.load(Relaxed);
    // SAFETY: the marking thread is stopped whenever this runs, and `mark` was promised the rest.
    unsafe {
        set_mask(!0);
        (*keeper).is_marked = (*keeper).memory.save().is_some();
        loop {
            set_mask((*keeper).mask);
            arch::switch_stacks(&raw mut (*keeper).own, (*keeper).marked);
            set_mask(!0);
            (*keeper).calls.undo();
            if (*keeper).memory.restore().is_none() {
                // The page map could be read a moment ago. The search reports the exit.
                calls::unwatched!(SYS_exit_group, libc::EXIT_FAILURE);
            }
        }
    }
}

fn set_mask(mask: u64) {
    // SAFETY: the set is the kernel's 64 bits.
    unsafe { calls::unwatched!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, 0, 8) };
}

/// Whether the process has been marked, and has done nothing since that could not be undone.
pub fn is_possible() -> bool {
    SELECTOR.load(Relaxed) != 0
}

impl Mark {
    /// Runs `work`, whose system calls the caller knows to change nothing that a test could see.
    pub fn unwatched<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = SELECTOR.swap(0, Relaxed);
        let result = work();
        SELECTOR.store(before, Relaxed);
        result
    }

    /// Goes back to the mark.
    ///
    /// # Safety
    /// The caller is the marking thread, and [`is_possible`] has been true since its last system call.
    pub unsafe fn rewind(self) -> ! {
        let mut unused = 0;
        // SAFETY: the keeper is stopped in its loop.
        unsafe { arch::switch_stacks(&raw mut unused, (*KEEPER.load(Relaxed)).own) };
        unreachable!("the keeper goes on from the mark")
    }
}
