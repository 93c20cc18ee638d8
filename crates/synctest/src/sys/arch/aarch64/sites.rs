//! Finds the instructions that bypass libc. Every instruction is one aligned word.

use std::arch::asm;
use std::ffi::c_void;

pub(super) const SVC: u32 = 0xD400_0001;
/// `mrs x0, cntfrq_el0`.
const FREQUENCY_READ: u32 = 0xD53B_E000;
/// `mrs x0, cntvct_el0` and `mrs x0, cntvctss_el0`.
const COUNTER_READS: [u32; 2] = [0xD53B_E040, 0xD53B_E0C0];
/// The bits in which those three differ, whichever register they fill.
const VARYING: u32 = 0xC0 | REGISTER;
/// The bits of an `mrs` that name the register it fills.
pub(super) const REGISTER: u32 = 31;
/// `mov xzr, xzr`, which does nothing. It follows each of synctest's own sites.
pub(super) const OWN: u32 = 0xAA1F_03FF;
/// `mov x8, #SYS_rt_sigreturn`. Unwinders know a signal frame by this and the `svc` after it.
const SIGNAL_RETURN: u32 = 0xD280_1168;

const BLOCK: usize = 64;

unsafe extern "C" {
    /// Null if no unwind table covers `pc`. `bases` is room for three words.
    fn _Unwind_Find_FDE(pc: *const u32, bases: *mut [usize; 3]) -> *const c_void;
}

pub(super) fn is_counter_read(instruction: u32) -> bool {
    COUNTER_READS.contains(&(instruction & !REGISTER))
}

pub fn is_frequency_read(instruction: u32) -> bool {
    instruction & !REGISTER == FREQUENCY_READ
}

/// The address and instruction of each system call in a loaded segment, and of each read of the
/// counter or its frequency.
pub fn bypasses(code: &[u8]) -> impl Iterator<Item = (usize, u32)> {
    // SAFETY: any four bytes are a word.
    let words = unsafe { code.align_to::<u32>().1 };
    let (start, end) = (words.as_ptr() as usize, words.as_ptr_range().end as usize);
    let next_block = move |from| (from < end).then(|| find_block(from, end)).filter(|&at| at < end);
    std::iter::successors(next_block(start & !(BLOCK - 1)), move |at| next_block(at + BLOCK))
        .flat_map(move |at| (at.max(start) - start) / 4..(end.min(at + BLOCK) - start) / 4)
        .filter(|&index| is_bypass(words, index))
        .map(move |index| (start + 4 * index, words[index]))
}

/// Whether `code` reads the virtual counter.
pub fn reads_counter(code: &[u8]) -> bool {
    bypasses(code).any(|(_, instruction)| is_counter_read(instruction))
}

/// Linkers put constants in the same segment as code, so only the unwind tables tell them apart.
fn is_bypass(words: &[u32], index: usize) -> bool {
    let word = &words[index];
    (*word == SVC || is_counter_read(*word) || is_frequency_read(*word))
        && words.get(index + 1) != Some(&OWN)
        && words[..index].last() != Some(&SIGNAL_RETURN)
        // SAFETY: the address is only looked up, and the room is as large as the function needs.
        && !unsafe { _Unwind_Find_FDE(word, &mut [0; 3]) }.is_null()
}

/// The first block from `from` on that has a word like one of those, or else `end` or more.
/// This reads all of a program's code, so it is in assembly to keep a debug build fast.
fn find_block(mut from: usize, end: usize) -> usize {
    // SAFETY: callers pass an aligned block that overlaps their segment, as does each later one
    // that starts before `end`. A block lies within one page.
    unsafe {
        asm!(
            "dup v16.4s, {svc:w}; dup v17.4s, {read:w}; dup v18.4s, {free:w}",
            "2: ld1 {{v0.4s-v3.4s}}, [{at}]",
            ".irp each, v0, v1, v2, v3",
            "eor v4.16b, \\each\\().16b, v16.16b",
            "eor \\each\\().16b, \\each\\().16b, v17.16b",
            "bic \\each\\().16b, \\each\\().16b, v18.16b",
            "umin \\each\\().4s, \\each\\().4s, v4.4s",
            ".endr",
            "umin v0.4s, v0.4s, v1.4s; umin v2.4s, v2.4s, v3.4s; umin v0.4s, v0.4s, v2.4s",
            "uminv s0, v0.4s; fmov {least:w}, s0; cbz {least:w}, 3f",
            "add {at}, {at}, {block}; cmp {at}, {end}; b.lo 2b",
            "3:",
            at = inout(reg) from, end = in(reg) end, least = out(reg) _, block = const BLOCK,
            svc = in(reg) SVC, read = in(reg) FREQUENCY_READ, free = in(reg) VARYING,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _, out("v4") _,
            out("v16") _, out("v17") _, out("v18") _, options(nostack, readonly),
        );
    }
    from
}
