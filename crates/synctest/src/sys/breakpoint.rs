//! A hardware breakpoint on the calling kernel thread: perf_event_open(2).

use super::kernel::{self, raw};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// The `si_code` of its `SIGTRAP`.
pub const TRAP_PERF: i32 = 6;

/// The process's one breakpoint, or -1.
static CURRENT: AtomicI32 = AtomicI32::new(-1);

/// Turns the breakpoint on or off. It must be off in a signal handler: a debug build shares generic
/// code between crates, so the handler may run the very instruction that it is set on. For the same
/// reason this calls nothing.
#[inline(always)]
pub fn set_enabled(is_enabled: bool, gate: *mut u8) {
    const PERF_EVENT_IOC_ENABLE: usize = 0x2400;
    const PERF_EVENT_IOC_DISABLE: usize = 0x2401;
    // SAFETY: the descriptor is one aligned word. The gate is the calling kernel thread's own, and is closed for
    // the call so that it does not trap.
    unsafe {
        let fd = *(&raw const CURRENT as *const i32);
        if fd >= 0 {
            let was_open = *gate;
            *gate = 0;
            raw!(
                SYS_ioctl,
                fd,
                if is_enabled { PERF_EVENT_IOC_ENABLE } else { PERF_EVENT_IOC_DISABLE }
            );
            *gate = was_open;
        }
    }
}

/// It starts off.
pub struct Breakpoint(i32);

impl Breakpoint {
    /// `None` where the kernel, its settings or the CPU do not allow one.
    pub fn at(pc: usize) -> Option<Self> {
        const PERF_TYPE_BREAKPOINT: u64 = 5;
        const HW_BREAKPOINT_X: u64 = 4;
        const PERF_FLAG_FD_CLOEXEC: usize = 8;
        /// `disabled`, `exclude_kernel`, `exclude_hv`, `remove_on_exec` and `sigtrap`.
        const FLAGS: u64 = 1 | 1 << 5 | 1 << 6 | 1 << 36 | 1 << 37;
        // On aarch64 the kernel passes a breakpoint by stepping, and a signal's handler would take
        // that step. The thread would then never get past, and any loop would look like a spin.
        if cfg!(target_arch = "aarch64") {
            return None;
        }
        let mut attributes = [0_u64; 16];
        let head = [
            PERF_TYPE_BREAKPOINT | 128 << 32,
            0,
            1,
            0,
            0,
            FLAGS,
            HW_BREAKPOINT_X << 32,
            pc as u64,
            size_of::<usize>() as u64,
        ];
        attributes[..head.len()].copy_from_slice(&head);
        // SAFETY: the words are a `perf_event_attr` of the size that it states.
        let fd = unsafe {
            raw!(
                SYS_perf_event_open,
                &raw const attributes,
                0,
                -1_i32,
                -1_i32,
                PERF_FLAG_FD_CLOEXEC
            )
        };
        if fd < 0 {
            return None;
        }
        // SAFETY: takes no pointers.
        let moved =
            unsafe { raw!(SYS_fcntl, fd, libc::F_DUPFD_CLOEXEC, kernel::FIRST_HIDDEN) } as i32;
        kernel::close(fd as i32);

        CURRENT.store(moved, Relaxed);
        (moved >= 0).then(|| Self(moved))
    }
}

impl Drop for Breakpoint {
    fn drop(&mut self) {
        CURRENT.store(-1, Relaxed);
        kernel::close(self.0);
    }
}
