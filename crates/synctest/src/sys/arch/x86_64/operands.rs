//! Finds the memory that an instruction uses, by the opcode maps in volume 2, appendix A, of Intel's
//! manual. A range may be a little too long. An instruction that is not listed here is unknown.

use crate::sys::arch::Reach;
use std::ops::Range;

const RSP: u8 = 4;
const RBP: u8 = 5;
const RSI: u8 = 6;
const RDI: u8 = 7;

/// The bits of a REX prefix. VEX and EVEX have the last two inverted.
const WIDE: u8 = 8;
const HIGH_INDEX: u8 = 2;
const HIGH_BASE: u8 = 1;

/// An instruction that is being read, and the registers that it will run with.
pub struct Instruction<'a> {
    /// The address of the first byte that has not been read.
    pub next: usize,
    pub byte_at: &'a dyn Fn(usize) -> u8,
    pub register: &'a dyn Fn(u8) -> usize,
    pub thread_pointer: usize,
}

/// What the prefixes say about an address.
#[derive(Default)]
struct Addressing {
    rex: u8,
    segment: usize,
    /// Whether addresses are formed in a way that is not followed here.
    is_unusual: bool,
    /// With EVEX, a one-byte displacement counts in units of this. Zero if that is not known.
    unit: usize,
}

