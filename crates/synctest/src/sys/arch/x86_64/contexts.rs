//! Standing in front of `sigsetjmp` and `getcontext`, which save their caller's registers.
//!
//! Each macro is the body of a naked function.

use libc::{REG_RIP, REG_RSP, ucontext_t};

/// The words of registers with which a `jmp_buf` starts.
pub const JUMP_REGISTERS: usize = 8;

/// Calls `choose` with the first two arguments, and jumps to the address that it returns as if the
/// caller had called that.
macro_rules! jump_to_chosen {
    ($choose:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rdi; push rsi; push rax; .cfi_adjust_cfa_offset 24",
            "call {choose}",
            "pop rsi; pop rsi; pop rdi; .cfi_adjust_cfa_offset -24",
            "jmp rax",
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
            "push rdi; push rsi; push rax; .cfi_adjust_cfa_offset 24",
            "call {find}",
            "mov rdi, [rsp + 16]; call rax",
            "pop rsi; pop rsi; pop rdi; .cfi_adjust_cfa_offset -24",
            "mov rdx, [rsp]; lea rcx, [rsp + 8]; jmp {finish}",
            ".cfi_endproc",
            find = sym $find,
            finish = sym $finish,
        )
    };
}
pub(crate) use save_context_then;

/// For the function of a `makecontext` to return to. Calls `follow` with the context's link, whose
/// address glibc keeps in `rbx`.
macro_rules! call_with_link {
    ($follow:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined rip",
            "nop",
            "mov rdi, [rbx]; and rsp, -16; call {follow}; ud2",
            ".cfi_endproc",
            follow = sym $follow,
        )
    };
}
pub(crate) use call_with_link;

/// Where to enter [`call_with_link`]: past its `nop`, because unwinders look up the byte before a
/// return address.
pub const LINK_ENTRY: usize = 1;

pub fn set_resume_point(context: &mut ucontext_t, pc: usize, stack_pointer: usize) {
    context.uc_mcontext.gregs[REG_RIP as usize] = pc as i64;
    context.uc_mcontext.gregs[REG_RSP as usize] = stack_pointer as i64;
}

/// Where a context that has yet to start keeps the address that its function will return to.
pub fn return_slot(context: &mut ucontext_t) -> *mut usize {
    context.uc_mcontext.gregs[REG_RSP as usize] as *mut usize
}
