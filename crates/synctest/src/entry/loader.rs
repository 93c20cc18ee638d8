//! `dlsym`, by which a program finds its way into a library that it has loaded. On aarch64 that
//! library needs its detours first.

use crate::sys::{detours, kernel};
use std::arch::naked_asm;
use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Returns libc's `dlsym`.
extern "C" fn before_look_up(library: *mut c_void) -> *mut c_void {
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if library != libc::RTLD_DEFAULT && library != libc::RTLD_NEXT {
        let errno = kernel::errno();
        detours::update();
        kernel::set_errno(errno);
    }
    if REAL.load(Relaxed).is_null() {
        // SAFETY: both strings end in NUL.
        REAL.store(
            unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.17".as_ptr()) },
            Relaxed,
        );
    }
    REAL.load(Relaxed)
}

/// libc goes by the return address to tell which object asks, so this jumps to it.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlsym(library: *mut c_void, name: *const libc::c_char) -> *mut c_void {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "stp x29, x30, [sp, -32]!; mov x29, sp; stp x0, x1, [sp, 16]",
        ".cfi_def_cfa_offset 32; .cfi_offset x29, -32; .cfi_offset x30, -24",
        "bl {before}; mov x16, x0",
        "ldp x0, x1, [sp, 16]; ldp x29, x30, [sp], 32",
        ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
        "br x16",
        ".cfi_endproc",
        before = sym before_look_up,
    )
}