impl Instruction<'_> {
    pub fn reach(mut self) -> Option<Reach> {
        let (mut addressing, mut width) = (Addressing { unit: 1, ..Addressing::default() }, 4);
        let mut opcode = self.take();
        while matches!(opcode, 0x26 | 0x2E | 0x36 | 0x3E | 0x64..=0x67 | 0xF0 | 0xF2 | 0xF3) {
            match opcode {
                0x64 => addressing.segment = self.thread_pointer,
                0x65 | 0x67 => addressing.is_unusual = true,
                0x66 => width = 2,
                _ => {}
            }
            opcode = self.take();
        }
        if opcode & 0xF0 == 0x40 {
            (addressing.rex, opcode) = (opcode, self.take());
            width = if addressing.rex & WIDE != 0 { 8 } else { width };
        }
        let memory = match opcode {
            0x0F => [self.second_map(&addressing)?, 0..0],
            0xC4 | 0xC5 | 0x62 => [self.vector(opcode, addressing)?, 0..0],
            _ => self.first_map(opcode, width, &addressing)?,
        };
        Some(Reach { memory, is_arithmetic: matches!(opcode, 0x29 | 0x2B | 0x81 | 0x83) })
    }

    fn take(&mut self) -> u8 {
        self.next += 1;
        (self.byte_at)(self.next - 1)
    }

    /// The part of the next byte that some opcodes count as theirs.
    fn extension(&self) -> u8 {
        (self.byte_at)(self.next) >> 3 & 7
    }

    fn has_register_operand(&self) -> bool {
        (self.byte_at)(self.next) >> 6 == 3
    }

    fn first_map(
        &mut self,
        opcode: u8,
        width: usize,
        how: &Addressing,
    ) -> Option<[Range<usize>; 2]> {
        let at =
            |register, offset, size| bytes((self.register)(register).wrapping_sub(offset), size);
        let (pushed, popped) = (at(RSP, 8, 8), at(RSP, 0, 8));
        let size = if opcode & 1 == 0 { 1 } else { width };
        let only = match opcode {
            0x00..=0x3F if opcode & 7 < 4 => self.operand(size, how)?,
            0x00..=0x3F if opcode & 7 < 6 => 0..0,
            0x70..=0x7F | 0x8D | 0x90..=0x99 | 0x9E | 0x9F | 0xA8 | 0xA9 | 0xB0..=0xBF => 0..0,
            0xE0..=0xE3 | 0xE9 | 0xEB | 0xF5 | 0xF8 | 0xF9 | 0xFC | 0xFD => 0..0,
            0x50..=0x57 | 0x68 | 0x6A | 0xE8 => pushed,
            0x58..=0x5F | 0xC2 | 0xC3 => popped,
            0xC9 => at(RBP, 0, 8),
            // With a `rep` prefix, each repetition is one step.
            0xA4..=0xA7 | 0xAA..=0xAF if !how.is_unusual && how.segment == 0 => {
                let has_source = !matches!(opcode, 0xAA | 0xAB | 0xAE | 0xAF);
                return Some([at(RDI, 0, size), if has_source { at(RSI, 0, size) } else { 0..0 }]);
            }
            0x63 | 0x69 | 0x6B | 0x80 | 0x81 | 0x83..=0x8B | 0xC0 | 0xC1 | 0xD0..=0xD3 => {
                self.operand(size, how)?
            }
            0xF6 | 0xF7 | 0xFE => self.operand(size, how)?,
            0xC6 | 0xC7 if self.extension() == 0 => self.operand(size, how)?,
            0xFF => match self.extension() {
                0 | 1 => self.operand(size, how)?,
                4 => self.operand(8, how)?,
                2 | 6 => return Some([self.operand(8, how)?, pushed]),
                _ => return None,
            },
            _ => return None,
        };
        Some([only, 0..0])
    }

    fn second_map(&mut self, how: &Addressing) -> Option<Range<usize>> {
        let size = match self.take() {
            0x0D | 0x18..=0x1F | 0x77 | 0x80..=0x8F | 0xC8..=0xCF => return Some(0..0),
            // The fences.
            0xAE if matches!((self.byte_at)(self.next), 0xE8 | 0xF0 | 0xF8) => return Some(0..0),
            // In memory, the bit that these test may be anywhere.
            0xA3 | 0xAB | 0xB3 | 0xBB if self.has_register_operand() => 0,
            0x90..=0x9F | 0xB0 | 0xB6 | 0xBE | 0xC0 => 1,
            0x40..=0x4F
            | 0xA4
            | 0xA5
            | 0xAC
            | 0xAD
            | 0xAF
            | 0xB1
            | 0xB7
            | 0xB8
            | 0xBA
            | 0xBC
            | 0xBD
            | 0xBF
            | 0xC1 => 8,
            0xC7 if self.extension() == 1 => 16,
            0x38 if self.take() < 0xF7 => 16,
            0x3A => (self.take(), 16).1,
            0x10..=0x17 | 0x28..=0x2F | 0x50..=0x76 | 0x7C..=0x7F | 0xC2..=0xC6 => 16,
            0xD0..=0xF6 | 0xF8..=0xFE => 16,
            _ => return None,
        };
        self.operand(size, how)
    }

    /// An instruction with a VEX or EVEX prefix.
    fn vector(&mut self, prefix: u8, mut how: Addressing) -> Option<Range<usize>> {
        let first = self.take();
        let (mut map, mut size) = (1, 32);
        if prefix != 0xC5 {
            (map, how.rex) = (first & 0x1F, !first >> 5 & (HIGH_INDEX | HIGH_BASE));
            let second = self.take();
            if prefix == 0x62 {
                let (third, opcode) = (self.take(), (self.byte_at)(self.next));
                (map, size) = (first & 0xF, 16 << (third >> 5 & 3).min(2));
                let is_packed = matches!(opcode, 0x10 | 0x11 | 0x28 | 0x29) && second & 3 < 2;
                let is_whole_move = map == 1 && (is_packed || matches!(opcode, 0x6F | 0x7F | 0xE7));
                how.unit = if is_whole_move { size } else { 0 };
                how.is_unusual |= second & 4 == 0;
            }
        }
        match (map, self.take()) {
            (1, 0x77) => Some(0..0),
            // Masked stores, gathers, scatters and tiles.
            (1, 0xF7) | (2, 0x49 | 0x4B | 0x90..=0x93 | 0xA0..=0xA3 | 0xC6 | 0xC7) => None,
            (1..=3, _) => self.operand(size, &how),
            _ => None,
        }
    }

    /// Reads a ModR/M byte with its index and displacement. A register gives an empty range.
    fn operand(&mut self, mut size: usize, how: &Addressing) -> Option<Range<usize>> {
        let byte = self.take();
        let (mode, mut base) = (byte >> 6, byte & 7);
        if mode == 3 {
            return Some(0..0);
        }
        if how.is_unusual || (mode == 1 && how.unit == 0) {
            return None;
        }
        let (has_index, mut address) = (base == RSP, how.segment);
        if has_index {
            let byte = self.take();
            let index = byte >> 3 & 7 | (how.rex & HIGH_INDEX) << 2;
            let scaled = if index == RSP { 0 } else { (self.register)(index) << (byte >> 6) };
            (base, address) = (byte & 7, address.wrapping_add(scaled));
        }
        let has_base = (mode, base) != (0, RBP);
        let displacement = match mode {
            0 if has_base => 0,
            1 => self.take() as i8 as isize * how.unit as isize,
            _ => i32::from_le_bytes([self.take(), self.take(), self.take(), self.take()]) as isize,
        };
        if has_base {
            address = address.wrapping_add((self.register)(base | (how.rex & HIGH_BASE) << 3));
        } else if !has_index {
            // It counts from the end of the instruction, which up to four more bytes may precede.
            (address, size) = (address.wrapping_add(self.next), size + 4);
        }
        Some(bytes(address.wrapping_add_signed(displacement), size))
    }
}

