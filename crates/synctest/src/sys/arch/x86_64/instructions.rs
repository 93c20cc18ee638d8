//! Tells where instructions start, by the opcode maps in volume 2, appendix A, of Intel's manual.
//!
//! It knows what compilers emit without AVX. It leaves out `int3`, which a debugger may have put
//! over the first byte of something longer.

/// What follows an opcode.
enum Operands {
    /// An immediate of this many bytes.
    Plain(usize),
    /// A register or an address, and then an immediate of this many bytes.
    Addressed(usize),
}

use Operands::{Addressed, Plain};

/// The length of the instruction at the start of `code`, if it is a known one.
pub fn instruction_length(code: &[u8]) -> Option<usize> {
    let is_prefix =
        |byte: &u8| matches!(byte, 0x26 | 0x2E | 0x36 | 0x3E | 0x64..=0x67 | 0xF0 | 0xF2 | 0xF3);
    let (prefixes, rest) = code.split_at(code.iter().position(|byte| !is_prefix(byte))?);
    let (rex, rest) = match rest {
        [rex @ 0x40..=0x4F, rest @ ..] => (*rex, rest),
        _ => (0, rest),
    };
    let width = match () {
        () if rex & 8 != 0 => 8,
        () if prefixes.contains(&0x66) => 2,
        () => 4,
    };
    let (operands, rest) = match rest {
        [0x0F, 0x38, _, rest @ ..] => (Addressed(0), rest),
        [0x0F, 0x3A, _, rest @ ..] => (Addressed(1), rest),
        [0x0F, opcode, rest @ ..] => (second_map(*opcode)?, rest),
        [opcode, rest @ ..] => {
            (first_map(*opcode, rest.first().map_or(0, |next| next >> 3 & 7), width)?, rest)
        }
        [] => return None,
    };
    let tail = match operands {
        Plain(immediate) => immediate,
        Addressed(immediate) => address_length(rest)? + immediate,
    };
    (tail <= rest.len()).then_some(code.len() - rest.len() + tail)
}

/// `extension` is the part of the next byte that some opcodes count as theirs.
fn first_map(opcode: u8, extension: u8, width: usize) -> Option<Operands> {
    let word = width.min(4);
    Some(match opcode {
        0x00..=0x3F => match opcode & 7 {
            0..=3 => Addressed(0),
            4 => Plain(1),
            5 => Plain(word),
            _ => return None,
        },
        0x50..=0x5F | 0x90..=0x99 | 0x9C..=0x9F | 0xA4..=0xA7 | 0xAA..=0xAF | 0xC3 | 0xC9 => {
            Plain(0)
        }
        0x6A | 0x70..=0x7F | 0xA8 | 0xB0..=0xB7 | 0xEB => Plain(1),
        0x68 | 0xA9 => Plain(word),
        0xE8 | 0xE9 if word == 4 => Plain(4),
        0xB8..=0xBF => Plain(width),
        0xF6 if extension < 2 => Addressed(1),
        0xF7 if extension < 2 => Addressed(word),
        0x63 | 0x84..=0x8E | 0xD0..=0xD3 | 0xD8..=0xDF | 0xF6 | 0xF7 | 0xFE | 0xFF => Addressed(0),
        0x6B | 0x80 | 0x83 | 0xC0 | 0xC1 | 0xC6 => Addressed(1),
        0x69 | 0x81 | 0xC7 => Addressed(word),
        _ => return None,
    })
}

fn second_map(opcode: u8) -> Option<Operands> {
    Some(match opcode {
        0x05 | 0x0B | 0x31 | 0xA2 | 0xC8..=0xCF => Plain(0),
        0x80..=0x8F => Plain(4),
        0x70..=0x73 | 0xA4 | 0xAC | 0xBA | 0xC2 | 0xC4..=0xC6 => Addressed(1),
        0x10..=0x1F | 0x28..=0x2F | 0x40..=0x76 | 0x7E | 0x7F | 0x90..=0x9F | 0xA3 | 0xA5 => {
            Addressed(0)
        }
        0xAB | 0xAD..=0xB1 | 0xB3 | 0xB6..=0xB8 | 0xBB..=0xC1 | 0xC7 | 0xD0..=0xFE => Addressed(0),
        _ => return None,
    })
}

/// The length of a ModR/M byte with its index byte and displacement.
fn address_length(code: &[u8]) -> Option<usize> {
    let (mode, register) = (code.first()? >> 6, code[0] & 7);
    let has_index = mode != 3 && register == 4;
    let base = if has_index { code.get(1)? & 7 } else { register };
    let displacement = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    Some(1 + usize::from(has_index) + displacement)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    #[test]
    fn lengths_agree_with_objdump() {
        let mut objdump = Command::new("objdump");
        objdump.args(["--disassemble", "--insn-width=15", "--stop-address=0x180000"]);
        // SAFETY: the loader fills the record, and its name is libc's path.
        let libc = unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(libc::gnu_get_libc_version().cast(), &mut found);
            std::ffi::CStr::from_ptr(found.dli_fname).to_str().unwrap()
        };
        let listing = String::from_utf8(objdump.arg(libc).output().unwrap().stdout).unwrap();
        let (mut known, mut all) = (0, 0);
        for line in listing.lines().step_by(3) {
            let Some(bytes) = line.split('\t').nth(1) else { continue };
            let bytes = bytes.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap());
            let mut code: Vec<u8> = bytes.collect();
            let length = code.len();
            assert_eq!(instruction_length(&code[..length - 1]), None, "{line}");
            code.resize(32, 0);
            known += instruction_length(&code)
                .inspect(|&found| assert_eq!(found, length, "{line}"))
                .iter()
                .len();
            all += 1;
        }
        assert!(all > 10_000 && known * 10 > all * 8, "{known} of {all}");
    }
}
