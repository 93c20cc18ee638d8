//! Takes the `pause` instructions out of the program's code.
//!
//! Locks and channels spin a while before they yield or block, in case another core is about to
//! release them. In a bubble none is, and each `pause` wastes up to 140 cycles. The instruction is
//! only a hint, so a `nop` in its place changes nothing but the speed.

use super::arch::instruction_length;
use super::objects::Objects;
use super::patching::Memory;
use super::program::find;
use crate::heap::List;

const PAUSE: [u8; 2] = [0xF3, 0x90];
/// With this for its first byte, it is a `nop` of the same length.
const NOP_PREFIX: u8 = 0x66;

/// Reads all of the program's code. It takes no lock, so any thread may be stopped anywhere.
pub fn remove() {
    let (program, mut sites) = (&Objects::get().program, List::new());
    let code = program.code();
    let mut from = 0;
    while let Some(found) = find(&code[from..], &PAUSE) {
        let function = program.function_at(from + found);
        from = function.as_ref().map_or(from + found + 1, |function| function.end);
        let Some(function) = function else { continue };
        for &offset in offsets(&code[function.clone()]).unwrap_or_default().iter() {
            sites.push(code.as_ptr() as usize + function.start + offset);
        }
    }
    if let Some(memory) = Memory::open() {
        sites.iter().for_each(|&site| _ = memory.write(site, &[NOP_PREFIX]));
    }
}

/// Where a function has the instruction, as against the same bytes inside another one. `None`
/// unless all of the function is known instructions.
fn offsets(function: &[u8]) -> Option<List<usize>> {
    let (mut offset, mut found) = (0, List::new());
    while offset < function.len() {
        if function[offset..].starts_with(&PAUSE) {
            found.push(offset);
        }
        offset += instruction_length(&function[offset..])?;
    }
    Some(found)
}