fn bytes(start: usize, size: usize) -> Range<usize> {
    start..start.saturating_add(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: usize = 0x50_0000;
    const THREAD: usize = 0x70_0000;

    /// Register number `n` holds `0x1000 * (n + 1)`.
    fn memory(code: &[u8]) -> Option<Vec<(usize, usize)>> {
        let (byte_at, register) = (|at| code[at - CODE], |number| 0x1000 * (number as usize + 1));
        let instruction = Instruction {
            next: CODE,
            byte_at: &byte_at,
            register: &register,
            thread_pointer: THREAD,
        };
        let used = instruction.reach()?.memory.into_iter().filter(|range| !range.is_empty());
        Some(used.map(|range| (range.start, range.len())).collect())
    }

    #[test]
    fn each_form_of_address_is_followed() {
        for (text, code, expected) in [
            ("mov [rdi], al", &b"\x88\x07"[..], &[(0x8000, 1)][..]),
            ("lock xadd [r12-8], rax", b"\xF0\x49\x0F\xC1\x44\x24\xF8", &[(0xCFF8, 8)]),
            ("inc dword [rax+r9*4]", b"\x42\xFF\x04\x88", &[(0x29000, 4)]),
            ("mov rax, fs:0x28", b"\x64\x48\x8B\x04\x25\x28\0\0\0", &[(THREAD + 0x28, 8)]),
            ("sub qword [rip+16], 256", b"\x48\x81\x2D\x10\0\0\0\0\x01\0\0", &[(CODE + 23, 12)]),
            ("call [rbx]", b"\xFF\x13", &[(0x4000, 8), (0x4FF8, 8)]),
            ("ret", b"\xC3", &[(0x5000, 8)]),
            ("rep movsq", b"\xF3\x48\xA5", &[(0x8000, 8), (0x7000, 8)]),
            ("movups [rbp+1], xmm0", b"\x0F\x11\x45\x01", &[(0x6001, 16)]),
            ("vmovdqu [r8], ymm0", b"\xC4\xC1\x7E\x7F\x00", &[(0x9000, 32)]),
            ("vmovdqu64 [rdi+128], zmm16", b"\x62\xE1\xFE\x48\x7F\x47\x02", &[(0x8080, 64)]),
            ("lea rax, [rdi]", b"\x48\x8D\x07", &[]),
            ("pause", b"\xF3\x90", &[]),
        ] {
            assert_eq!(memory(code).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn what_depends_on_more_than_registers_and_memory_is_unknown() {
        for (text, code) in [
            ("syscall", &b"\x0F\x05"[..]),
            ("rdtsc", b"\x0F\x31"),
            ("rdrand eax", b"\x0F\xC7\xF0"),
            ("wrfsbase rsi", b"\xF3\x48\x0F\xAE\xD6"),
            ("pushf", b"\x9C"),
            ("bts [rax], ecx", b"\x0F\xAB\x08"),
            ("btc [rax], ecx", b"\x0F\xBB\x08"),
            ("vpgatherdd", b"\xC4\xE2\x6D\x90\x04\x08"),
        ] {
            assert_eq!(memory(code), None, "{text}");
        }
    }
}
