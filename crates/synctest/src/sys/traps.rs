//! The kernel's traps for code that bypasses libc. Both belong to one kernel thread.

use super::kernel::raw;
use super::objects::Objects;
use super::tls;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;

/// Valgrind makes the program's system calls from its own code, and runs its instructions itself.
pub static UNDER_VALGRIND: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: the name ends in NUL, and so does any value.
    unsafe {
        let preload = libc::getenv(c"LD_PRELOAD".as_ptr());
        !preload.is_null() && !libc::strstr(preload, c"vgpreload".as_ptr()).is_null()
    }
});

/// Set once any thread of the process has trapped the counter. Its new threads inherit that.
static COUNTER_WAS_TRAPPED: AtomicBool = AtomicBool::new(false);

/// Makes system calls from outside libc raise `SIGSYS` whenever `selector` is 1. Returns whether
/// the kernel can. See "Syscall User Dispatch" in the kernel's administration guide.
pub fn trap_system_calls(selector: &'static AtomicU8) -> bool {
    let libc = Objects::get().glibc_span();
    // SAFETY: the selector lives for ever.
    !*UNDER_VALGRIND
        && unsafe {
            raw!(
                SYS_prctl,
                PR_SET_SYSCALL_USER_DISPATCH,
                1,
                libc.start,
                libc.len(),
                selector.as_ptr()
            )
        } == 0
}

pub fn release_system_calls() {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, 0) };
}

/// Makes reads of the CPU's counter raise `SIGSEGV`. Returns whether the kernel can.
///
/// That takes a microsecond, so the trap stays when a bubble ends, and goes when something outside
/// a bubble would meet it.
pub fn trap_counter() -> bool {
    COUNTER_WAS_TRAPPED.store(true, Relaxed);
    // SAFETY: takes no pointers.
    let is_trapped =
        !*UNDER_VALGRIND && unsafe { raw!(SYS_prctl, libc::PR_SET_TSC, libc::PR_TSC_SIGSEGV) } == 0;
    tls::slots().traps_counter.set(is_trapped);
    is_trapped
}

pub fn was_counter_trapped() -> bool {
    COUNTER_WAS_TRAPPED.load(Relaxed)
}

pub fn release_counter() {
    if was_counter_trapped() {
        tls::slots().traps_counter.set(false);
        // SAFETY: takes no pointers.
        unsafe { raw!(SYS_prctl, libc::PR_SET_TSC, libc::PR_TSC_ENABLE) };
    }
}

/// Whether the calling kernel thread can step through its own instructions. A debugger would stop at
/// each step, and valgrind ignores the request.
pub fn can_step() -> bool {
    let mut buffer = [0; 512];
    let status = super::kernel::read_proc_bytes(format_args!("thread-self/status"), &mut buffer);
    let mut lines = status.split(|&byte| byte == b'\n');
    let tracer = lines.find_map(|line| line.strip_prefix(b"TracerPid:\t"));
    super::arch::CAN_STEP && !*UNDER_VALGRIND && matches!(tracer, None | Some(b"0"))
}
