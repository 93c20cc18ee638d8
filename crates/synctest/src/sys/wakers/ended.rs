//! Tells a task that waits from one that has ended and left a waker behind, as in a channel.
//!
//! To wake a task that waits, a runtime must note somewhere that it is to be polled. To wake one that
//! has ended it does nothing. So each waker is tried in a copy of the process whose memory cannot be
//! written and which has no descriptors. A wake that returns there has done nothing.

use super::RawWaker;
use crate::sys::arch;
use crate::sys::kernel::{self, raw};
use crate::sys::next::next;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

const STACK: usize = 256 << 10;
/// The copy is killed after this many seconds, in case a wake never returns.
const PATIENCE: i64 = 5;

/// What the copy is to do. The three stacks and then a flag for each waker lie at `area`, which is
/// shared, and is all that the copy can write.
struct Job<'a> {
    wakers: &'a [RawWaker],
    writable: Vec<Range<usize>>,
    area: usize,
}

/// One wake, and the way back from it.
struct Attempt {
    waker: RawWaker,
    has_returned: *mut bool,
    back: usize,
}

/// Only the copy sets this, before its memory is protected.
static ATTEMPT: AtomicPtr<Attempt> = AtomicPtr::new(null_mut());

/// For each waker, whether its task is proved to have ended. The wakers need not be valid.
pub fn have_ended(wakers: &[RawWaker]) -> Vec<bool> {
    let unknown = || vec![false; wakers.len()];
    let Some(writable) = (!wakers.is_empty()).then(writable_memory).flatten() else {
        return unknown();
    };
    let (size, access) = (3 * STACK + wakers.len(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: a new mapping disturbs nothing.
    let area =
        unsafe { raw!(SYS_mmap, 0, size, access, libc::MAP_SHARED | libc::MAP_ANON, -1_i32) };
    let Ok(area) = usize::try_from(area) else { return unknown() };
    let job = Job { wakers, writable, area };
    let mask = kernel::swap_mask(Some(!0));
    // The kernel writes to the `rseq` area of a thread and of its forks, which would kill the copy. A
    // process that shares its parent's memory has none, so one of those makes the copy.
    // SAFETY: this thread is stopped until `make_copy` has returned. The flags are 0 or 1.
    unsafe {
        run(make_copy, area + STACK, libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES, &job);
        kernel::swap_mask(Some(mask));
        let ended = std::slice::from_raw_parts((area + 3 * STACK) as *const bool, wakers.len());
        let ended = ended.to_vec();
        raw!(SYS_munmap, area, size);
        ended
    }
}

fn writable_memory() -> Option<Vec<Range<usize>>> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let range = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, access) = rest.split_once(' ')?;
        let number = |text| usize::from_str_radix(text, 16).ok();
        access.starts_with("rw").then_some(number(start)?..number(end)?)
    };
    Some(String::from_utf8_lossy(&maps).lines().filter_map(range).collect())
}

/// Runs `work` in a child, and waits for it. The child sends no signal when it ends, so the program's
/// own waits do not see it.
///
/// # Safety
/// The memory below `top` is a free stack, and `work` is sound in a child with these flags.
unsafe fn run(work: extern "C" fn(&Job<'_>) -> i32, top: usize, flags: i32, job: *const Job<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        let child = next!(clone(work, top, flags, job) -> i32);
        if child > 0 {
            raw!(SYS_wait4, child, 0, libc::__WALL, 0);
        }
    }
}

extern "C" fn make_copy(job: &Job<'_>) -> i32 {
    // SAFETY: the second stack is free, and the child has memory of its own.
    unsafe { run(try_all, job.area + 2 * STACK, 0, job) };
    0
}

extern "C" fn try_all(job: &Job<'_>) -> i32 {
    let mut attempt = Attempt { waker: job.wakers[0], has_returned: null_mut(), back: 0 };
    let attempt = &raw mut attempt;
    ATTEMPT.store(attempt, Relaxed);
    // SAFETY: this is the copy, and the third stack is free whenever no attempt is under way.
    unsafe {
        if seal(&job.writable) {
            for (index, &waker) in job.wakers.iter().enumerate() {
                (*attempt).waker = waker;
                (*attempt).has_returned = (job.area + 3 * STACK + index) as *mut bool;
                let start = arch::prepare(job.area + 3 * STACK, wake, arch::thread_pointer());
                arch::switch_stacks(&raw mut (*attempt).back, start.stack_pointer);
            }
        }
    }
    0
}

/// Leaves the process no way to change anything, and has each fault end the attempt.
///
/// # Safety
/// The caller is the copy.
unsafe fn seal(writable: &[Range<usize>]) -> bool {
    /// x86-64 wants a function for a handler to return to, although this one never returns.
    const SA_RESTORER: usize = 0x0400_0000;
    let handler = go_back as *const () as usize;
    let action = [handler, libc::SA_NODEFER as usize | SA_RESTORER, handler, 0];
    // SAFETY: `action` is the kernel's `sigaction`, and the other arrays are an empty one and an
    // `itimerval`.
    unsafe {
        raw!(SYS_prctl, libc::PR_SET_DUMPABLE, 0);
        raw!(SYS_rt_sigaction, libc::SIGALRM, [0_usize; 4].as_ptr(), 0, 8);
        raw!(SYS_setitimer, libc::ITIMER_REAL, [0, 0, PATIENCE, 0].as_ptr(), 0);
        let mut mask = !(1 << (libc::SIGALRM - 1));
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGTRAP] {
            raw!(SYS_rt_sigaction, fault, action.as_ptr(), 0, 8);
            mask &= !(1 << (fault - 1));
        }
        kernel::swap_mask(Some(mask));
        for range in writable {
            raw!(SYS_mprotect, range.start, range.len(), libc::PROT_READ);
        }
        raw!(SYS_close_range, 0, u32::MAX, 0) == 0
    }
}

extern "C" fn wake() -> ! {
    // SAFETY: `try_all` keeps the attempt. Whatever the wake does, it can harm only the copy.
    unsafe {
        let attempt = &*ATTEMPT.load(Relaxed);
        (attempt.waker.table.wake_by_ref)(attempt.waker.data);
        *attempt.has_returned = true;
    }
    go_back()
}

extern "C" fn go_back() -> ! {
    // SAFETY: `try_all` is stopped where it saved `back`.
    unsafe { arch::switch_stacks(&mut 0, (*ATTEMPT.load(Relaxed)).back) };
    unreachable!("nothing switches back to an attempt")
}
