//! The code between a [stub](super::points) and the engine.

use crate::model::Point;
use crate::sys::patching::points::{HOOK, Hook};
use crate::sys::tls::{Slots, slots_symbol};
use std::arch::naked_asm;
use std::mem::offset_of;

/// Puts the address of the thread's slots in `x16`. It changes `x17`.
macro_rules! find_slots {
    () => {
        concat!(
            "adrp x16, :gottprel:",
            slots_symbol!(),
            "; ldr x16, [x16, :gottprel_lo12:",
            slots_symbol!(),
            "]; mrs x17, tpidr_el0; add x16, x16, x17"
        )
    };
}

/// Puts a field of the [`Hook`] in `x17`.
macro_rules! from_hook {
    ($field:literal) => {
        concat!("adrp x17, {hook}; add x17, x17, :lo12:{hook}; ldr x17, [x17, {", $field, "}]")
    };
}

/// Goes to the label `9` unless there is a point. It changes `x16` and `x17`, and no flag.
macro_rules! check {
    () => {
        concat!(
            find_slots!(),
            "; ldr w17, [x16, {in_allocator}]; cbnz w17, 9f; ldr x16, [x16, {bubble}]; cbz x16, 9f; ",
            from_hook!("engine"),
            "; ldr x16, [x16, x17]; ",
            from_hook!("queue"),
            "; add x16, x16, x17; ldp w16, w17, [x16]; sub x16, x16, x17; tbnz x16, 63, 9f"
        )
    };
}

/// Calls the atomic function in `x10` between two points of the site in `w9`, for the address in `x11`.
/// The function takes at most six words, and returns at most two.
#[unsafe(naked)]
pub unsafe extern "C" fn around_call() {
    naked_asm!(
        ".cfi_startproc; bti c",
        check!(),
        ".cfi_remember_state",
        "stp x29, x30, [sp, -96]!; mov x29, sp",
        ".cfi_def_cfa_offset 96; .cfi_offset x29, -96; .cfi_offset x30, -88",
        "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]",
        "stp x9, x11, [sp, 64]; stp x8, x10, [sp, 80]",
        from_hook!("serve"),
        "mov w0, w9; mov x1, x11; blr x17",
        "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x8, x16, [sp, 80]",
        "blr x16; stp x0, x1, [sp, 16]",
        from_hook!("serve"),
        "ldp x0, x1, [sp, 64]; orr w0, w0, {after}; blr x17",
        "ldp x0, x1, [sp, 16]; ldp x29, x30, [sp], 96",
        ".cfi_restore_state",
        "ret",
        "9: mov x16, x10; br x16",
        ".cfi_endproc",
        hook = sym HOOK,
        serve = const offset_of!(Hook, serve),
        engine = const offset_of!(Hook, engine_offset),
        queue = const offset_of!(Hook, queue_offset),
        bubble = const offset_of!(Slots, bubble),
        in_allocator = const offset_of!(Slots, in_allocator),
        after = const Point::AFTER,
    )
}

/// Calls the allocator's function in `x10` with no points.
#[unsafe(naked)]
pub unsafe extern "C" fn around_allocator() {
    naked_asm!(
        ".cfi_startproc; bti c",
        "stp x29, x30, [sp, -32]!; mov x29, sp",
        ".cfi_def_cfa_offset 32; .cfi_offset x29, -32; .cfi_offset x30, -24",
        find_slots!(),
        "str x16, [sp, 16]; ldr w17, [x16, {in_allocator}]; add w17, w17, 1; str w17, [x16, {in_allocator}]",
        "blr x10",
        "ldr x16, [sp, 16]; ldr w17, [x16, {in_allocator}]; sub w17, w17, 1; str w17, [x16, {in_allocator}]",
        "ldp x29, x30, [sp], 32",
        ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
        "ret",
        ".cfi_endproc",
        in_allocator = const offset_of!(Slots, in_allocator),
    )
}

/// One point in the middle of a function, so that every register is kept.
///
/// The stack has the function's `x16` and `x30` and then the operand's address, in 32 bytes. The site's
/// number is 4 bytes past the return address, and its address 8. The unwind table skips the stub, which
/// has none, and leads straight to the site.
#[unsafe(naked)]
pub unsafe extern "C" fn at_instruction() {
    naked_asm!(
        ".cfi_startproc; .cfi_signal_frame; .cfi_return_column x16; .cfi_undefined x16; bti c",
        "str x17, [sp, 24]",
        check!(),
        "sub sp, sp, 704",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,18",
        "str x\\n, [sp, 8 * \\n]",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "str q\\n, [sp, 192 + 16 * \\n]",
        ".endr",
        "mrs x0, nzcv; mrs x1, fpsr; stp x0, x1, [sp, 160]",
        "ldr x0, [x30, 8]; stp x0, x30, [sp, 176]",
        ".cfi_remember_state; .cfi_def_cfa sp, 736; .cfi_rel_offset x16, 176; .cfi_offset x30, -24",
        from_hook!("serve"),
        "ldr w0, [x30, 4]; ldr x1, [sp, 720]; blr x17",
        ".cfi_restore_state",
        "ldp x0, x1, [sp, 160]; msr nzcv, x0; msr fpsr, x1; ldr x30, [sp, 184]",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "ldr q\\n, [sp, 192 + 16 * \\n]",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,18",
        "ldr x\\n, [sp, 8 * \\n]",
        ".endr",
        "add sp, sp, 704",
        "9: ldr x17, [sp, 24]; ret",
        ".cfi_endproc",
        hook = sym HOOK,
        serve = const offset_of!(Hook, serve),
        engine = const offset_of!(Hook, engine_offset),
        queue = const offset_of!(Hook, queue_offset),
        bubble = const offset_of!(Slots, bubble),
        in_allocator = const offset_of!(Slots, in_allocator),
    )
}
