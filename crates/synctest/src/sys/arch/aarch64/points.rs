//! Finds a function's atomic operations, and diverts each through a stub. The encodings are in section
//! C4 of the Arm Architecture Reference Manual.

use super::stub::{BRANCH_REACH, branch};
use super::trampolines::{around_allocator, around_call, at_instruction};
use crate::heap::List;
use crate::model::Point;
use crate::sys::patching::{Role, Room};
use std::ops::Range;

const STACK_POINTER: u32 = 31;
const LINK: u32 = 1 << 31;

/// An instruction that is to be diverted.
pub struct Site {
    pub address: usize,
    pub role: Role,
    instruction: u32,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    /// It is a whole atomic operation.
    Whole,
    /// It begins one. Nothing may come between it and the store that ends it.
    Exclusive,
    /// It branches to this function.
    Call(usize),
}

/// Adds the sites of the function at `start`.
pub fn find_sites(
    start: usize,
    code: &[u8],
    callee: Option<&dyn Fn(usize) -> Option<Role>>,
    _constants: &Range<usize>,
    sites: &mut List<Site>,
) {
    // SAFETY: any four bytes are a word.
    let (mut words, mut address, earlier) =
        (unsafe { code.align_to::<u32>().1 }, start, sites.len());
    let mut has_scalable_vectors = false;
    while let [instruction, rest @ ..] = words {
        let instruction = *instruction;
        has_scalable_vectors |= instruction & 0x1E00_0000 == 0x0400_0000;
        if instruction & 0x3F00_0000 == 0x0800_0000 || instruction & 0x3F20_0C00 == 0x3820_0000 {
            if let Some((form, is_load)) = classify(instruction) {
                sites.push(Site {
                    address,
                    role: Role::Atomic { is_load, argument: 0 },
                    instruction,
                    form,
                });
            }
        } else if let Some(callee) = callee
            && instruction & 0x7C00_0000 == 0x1400_0000
        {
            let target = (address as isize + ((instruction << 6) as i32 >> 4) as isize) as usize;
            if let Some(role) = callee(target) {
                sites.push(Site { address, role, instruction, form: Form::Call(target) });
            }
        }
        (words, address) = (rest, address + 4);
    }
    // A trampoline does not keep those registers.
    while has_scalable_vectors && sites.len() > earlier {
        sites.pop();
    }
}

/// The form of an ordered, exclusive or atomic access, and whether it only reads.
fn classify(instruction: u32) -> Option<(Form, bool)> {
    let bit = |place: u32| instruction >> place & 1 == 1;
    Some(match (bit(29), bit(23), bit(22), bit(21)) {
        // `ldadd`, `swp` and their kin, and `ldapr`.
        (true, ..) => (Form::Whole, instruction & 0xF000 == 0xC000),
        // `ldar` and `stlr`.
        (_, true, is_load, false) => (Form::Whole, is_load),
        // `cas` and `casp`.
        (_, true, _, true) => (Form::Whole, false),
        (_, false, _, true) if !bit(31) => (Form::Whole, false),
        (_, false, true, _) => (Form::Exclusive, false),
        _ => return None,
    })
}

/// Gives `site` a stub, and changes `code`, which starts at the site, to lead there.
pub fn divert(site: &Site, number: u32, code: &mut [u8], room: &mut Room) -> Option<()> {
    // A debugger may have a breakpoint there.
    if code[..4] != site.instruction.to_le_bytes() {
        return None;
    }
    let reach = BRANCH_REACH - 4096;
    let size = if matches!(site.form, Form::Call(_)) { 64 } else { 128 };
    let mut stub = Stub {
        bytes: room.take(site.address.saturating_sub(reach)..site.address + reach, size)?,
        used: 0,
    };
    let mut jump = branch(site.address, stub.address());
    match site.form {
        Form::Call(function) => {
            stub.fill_for_call(site.role, number, function);
            jump |= site.instruction & LINK;
        }
        _ => stub.fill_for_instruction(site, number),
    }
    code[..4].copy_from_slice(&jump.to_le_bytes());
    Some(())
}

/// Machine code that is being written.
struct Stub<'a> {
    bytes: &'a mut [u8],
    used: usize,
}

impl Stub<'_> {
    fn address(&self) -> usize {
        self.bytes.as_ptr() as usize + self.used
    }

    fn put(&mut self, words: &[u32]) {
        for word in words {
            self.bytes[self.used..self.used + 4].copy_from_slice(&word.to_le_bytes());
            self.used += 4;
        }
    }

    fn put_address(&mut self, address: usize) {
        self.put(&[address as u32, (address >> 32) as u32]);
    }

    fn fill_for_call(&mut self, role: Role, number: u32, function: usize) {
        let (around, argument) = match role {
            Role::Atomic { argument, .. } => (around_call as *const (), u32::from(argument)),
            _ => (around_allocator as *const (), 0),
        };
        self.put(&[
            0xAA00_03EB | argument << 16, // mov x11, the argument
            0x1800_0089,                  // ldr w9, . + 16
            0x5800_008A,                  // ldr x10, . + 16
            0x5800_00B0,                  // ldr x16, . + 20
            0xD61F_0200,                  // br x16
            number,
        ]);
        self.put_address(function);
        self.put_address(around as usize);
    }

    /// A point, the site's own instruction, another point if there may be one, and the way back.
    fn fill_for_instruction(&mut self, site: &Site, number: u32) {
        const RESTORE_AND_POP: u32 = 0xA8C2_7BF0; // ldp x16, x30, [sp], 32
        let base = site.instruction >> 5 & 31;
        let moved = if base == STACK_POINTER { 32 } else { 0 };
        self.put(&[
            0xA9BE_7BF0,                           // stp x16, x30, [sp, -32]!
            0x9100_0010 | moved << 10 | base << 5, // add x16, the base, what sp has moved
            0xF900_0BF0,                           // str x16, [sp, 16]
        ]);
        self.put_point(site, number);
        if matches!(site.form, Form::Whole) && base != STACK_POINTER {
            // ldp x16, x30, [sp]; the instruction; stp x16, x30, [sp]
            self.put(&[0xA940_7BF0, site.instruction, 0xA900_7BF0]);
            self.put_point(site, number | Point::AFTER);
            self.put(&[RESTORE_AND_POP]);
        } else {
            self.put(&[RESTORE_AND_POP, site.instruction]);
        }
        self.put(&[branch(self.address(), site.address + 4)]);
    }

    /// Calls [`at_instruction`], which finds its arguments past the return address.
    fn put_point(&mut self, site: &Site, number: u32) {
        // ldr x16, . + 24; blr x16; b . + 24
        self.put(&[0x5800_00D0, 0xD63F_0200, 0x1400_0006, number]);
        // A backtrace names the line of the byte before the address that it is given.
        self.put_address(site.address + 1);
        self.put_address(at_instruction as *const () as usize);
    }
}
