//! The code that a detour leads through.
//!
//! ```text
//! site:  b stub      stub:  call enter --- outside a bubble ---> the site's instruction; b site + 4
//!                               '--- save registers, serve, restore them ---------------> b site + 4
//! ```
//!
//! The program's code expects every register but the result to survive the instruction. Linux has no
//! red zone on this CPU, so the stack below its pointer is free.

use crate::sys::arch::Interrupted;
use crate::sys::tls::{Slots, slots_symbol};
use libc::{mcontext_t, ucontext_t};
use std::arch::naked_asm;
use std::mem::offset_of;

/// Does the work of the instruction at the program counter, in the saved registers.
pub type Serve = extern "C-unwind" fn(Interrupted<'_>);

/// How far a branch reaches, either way.
pub const BRANCH_REACH: usize = 128 << 20;

const SAVE: u32 = 0xA9BF_7BF0; // stp x16, x30, [sp, -16]!
const LOAD_ENTER: u32 = 0x5800_00F0; // ldr x16, . + 28
const CALL: u32 = 0xD63F_0200; // blr x16
const RESTORE: u32 = 0xA8C1_7BF0; // ldp x16, x30, [sp], 16

/// A branch from one address to another within [`BRANCH_REACH`].
pub fn branch(from: usize, to: usize) -> u32 {
    0x1400_0000 | (to.wrapping_sub(from) >> 2) as u32 & 0x03FF_FFFF
}

/// What lies at the far end of one site's branch.
#[repr(C)]
pub struct Stub {
    call: [u32; 3],
    outside: [u32; 3],
    served: [u32; 2],
    enter: unsafe extern "C" fn(),
    serve: Serve,
    site: usize,
}

impl Stub {
    /// The stub to put at `address` for the `instruction` at `site`.
    pub fn new(address: usize, site: usize, instruction: u32, serve: Serve) -> Self {
        let back = |offset| branch(address + offset, site + 4);
        Self {
            call: [SAVE, LOAD_ENTER, CALL],
            outside: [RESTORE, instruction, back(offset_of!(Self, outside) + 8)],
            served: [RESTORE, back(offset_of!(Self, served) + 4)],
            enter,
            serve,
            site,
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: the fields leave no padding.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

const MACHINE: usize = offset_of!(ucontext_t, uc_mcontext);
const GENERAL: usize = MACHINE + offset_of!(mcontext_t, regs);
const FLAGS: usize = MACHINE + offset_of!(mcontext_t, pstate);
/// Where the kernel keeps `fpsr`, and the vectors a word later.
const FLOATING: usize = (FLAGS + 8).next_multiple_of(16) + 8;
const FRAME: usize = size_of::<ucontext_t>();

/// Saves the registers as a signal would, so that the trap's own code can serve the instruction.
///
/// It is called with `x30` at the stub's `outside`, and the program's `x16` and `x30` on top of the
/// stack. Its unwind table skips the stub, which has none, and leads straight to the site.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc; .cfi_signal_frame; .cfi_return_column x16; .cfi_undefined x16",
        "bti c",
        concat!("adrp x16, :gottprel:", slots_symbol!()),
        concat!("ldr x16, [x16, :gottprel_lo12:", slots_symbol!(), "]"),
        "str x17, [sp, -16]!; mrs x17, tpidr_el0; add x16, x16, x17; ldr x17, [sp], 16",
        "ldr x16, [x16, {bubble}]; cbnz x16, 2f; ret",

        "2: mov x16, {frame}; sub x16, sp, x16; mov sp, x16",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,17,18,19,20,21,22,23,24,25,26,27,28,29",
        "str x\\n, [sp, {general} + 8 * \\n]",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "str q\\n, [sp, {floating} + 8 + 16 * \\n]",
        ".endr",
        "mrs x0, nzcv; str x0, [sp, {flags}]; mrs x0, fpsr; str x0, [sp, {floating}]",
        "ldr x0, [sp, {frame}]; str x0, [sp, {general} + 8 * 16]",
        "ldr x0, [sp, {frame} + 8]; str x0, [sp, {general} + 8 * 30]",
        "mov x0, {frame} + 16; add x0, sp, x0; str x0, [sp, {general} + 8 * 31]",
        "add x0, x30, 4; str x0, [sp, {general} + 8 * 32]",
        // The stub's two words are free until the end: they keep the site and the way back.
        "ldur x0, [x30, {site}]; str x0, [sp, {frame}]; str x30, [sp, {frame} + 8]",
        ".cfi_remember_state; .cfi_def_cfa sp, {frame} + 16",
        ".cfi_offset x16, -16; .cfi_rel_offset x30, {general} + 8 * 30",
        "ldur x16, [x30, {serve}]; mov x0, sp; blr x16",

        "ldr x30, [sp, {frame} + 8]; add x30, x30, {served}",
        ".cfi_restore_state",
        "ldr x0, [sp, {general} + 8 * 16]; str x0, [sp, {frame}]",
        "ldr x0, [sp, {general} + 8 * 30]; str x0, [sp, {frame} + 8]",
        "ldr x0, [sp, {flags}]; msr nzcv, x0; ldr x0, [sp, {floating}]; msr fpsr, x0",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "ldr q\\n, [sp, {floating} + 8 + 16 * \\n]",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,17,18,19,20,21,22,23,24,25,26,27,28,29",
        "ldr x\\n, [sp, {general} + 8 * \\n]",
        ".endr",
        "mov x16, {frame}; add sp, sp, x16; ret",
        ".cfi_endproc",
        bubble = const offset_of!(Slots, bubble),
        frame = const FRAME,
        general = const GENERAL,
        flags = const FLAGS,
        floating = const FLOATING,
        served = const offset_of!(Stub, served) - offset_of!(Stub, outside),
        serve = const offset_of!(Stub, serve) - offset_of!(Stub, outside),
        site = const offset_of!(Stub, site) - offset_of!(Stub, outside),
    )
}
