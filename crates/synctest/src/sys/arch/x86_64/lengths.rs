//! Finds where each instruction ends, by the opcode maps in volume 2, appendix A, of Intel's manual.

/// What follows each opcode:
///
/// | Letter | Meaning |
/// |---|---|
/// | `.` | Nothing |
/// | `b`, `w`, `e`, `j`, `o` | 1, 2, 3, 4 or 8 bytes |
/// | `z`, `v` | A number as wide as the operands: at most 4 bytes, or at most 8 |
/// | `m`, `B`, `Z` | An operand: alone, before `b`, or before `z` |
/// | `g` | An operand, and a number if the instruction is `test` |
/// | `p`, `r`, `V` | It is a prefix: a plain one, REX, or VEX or EVEX |
/// | `0`, `3`, `4` | Another opcode: of the second map, as `m`, or as `B` |
/// | `x` | It is not known |
static FIRST_MAP: [u8; 256] = *b"\
    mmmmbzxxmmmmbzx0mmmmbzxxmmmmbzxxmmmmbzpxmmmmbzpxmmmmbzpxmmmmbzpx\
    rrrrrrrrrrrrrrrr................xxVmppppzZbB....bbbbbbbbbbbbbbbb\
    BZxBmmmmmmmmmmmx..........x.....oooo....bz......bbbbbbbbvvvvvvvv\
    BBw.VVBZe.w..bx.mmmmxxx.mmmmmmmmbbbbbbbbjjxb....p.pp..gg......mm";
static SECOND_MAP: [u8; 256] = *b"\
    mmmmx.....x.xm.Bmmmmmmmmmmmmmmmmmmmmxxxxmmmmmmmm......x.3x4xxxxx\
    mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmBBBBmmm.xxxxmmmm\
    jjjjjjjjjjjjjjjjmmmmmmmmmmmmmmmm...mBmxx...mBmmmmmmmmmmmmmBmmmmm\
    mmBmBBBm........mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm";

/// The parts of an instruction, as places in the code that it was read from.
#[derive(Clone, Copy, Default)]
pub struct Parts {
    /// The first byte after the prefixes.
    pub opcode: usize,
    /// Its ModR/M byte, or zero if it has none, and the end of the operand that starts there.
    pub operand: usize,
    pub operand_end: usize,
    pub end: usize,
}

/// Reads the instruction at `at`. Returns false if it is unknown, or goes past the end of `code`.
///
/// A debug build reads all of a program's code with this, so it makes no calls.
#[inline(always)]
pub fn read(code: &[u8], mut at: usize, parts: &mut Parts) -> bool {
    let length = code.len();
    macro_rules! take {
        () => {{
            if at >= length {
                return false;
            }
            at += 1;
            code[at - 1]
        }};
    }
    let (mut byte, mut width) = (take!(), 4);
    let mut form = FIRST_MAP[byte as usize];
    while form == b'p' || form == b'r' {
        if byte == 0x66 {
            width = 2;
        } else if form == b'r' && byte & 8 != 0 {
            width = 8;
        }
        byte = take!();
        form = FIRST_MAP[byte as usize];
    }
    parts.opcode = at - 1;
    if form == b'0' {
        form = SECOND_MAP[take!() as usize];
        if form == b'3' || form == b'4' {
            at += 1;
            form = if form == b'3' { b'm' } else { b'B' };
        }
    } else if form == b'V' {
        let first = take!();
        let map = if byte == 0xC5 { 1 } else { first & if byte == 0xC4 { 0x1F } else { 7 } };
        at += if byte == 0xC5 {
            0
        } else if byte == 0xC4 {
            1
        } else {
            2
        };
        form = match (map, SECOND_MAP[take!() as usize]) {
            (1, form @ (b'.' | b'B')) => form,
            (1 | 2 | 5 | 6, _) => b'm',
            (3, _) => b'B',
            _ => return false,
        };
    }
    parts.operand = 0;
    if form == b'm' || form == b'B' || form == b'Z' || form == b'g' {
        parts.operand = at;
        let operand = take!();
        if operand < 0xC0 {
            let base = (if operand & 7 == 4 { take!() } else { operand }) & 7;
            at += if operand >= 0x80 || (operand < 0x40 && base == 5) {
                4
            } else {
                (operand >> 6) as usize
            };
        }
        parts.operand_end = at;
        if form == b'g' {
            form = if operand & 0x30 != 0 {
                b'm'
            } else if byte == 0xF6 {
                b'B'
            } else {
                b'Z'
            };
        }
    }
    at += match form {
        b'm' | b'.' => 0,
        b'b' | b'B' => 1,
        b'w' => 2,
        b'e' => 3,
        b'j' => 4,
        b'o' => 8,
        b'v' => width,
        b'z' | b'Z' => 4 - (width & 2),
        _ => return false,
    };
    parts.end = at;
    at <= length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_has_its_length() {
        for (text, code) in [
            ("ret", &b"\xC3"[..]),
            ("lock xadd [r12-8], rax", b"\xF0\x49\x0F\xC1\x44\x24\xF8"),
            ("mov rax, fs:0x28", b"\x64\x48\x8B\x04\x25\x28\0\0\0"),
            ("sub qword [rip+16], 256", b"\x48\x81\x2D\x10\0\0\0\0\x01\0\0"),
            ("mov word [rbp+0], 1", b"\x66\xC7\x45\0\x01\0"),
            ("movabs rax, 1", b"\x48\xB8\x01\0\0\0\0\0\0\0"),
            ("test byte [rdi], 1", b"\xF6\x07\x01"),
            ("neg dword [rdi]", b"\xF7\x1F"),
            ("jne far", b"\x0F\x85\0\0\0\0"),
            ("comisd xmm0, xmm1", b"\x66\x0F\x2F\xC1"),
            ("palignr xmm0, xmm1, 4", b"\x66\x0F\x3A\x0F\xC1\x04"),
            ("addr32 call", b"\x67\xE8\0\0\0\0"),
            ("endbr64", b"\xF3\x0F\x1E\xFA"),
            ("vzeroupper", b"\xC5\xF8\x77"),
            ("vinserti128 ymm0, ymm0, xmm1, 1", b"\xC4\xE3\x7D\x38\xC1\x01"),
            ("vmovdqu64 [rdi+128], zmm16", b"\x62\xE1\xFE\x48\x7F\x47\x02"),
        ] {
            let mut parts = Parts::default();
            assert!(read(&[code, &[0x90; 8]].concat(), 0, &mut parts), "{text}");
            assert_eq!(parts.end, code.len(), "{text}");
            assert!(!read(&code[..code.len() - 1], 0, &mut parts), "{text}");
        }
    }
}
