//! A bubble with a process of its own takes `pause` out of the program, and touches nothing else.

#![cfg(target_arch = "x86_64")]

use crate::prelude::*;

/// Has the bytes of `pause` once as the instruction, and once inside the number that it returns.
#[unsafe(naked)]
extern "C" fn spin() -> u32 {
    std::arch::naked_asm!(".cfi_startproc", "pause", "mov eax, 0x90F3", "ret", ".cfi_endproc")
}

/// Has them in data that lies among the code.
#[unsafe(naked)]
extern "C" fn table() {
    std::arch::naked_asm!(".cfi_startproc", "ret", ".cfi_endproc", ".byte 0xF3, 0x90")
}

/// The first bytes of both functions, after many turns.
fn code_after_turns() -> [[u8; 3]; 2] {
    (0..1_000_000).for_each(|_| thread::yield_now());
    assert_eq!(spin(), 0x90F3);
    // SAFETY: each is readable, and at least that long.
    [spin as *const [u8; 3], table as *const _].map(|code| unsafe { code.read_volatile() })
}

#[synctest::test]
fn only_the_instruction_becomes_a_nop() {
    assert_eq!(code_after_turns(), [[0x66, 0x90, 0xB8], [0xC3, 0xF3, 0x90]]);
}

#[test]
fn a_shared_process_is_left_as_it_is() {
    assert_eq!(synctest::run(code_after_turns), [[0xF3, 0x90, 0xB8], [0xC3, 0xF3, 0x90]]);
}
