//! Watches every system call of the marking thread, libc's and the engine's included.
//!
//! A call that only asks something is made. So is one that prints or gets memory, which is undone later.
//! Any other ends the watch, and is then made again as if nothing had happened.
#![allow(non_upper_case_globals)]

use super::KEEPER;
use super::few::Few;
use super::memory::Memory;
use crate::sys::actions::{Handler, bit};
use crate::sys::arch::{self, Args, Interrupted, SystemCall};
use crate::sys::objects::Objects;
use crate::sys::{tls, traps};
use libc::*;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
const SYS_USER_DISPATCH: i32 = 2;
/// The bytes of libc's return from a signal handler, which is the only code that the kernel lets through.
const RESTORER_LENGTH: usize = 16;

/// 1 while every call traps. The kernel reads it.
pub static SELECTOR: AtomicU8 = AtomicU8::new(0);

/// As `raw!`, for a call that the watch does not see.
macro_rules! unwatched {
    ($name:ident $(, $arg:expr)*) => {
        $crate::sys::rewinding::calls::unwatched_call(libc::$name, &$crate::sys::kernel::args!($($arg),*))
    };
}
pub(super) use unwatched;

/// # Safety
/// The call is sound with these arguments, and the caller is on the marking kernel thread. No signal
/// handler can switch threads meanwhile.
pub(super) unsafe fn unwatched_call(number: i64, args: &Args) -> isize {
    // SAFETY: the caller's promise. No other thread writes the byte.
    unsafe {
        let selector = &raw const SELECTOR as *mut u8;
        let before = *selector;
        *selector = 0;
        let result = arch::syscall(number, args);
        *selector = before;
        result
    }
}

/// Makes one of the engine's own calls without the cost of a trap, if it leaves no trace.
///
/// # Safety
/// The call is sound with these arguments.
#[cold]
pub unsafe fn call_past_watch(number: i64, args: &Args) -> Option<isize> {
    // The watchdog has neither.
    let is_marking_thread = tls::bubble() != 0 || tls::slots().carrier.get() != 0;
    // SAFETY: the caller's promise. There is a keeper while calls trap, and nothing switches behind the gate.
    unsafe {
        let is_in_engine =
            is_marking_thread && *((*KEEPER.load(Relaxed)).calls.gate as *const u8) == 0;
        if is_in_engine && leaves_no_trace(number, args) {
            Some(unwatched_call(number, args))
        } else {
            None
        }
    }
}

/// Whether the call changes nothing, or only the signal mask, which is set again at each rewinding.
///
/// # Safety
/// The call is sound with these arguments.
unsafe fn leaves_no_trace(number: i64, &[a, b, c, ..]: &Args) -> bool {
    match number {
        SYS_clock_gettime | SYS_clock_getres | SYS_getrusage | SYS_getrandom | SYS_sched_yield => {
            true
        }
        SYS_getpid | SYS_getppid | SYS_gettid | SYS_getuid | SYS_geteuid | SYS_getgid
        | SYS_getegid => true,
        SYS_sched_getaffinity | SYS_getcpu | SYS_uname | SYS_getcwd | SYS_getitimer => true,
        SYS_fstat | SYS_fstatfs | SYS_newfstatat | SYS_statx | SYS_readlink | SYS_readlinkat => {
            true
        }
        // The process has no child.
        SYS_waitid => true,
        SYS_prlimit64 => c == 0,
        SYS_rt_sigaction => b == 0,
        SYS_fcntl => matches!(b as i32, F_GETFD | F_GETFL),
        SYS_ioctl => b as u32 == TCGETS as u32,
        SYS_prctl => matches!(a as i32, PR_GET_NAME | PR_GET_CHILD_SUBREAPER),
        // A trap while its signal is blocked would end the process.
        SYS_rt_sigprocmask if b != 0 && matches!(a as i32, SIG_BLOCK | SIG_SETMASK) => {
            // SAFETY: the caller's promise.
            (unsafe { *(b as *const u64) }) & bit(SIGSYS) == 0
        }
        SYS_rt_sigprocmask => true,
        _ => false,
    }
}

/// The structure that `rt_sigaction` takes.
#[derive(Clone, Copy)]
#[repr(C)]
struct KernelAction {
    handler: Option<Handler>,
    flags: u64,
    restorer: usize,
    mask: u64,
}

pub struct Calls {
    /// The selector and the action for `SIGSYS` that the bubble uses.
    gate: *const AtomicU8,
    action: KernelAction,
    first_break: usize,
    has_moved_break: bool,
    has_printed: bool,
    /// The memory that has been mapped, and the reserved memory that has been given access.
    mapped: Few<Range<usize>, 256>,
    opened: Few<Range<usize>, 256>,
}

impl Calls {
    /// # Safety
    /// This is the keeper's, and the thread's inline calls are trapped by `gate`.
    pub unsafe fn watch(&mut self, gate: &'static AtomicU8) -> Option<()> {
        self.gate = gate;
        // SAFETY: both actions are as the kernel has them, and the selector lives for ever.
        let result = unsafe {
            self.first_break = unwatched!(SYS_brk) as usize;
            unwatched!(SYS_rt_sigaction, SIGSYS, 0, &raw mut self.action, 8);
            let action = KernelAction { handler: Some(trapped), mask: !bit(SIGSYS), ..self.action };
            unwatched!(SYS_rt_sigaction, SIGSYS, &raw const action, 0, 8);
            unwatched!(
                SYS_prctl,
                PR_SET_SYSCALL_USER_DISPATCH,
                1,
                action.restorer,
                RESTORER_LENGTH,
                SELECTOR.as_ptr()
            )
        };
        SELECTOR.store(1, Relaxed);
        if result != 0 {
            self.stop();
        }
        (result == 0).then_some(())
    }

