//! The kernel's calls and structures for signals, past the symbols that synctest replaces.

use super::kernel::{process_id, raw, zeroed};
use super::next::next;
use crate::model::Stamp;
use libc::{siginfo_t, sigset_t, stack_t};

pub const NO_ALTERNATE_STACK: stack_t =
    stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };

/// A flag of an alternate stack, by which the kernel forgets it while a handler is on it.
pub const SS_AUTODISARM: i32 = i32::MIN;

/// The part of libc's set that the kernel uses.
pub fn bits_of(set: &sigset_t) -> u64 {
    // SAFETY: a set starts with those 64 bits.
    unsafe { *std::ptr::from_ref(set).cast() }
}

pub fn set_bits(set: &mut sigset_t, bits: u64) {
    // SAFETY: as for `bits_of`.
    unsafe { *std::ptr::from_mut(set).cast() = bits };
}

/// The id of the process that sent a signal. For some kinds of signal it is another number.
pub fn sender_of(info: &siginfo_t) -> i32 {
    // SAFETY: every variant of the union is plain integers.
    unsafe { info.si_pid() }
}

/// The value that came with a signal. For some kinds of signal it is another number.
pub fn value_of(info: &siginfo_t) -> usize {
    // SAFETY: as for `sender_of`.
    unsafe { info.si_value() }.sival_ptr as usize
}

/// The signals that the kernel holds for the calling kernel thread.
pub fn pending() -> u64 {
    let mut set = 0_u64;
    // SAFETY: the set is the kernel's 64 bits.
    unsafe { raw!(SYS_rt_sigpending, &raw mut set, 8) };
    set
}

/// Takes one of them, if any is in `set`.
pub fn take(set: u64) -> Option<siginfo_t> {
    // SAFETY: the call fills the details, which are plain data, and does not wait.
    unsafe {
        let (mut info, at_once): (siginfo_t, _) = (zeroed(), Stamp::default());
        let signal =
            raw!(SYS_rt_sigtimedwait, &raw const set, &raw mut info, &raw const at_once, 8);
        (signal > 0).then_some(info)
    }
}

/// Sends a signal to a kernel thread of this process, with these details. Returns whether it has.
pub fn queue(thread: i32, info: &siginfo_t) -> bool {
    let details = std::ptr::from_ref(info);
    // SAFETY: the details are a whole `siginfo_t`.
    unsafe { raw!(SYS_rt_tgsigqueueinfo, process_id(), thread, info.si_signo, details) == 0 }
}

/// Changes the mask of a thread that is in no bubble, and returns the old one. The call is made from
/// libc, where it cannot trap.
pub fn change_mask(how: i32, set: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: both sets are the kernel's 64 bits.
    unsafe {
        next!(syscall(libc::SYS_rt_sigprocmask, how, &raw const set, &raw mut old, 8) -> isize)
    };
    old
}

/// Has every epoll instance with one of this process's signalfds look at that again. The kernel tells
/// them all when any signalfd is given a new mask.
pub fn recheck_signalfds() {
    let set = 0_u64;
    // SAFETY: the set is the kernel's 64 bits, and the descriptor is this function's own.
    unsafe {
        let fd = raw!(SYS_signalfd4, -1_i32, &raw const set, 8, libc::SFD_CLOEXEC) as i32;
        if fd >= 0 {
            raw!(SYS_signalfd4, fd, &raw const set, 8, 0);
            super::kernel::close(fd);
        }
    }
}
