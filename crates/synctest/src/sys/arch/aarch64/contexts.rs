//! Standing in front of `sigsetjmp` and `getcontext`, which save their caller's registers.
//!
//! Each macro is the body of a naked function.

use libc::ucontext_t;

/// The words of registers with which a `jmp_buf` starts.
pub const JUMP_REGISTERS: usize = 22;

/// Calls `choose` with the first two arguments, and jumps to the address that it returns as if the
/// caller had called that.
macro_rules! jump_to_chosen {
    ($choose:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "bti c",
            "stp x0, x1, [sp, -32]!; str x30, [sp, 16]",
            ".cfi_def_cfa_offset 32; .cfi_offset x30, -16",
            "bl {choose}; mov x16, x0",
            "ldr x30, [sp, 16]; ldp x0, x1, [sp], 32",
            ".cfi_def_cfa_offset 0; .cfi_restore x30",
            "br x16",
            ".cfi_endproc",
            choose = sym $choose,
        )
    };
}
pub(crate) use jump_to_chosen;

/// Calls the `getcontext` that `find` returns, with the caller's registers. Then jumps to `finish`
/// with the first two arguments, and the `pc` and stack pointer that the caller is to go on with.
macro_rules! save_context_then {
    ($find:path, $finish:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "bti c",
            "stp x0, x1, [sp, -32]!; str x30, [sp, 16]",
            ".cfi_def_cfa_offset 32; .cfi_offset x30, -16",
            "bl {find}; mov x16, x0",
            "ldr x0, [sp]; blr x16",
            "ldr x30, [sp, 16]; ldp x0, x1, [sp], 32",
            ".cfi_def_cfa_offset 0; .cfi_restore x30",
            "mov x2, x30; mov x3, sp; b {finish}",
            ".cfi_endproc",
            find = sym $find,
            finish = sym $finish,
        )
    };
}
pub(crate) use save_context_then;

/// For the function of a `makecontext` to return to. Calls `follow` with the context's link, which
/// glibc keeps in `x19`.
macro_rules! call_with_link {
    ($follow:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined x30",
            "nop",
            "mov x0, x19; bl {follow}; brk 1",
            ".cfi_endproc",
            follow = sym $follow,
        )
    };
}
pub(crate) use call_with_link;

/// Where to enter [`call_with_link`]: past its `nop`, because unwinders look up the byte before a
/// return address.
pub const LINK_ENTRY: usize = 4;

pub fn set_resume_point(context: &mut ucontext_t, pc: usize, stack_pointer: usize) {
    let machine = &mut context.uc_mcontext;
    (machine.pc, machine.regs[30], machine.sp) = (pc as u64, pc as u64, stack_pointer as u64);
}

/// Where a context that has yet to start keeps the address that its function will return to.
pub fn return_slot(context: &mut ucontext_t) -> *mut usize {
    (&raw mut context.uc_mcontext.regs[30]).cast()
}
