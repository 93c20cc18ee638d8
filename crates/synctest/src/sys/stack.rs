//! Where the calling thread's stack is.

/// The stack pointer. The address of a local would not do, because a sanitizer keeps those elsewhere.
#[inline(always)]
pub fn pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, rsp", out(reg) pointer, options(nostack, nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mov {}, sp", out(reg) pointer, options(nostack, nomem, preserves_flags));
    }
    pointer
}
