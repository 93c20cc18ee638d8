//! Running a thread one instruction at a time, with the trap flag.

use super::operands::Instruction;
use crate::sys::arch::{Interrupted, Reach};
use std::arch::asm;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Whether user code can step through instructions one at a time.
pub const CAN_STEP: bool = true;
/// The bytes below the stack pointer that a function may use.
pub const RED_ZONE: usize = 128;

const TRAP_FLAG: i64 = 1 << 8;
/// Carry, parity, adjust, zero, sign, direction and overflow.
const PROGRAM_FLAGS: i64 = 0xCD5;

/// Places in the saved floating-point state, in words, from `asm/sigcontext.h`.
const LEGACY_REGISTERS: usize = 52;
const MAGIC: usize = 58;
const SAVED_COMPONENTS: usize = 59;
const COMPONENTS_IN_USE: usize = 64;
const FP_XSTATE_MAGIC1: u32 = 0x4650_5853;

/// While this is on, the calling thread gets a `SIGTRAP` after each instruction.
pub fn set_stepping(on: bool) {
    let flag = if on { TRAP_FLAG } else { 0 };
    // SAFETY: only the trap flag changes, and synctest's handler takes the signal.
    unsafe {
        asm!("pushfq", "and qword ptr [rsp], {others}", "or [rsp], {flag}", "popfq",
            others = const !TRAP_FLAG, flag = in(reg) flag);
    }
}

/// Where `xsave` puts a component, such as the upper halves of the AVX registers, in words.
fn place_of(component: usize) -> std::ops::Range<usize> {
    // In a virtual machine `cpuid` takes as long as many steps.
    static KNOWN: [AtomicU64; 64] = [const { AtomicU64::new(0) }; _];
    if KNOWN[component].load(Relaxed) == 0 {
        #[allow(unused_unsafe, reason = "the function is safe only from Rust 1.94")]
        // SAFETY: every x86-64 CPU has the instruction.
        let leaf = unsafe { std::arch::x86_64::__cpuid_count(0xD, component as u32) };
        KNOWN[component].store(u64::from(leaf.ebx) << 32 | u64::from(leaf.eax), Relaxed);
    }
    let known = KNOWN[component].load(Relaxed);
    let (offset, size) = ((known >> 32) as usize, known as u32 as usize);
    offset / 8..(offset + size) / 8
}

impl Interrupted<'_> {
    pub fn is_stepping(&self) -> bool {
        self.0.uc_mcontext.gregs[libc::REG_EFL as usize] & TRAP_FLAG != 0
    }

    /// While this is on, the thread gets a `SIGTRAP` after each instruction.
    pub fn set_stepping(&mut self, on: bool) {
        let flags = self.register(libc::REG_EFL);
        *flags = if on { *flags | TRAP_FLAG } else { *flags & !TRAP_FLAG };
    }

    /// `None` unless the next instruction is known to depend on registers and memory alone.
    pub fn reach(&self) -> Option<Reach> {
        use libc::*;
        const IN_ENCODING_ORDER: [c_int; 16] = [
            REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
            REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
        ];
        let saved = &self.0.uc_mcontext.gregs;
        let instruction = Instruction {
            next: self.pc(),
            // SAFETY: the thread is about to run this instruction, and no byte past it is asked for.
            byte_at: &|address| unsafe { *(address as *const u8) },
            register: &|number| saved[IN_ENCODING_ORDER[number as usize] as usize] as usize,
            thread_pointer: super::thread_pointer(),
        };
        instruction.reach()
    }

    /// Every register that the program can see: the general ones, the flags and all the vectors.
    pub fn registers(&self) -> impl Iterator<Item = u64> {
        let machine = &self.0.uc_mcontext;
        let general = machine.gregs[..=libc::REG_RIP as usize].iter().copied();
        let flags = machine.gregs[libc::REG_EFL as usize] & PROGRAM_FLAGS;
        // SAFETY: the kernel saved the legacy area. If it has the magic number, a header and the
        // components that it names come after it.
        let word = |index: usize| unsafe { *machine.fpregs.cast::<u64>().add(index) };
        let is_extended = word(MAGIC) as u32 == FP_XSTATE_MAGIC1;
        let in_use = if is_extended { word(SAVED_COMPONENTS) & word(COMPONENTS_IN_USE) } else { 0 };
        let extended = (2..64).filter(move |bit| in_use >> bit & 1 != 0).flat_map(place_of);
        let vectors = (0..LEGACY_REGISTERS).chain(extended).map(word);
        general.chain([flags]).map(|value| value as u64).chain([in_use >> 2]).chain(vectors)
    }
}
