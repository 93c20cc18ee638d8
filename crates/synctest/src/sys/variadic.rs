//! Replacing a C function that takes any number of arguments, which Rust can neither define nor pass on.

/// `pass_on!(hook)` is the body of a naked function. It calls `hook` with its first argument, and then
/// jumps to the address that this gives, with every argument as it was.
#[cfg(target_arch = "x86_64")]
macro_rules! pass_on {
    ($hook:path) => {
        std::arch::naked_asm!(
            // With the return address, seven words align the stack.
            "push rax; push rdi; push rsi; push rdx; push rcx; push r8; push r9",
            "sub rsp, 128",
            ".irp n, 0,1,2,3,4,5,6,7\nmovups [rsp + 16 * \\n], xmm\\n\n.endr",
            "call {hook}",
            "mov r11, rax",
            ".irp n, 0,1,2,3,4,5,6,7\nmovups xmm\\n, [rsp + 16 * \\n]\n.endr",
            "add rsp, 128",
            "pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rax",
            "jmp r11",
            hook = sym $hook,
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! pass_on {
    ($hook:path) => {
        std::arch::naked_asm!(
            "stp x29, x30, [sp, #-208]!",
            "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
            "stp q0, q1, [sp, #80]; stp q2, q3, [sp, #112]; stp q4, q5, [sp, #144]; stp q6, q7, [sp, #176]",
            "bl {hook}",
            "mov x16, x0",
            "ldp q0, q1, [sp, #80]; ldp q2, q3, [sp, #112]; ldp q4, q5, [sp, #144]; ldp q6, q7, [sp, #176]",
            "ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]",
            "ldp x29, x30, [sp], #208",
            "br x16",
            hook = sym $hook,
        )
    };
}
pub(crate) use pass_on;