    /// Ends the watch for good.
    pub fn stop(&mut self) {
        SELECTOR.store(0, Relaxed);
        // SAFETY: `watch` has saved both.
        unsafe {
            let was_open = (*self.gate).swap(0, Relaxed);
            traps::trap_system_calls(&*self.gate);
            unwatched!(SYS_rt_sigaction, SIGSYS, &raw const self.action, 0, 8);
            (*self.gate).store(was_open, Relaxed);
        }
    }

    /// Makes the call if it can be undone.
    ///
    /// # Safety
    /// The call is sound with these arguments.
    unsafe fn try_call(
        &mut self,
        number: i64,
        args: &Args,
        is_libcs: bool,
        memory: &Memory,
    ) -> Option<isize> {
        let &[a, b, c, d, ..] = args;
        let range = a..a.saturating_add(b);
        let has =
            |few: &[Range<usize>]| few.iter().any(|all| all.start <= a && range.end <= all.end);
        let (is_mapped, has_room) =
            (has(self.mapped.all()), self.mapped.len < self.mapped.items.len());
        match number {
            // The frame of the trap has the mask that the thread goes on with.
            SYS_rt_sigprocmask => return None,
            // SAFETY: the caller's promise.
            _ if unsafe { leaves_no_trace(number, args) } => {}
            SYS_write | SYS_writev if matches!(a as i32, STDOUT_FILENO | STDERR_FILENO) => {
                self.has_printed = true
            }
            // Only the engine can wake a lender, and what it wakes here is the watchdog.
            SYS_futex
                if b as i32 & !FUTEX_PRIVATE_FLAG == FUTEX_WAKE
                    && (is_libcs || memory.is_lasting(a)) => {}
            SYS_brk if a == 0 || a >= self.first_break => self.has_moved_break = true,
            SYS_mmap
                if has_room
                    && d as i32 & MAP_ANONYMOUS != 0
                    && (d as i32 & MAP_FIXED == 0 || is_mapped) => {}
            SYS_mremap if has_room && is_mapped && d as i32 & !MREMAP_MAYMOVE == 0 => {}
            SYS_munmap | SYS_mprotect | SYS_madvise if is_mapped => {}
            SYS_mprotect | SYS_madvise if memory.is_reserved(&range) => {
                if !has(self.opened.all()) {
                    self.opened.push(range)?;
                }
            }
            _ => return None,
        }
        // SAFETY: the caller's promise.
        let result = unsafe { unwatched_call(number, args) };
        if let (SYS_mmap | SYS_mremap, Ok(start)) = (number, usize::try_from(result)) {
            let length = if number == SYS_mmap { b } else { c }.next_multiple_of(4096);
            self.mapped.push(start..start + length);
        }
        Some(result)
    }

    /// Undoes the calls that have been made.
    ///
    /// # Safety
    /// Nothing will use the memory that they gave. Standard output and error are one file.
    pub unsafe fn undo(&mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            while self.opened.len != 0 {
                self.opened.len -= 1;
                let (range, kind) =
                    (&self.opened.items[self.opened.len], MAP_PRIVATE | MAP_ANONYMOUS);
                unwatched!(
                    SYS_mmap,
                    range.start,
                    range.len(),
                    PROT_NONE,
                    kind | MAP_FIXED | MAP_NORESERVE,
                    -1_i32
                );
            }
            while self.mapped.len != 0 {
                self.mapped.len -= 1;
                let range = &self.mapped.items[self.mapped.len];
                unwatched!(SYS_munmap, range.start, range.len());
            }
            if self.has_moved_break {
                unwatched!(SYS_brk, self.first_break);
            }
            if self.has_printed {
                unwatched!(SYS_ftruncate, STDERR_FILENO);
            }
        }
        (self.has_moved_break, self.has_printed) = (false, false);
    }
}

unsafe extern "C-unwind" fn trapped(signal: i32, info: *mut siginfo_t, context: *mut ucontext_t) {
    let keeper = KEEPER.load(Relaxed);
    // SAFETY: these are the kernel's arguments, and for this signal the seventh `int` is the call's
    // number. The thread has made that call, and no reference to the keeper lasts into the bubble's code.
    unsafe {
        let (number, mut thread) =
            (i64::from(*info.cast::<i32>().add(6)), Interrupted(&mut *context));
        let call = SystemCall { number, args: thread.args(), pc: thread.pc() };
        let is_libcs = Objects::get().glibc_span().contains(&call.pc);
        let is_inline = !is_libcs && (*(*keeper).calls.gate).load(Relaxed) != 0;
        if (*info).si_code != SYS_USER_DISPATCH || is_inline {
            let mask = thread.mask();
            unwatched!(SYS_rt_sigprocmask, SIG_SETMASK, &raw const mask, 0, 8);
            if let Some(handler) = (*keeper).calls.action.handler {
                handler(signal, info, context);
            }
        } else if let Some(result) =
            (*keeper).calls.try_call(number, &call.args, is_libcs, &(*keeper).memory)
        {
            *thread.result() = result as i64;
        } else {
            (*keeper).calls.stop();
            thread.repeat_call(&call);
        }
    }
}
