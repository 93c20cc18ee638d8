//! A hardware breakpoint on the calling kernel thread: perf_event_open(2).

use super::kernel::{self, raw};

/// The `si_code` of its `SIGTRAP`.
pub const TRAP_PERF: i32 = 6;

pub struct Breakpoint(i32);

impl Breakpoint {
    /// `None` where the kernel, its settings or the CPU do not allow one.
    pub fn at(pc: usize) -> Option<Self> {
        const PERF_TYPE_BREAKPOINT: u64 = 5;
        const HW_BREAKPOINT_X: u64 = 4;
        const PERF_FLAG_FD_CLOEXEC: usize = 8;
        /// `exclude_kernel`, `exclude_hv`, `remove_on_exec` and `sigtrap`.
        const FLAGS: u64 = 1 << 5 | 1 << 6 | 1 << 36 | 1 << 37;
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
        (fd >= 0).then(|| Self(fd as i32))
    }
}

impl Drop for Breakpoint {
    fn drop(&mut self) {
        kernel::close(self.0);
    }
}
