//! Finds a function's atomic operations, and diverts each through a stub.
//!
//! A jump takes five bytes, and many atomic instructions are shorter. The jump then ends in the first
//! bytes of the next instructions, which stay as they are, and a jump to the stub is put wherever
//! those bytes make it lead. Chamith and others call that instruction punning (PLDI 2017).

use super::lengths::{self, Parts};
use super::trampolines::{around_allocator, around_call, at_instruction, probe_cpu};
use crate::heap::List;
use crate::model::Point;
use crate::sys::patching::{Role, Room};
use std::ops::Range;

const LOCK: u8 = 0xF0;
/// The prefixes that make a `nop` a `pause`, and that leave it as it is.
const PAUSE: u8 = 0xF3;
const NO_PAUSE: u8 = 0x66;
const NOP: u8 = 0x90;
const JUMP: u8 = 0xE9;
const JUMP_TO_NEXT_WORD: [u8; 6] = [0xFF, 0x25, 0, 0, 0, 0];
/// A segment prefix, which a jump ignores.
const PADDING: u8 = 0x2E;
/// How far a stub may be from a site that can jump anywhere, so that it reaches what the site does.
const NEAR: usize = 1 << 30;

const INSTRUCTION: Role = Role::Atomic { is_load: false, argument: 0 };

/// An instruction that is to be diverted.
pub struct Site {
    pub address: usize,
    pub role: Role,
    form: Form,
    /// Its bytes in the file, and their parts.
    code: [u8; 16],
    parts: Parts,
}

#[derive(Clone, Copy)]
enum Form {
    /// It is atomic itself.
    Instruction,
    /// It is `pause`, which waits for another core. The thread that a spin waits for is on this one.
    Pause,
    /// It ends in the distance to this function.
    Direct(usize),
    /// It ends in the distance to a word that holds this function's address.
    Indirect(usize),
}

/// Adds the sites of the function at `start`, unless it has code that is not understood. `constants`
/// is memory that no longer changes, which has the addresses of functions.
pub fn find_sites(
    start: usize,
    code: &[u8],
    callee: Option<&dyn Fn(usize) -> Option<Role>>,
    constants: &Range<usize>,
    sites: &mut List<Site>,
) {
    let (mut at, length, mut parts, earlier) = (0, code.len(), Parts::default(), sites.len());
    while at < length {
        if !lengths::read(code, at, &mut parts) {
            while sites.len() > earlier {
                sites.pop();
            }
            return;
        }
        let opcode = code[parts.opcode];
        let is_relative = parts.operand != 0 && code[parts.operand] & 0xC7 == 5;
        if opcode | 1 == 0x87 || code[at] == LOCK || (parts.opcode > at + 1 && code[at + 1] == LOCK)
        {
            if is_shared_atomic(code, at, &parts) {
                sites.push(Site::new(start, code, at, parts, INSTRUCTION, Form::Instruction));
            }
        } else if opcode == NOP && code[at] == PAUSE && parts.opcode == at + 1 {
            sites.push(Site::new(start, code, at, parts, INSTRUCTION, Form::Pause));
        } else if let Some(callee) = callee
            && (opcode == 0xE8 || (is_relative && matches!(opcode, 0x8B | 0x8D | 0xFF)))
        {
            let mut target =
                (start as isize + parts.end as isize + distance(code, parts.end)) as usize;
            let mut form = Form::Direct(target);
            if opcode == 0x8B || opcode == 0xFF {
                let is_constant =
                    constants.start <= target && target < constants.end && target % 8 == 0;
                // SAFETY: the word is aligned and mapped.
                target = if is_constant { unsafe { *(target as *const usize) } } else { 0 };
                form = Form::Indirect(target);
            }
            if let Some(role) = callee(target) {
                sites.push(Site::new(start, code, at, parts, role, form));
            }
        }
        at = parts.end;
    }
}

/// The four bytes before `end`, as a signed number.
#[inline(always)]
fn distance(code: &[u8], end: usize) -> isize {
    let high = (code[end - 1] as i8 as isize) << 24 | (code[end - 2] as isize) << 16;
    high | (code[end - 3] as isize) << 8 | code[end - 4] as isize
}

/// Whether an instruction with a lock prefix, or an exchange, works on memory that threads may share.
fn is_shared_atomic(code: &[u8], at: usize, parts: &Parts) -> bool {
    let is_on_memory = parts.operand != 0 && code[parts.operand] < 0xC0;
    let is_thread_local =
        code[at..parts.opcode].iter().any(|prefix| matches!(prefix, 0x64 | 0x65 | 0x67));
    // Compilers write a fence as `lock or [rsp], 0`.
    let is_fence = matches!(code[parts.opcode..parts.end], [0x80 | 0x83, 0x0C | 0x4C, 0x24, .., 0]);
    // Some assembly jumps over the prefix while it has one thread.
    let is_jumped_into = matches!(code[..at], [.., 0x74 | 0x75, 1]);
    is_on_memory && !is_thread_local && !is_fence && !is_jumped_into
}

impl Site {
    fn new(start: usize, function: &[u8], at: usize, parts: Parts, role: Role, form: Form) -> Self {
        let (mut code, length) = ([0; 16], (parts.end - at).min(16));
        code[..length].copy_from_slice(&function[at..at + length]);
        let [opcode, operand, operand_end] =
            [parts.opcode, parts.operand, parts.operand_end].map(|place| place.saturating_sub(at));
        let parts = Parts { opcode, operand, operand_end, end: length };
        Self { address: start + at, role, form, code, parts }
    }

    fn near(&self) -> Range<usize> {
        self.address.saturating_sub(NEAR)..self.address + NEAR
    }

    /// What its operand stands for, if that is counted from the end of the instruction.
    fn relative_operand(&self) -> Option<usize> {
        let (parts, end) = (&self.parts, self.address + self.parts.end);
        (self.code[parts.operand] & 0xC7 == 5)
            .then(|| end.wrapping_add_signed(distance(&self.code, parts.operand_end)))
    }
}

/// Gives `site` a stub, and changes `code`, which starts at the site, to lead there.
pub fn divert(site: &Site, number: u32, code: &mut [u8], room: &mut Room) -> Option<()> {
    let function = match site.form {
        Form::Direct(function) | Form::Indirect(function) => function,
        Form::Instruction => return divert_instruction(site, number, code, room),
        Form::Pause => {
            // A debugger may have a breakpoint there.
            code[0] = if code[0] == PAUSE { NO_PAUSE } else { code[0] };
            return Some(());
        }
    };
    let mut stub = Stub::new(room.take(site.near(), 64)?);
    let start = stub.address();
    stub.put(&[0x41, 0xBB]).put(&number.to_le_bytes()); // mov r11d, number
    stub.put(&[0x4C, 0x8D, 0x15]).put_distance(function)?; // lea r10, [function]
    stub.put(&JUMP_TO_NEXT_WORD);
    let around = if site.role == Role::Allocator { around_allocator } else { around_call };
    stub.put(&(around as usize).to_le_bytes());
    let target = if matches!(site.form, Form::Direct(_)) { start } else { stub.address() };
    stub.put(&start.to_le_bytes());
    let end = site.parts.end;
    code[end - 4..end].copy_from_slice(&distance_from(site.address + end, target)?);
    Some(())
}

fn divert_instruction(site: &Site, number: u32, code: &mut [u8], room: &mut Room) -> Option<()> {
    let length = site.parts.end;
    // A debugger may have a breakpoint there.
    if code[..length] != site.code[..length] || !probe_cpu() {
        return None;
    }
    let mut stub = Stub::new(room.take(site.near(), 128)?);
    let start = stub.address();
    stub.fill(site, number)?;
    // Each byte of padding gives up one free byte of the distance, and so leads somewhere else.
    (0..if length < 5 { length - 1 } else { 1 }).find_map(|padding| {
        let (end, free, mut target) = (padding + 5, length - padding - 1, start);
        if free < 4 {
            let fixed = distance(code.get(..end)?, end) >> (8 * free) << (8 * free);
            let first = (site.address + end).checked_add_signed(fixed)?;
            // Sites with the same bytes after them share a window, so only a second jump goes there.
            let mut hop = Stub::new(room.take(first..first + (1 << (8 * free)), 16)?);
            target = hop.address();
            hop.put(&JUMP_TO_NEXT_WORD).put(&start.to_le_bytes());
        }
        let jump = distance_from(site.address + end, target)?;
        code[..padding].fill(PADDING);
        code[padding] = JUMP;
        code[padding + 1..end].copy_from_slice(&jump);
        Some(())
    })
}

fn distance_from(end: usize, target: usize) -> Option<[u8; 4]> {
    i32::try_from(target.wrapping_sub(end) as isize).ok().map(i32::to_le_bytes)
}

/// Machine code that is being written.
struct Stub<'a> {
    bytes: &'a mut [u8],
    used: usize,
}

impl<'a> Stub<'a> {
    fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, used: 0 }
    }

    fn address(&self) -> usize {
        self.bytes.as_ptr() as usize + self.used
    }

    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes[self.used..self.used + bytes.len()].copy_from_slice(bytes);
        self.used += bytes.len();
        self
    }

    /// Ends an instruction with the distance to `target`.
    fn put_distance(&mut self, target: usize) -> Option<&mut Self> {
        Some(self.put(&distance_from(self.address() + 4, target)?))
    }

    /// A point, the site's own instruction, another point, and the way back.
    fn fill(&mut self, site: &Site, number: u32) -> Option<()> {
        let (parts, last) = (&site.parts, self.bytes.len() - 8);
        let trampoline = self.address() + last;
        self.put_point(site, number, trampoline)?;
        let start = self.used;
        self.put(&site.code[..parts.end]);
        if let Some(target) = site.relative_operand() {
            let (end, distance) =
                (start + parts.operand_end, distance_from(self.address(), target)?);
            self.bytes[end - 4..end].copy_from_slice(&distance);
        }
        self.put_point(site, number | Point::AFTER, trampoline)?;
        self.put(&[JUMP]).put_distance(site.address + parts.end)?;
        self.bytes[last..].copy_from_slice(&(at_instruction as *const () as usize).to_le_bytes());
        Some(())
    }

    /// Builds the frame that [`at_instruction`] takes, and changes no flag.
    fn put_point(&mut self, site: &Site, number: u32, trampoline: usize) -> Option<()> {
        const LOAD_ADDRESS: [u8; 3] = [0x48, 0x8D, 0x3D];
        const PUSH: u8 = 0x57;
        let (parts, code) = (&site.parts, &site.code);
        self.put(&[0x48, 0x8D, 0x64, 0x24, 0x80, PUSH]); // lea rsp, [rsp - 128]; push rdi
        if let Some(target) = site.relative_operand() {
            self.put(&LOAD_ADDRESS).put_distance(target)?;
        } else {
            let prefix = code[..parts.opcode].last().filter(|&prefix| prefix & 0xF0 == 0x40);
            let (high, operand) = (prefix.map_or(0, |rex| rex & 3), code[parts.operand]);
            self.put(&[0x48 | high, 0x8D, operand | 7 << 3]); // lea rdi, [the operand]
            self.put(&code[parts.operand + 1..parts.operand_end]);
            if operand & 7 == 4 && code[parts.operand + 1] & 7 == 4 && high & 1 == 0 {
                self.put(&[0x48, 0x8D, 0xBF, 136, 0, 0, 0]); // It counts from rsp, which has moved.
            }
        }
        // A backtrace names the line of the byte before the address that it is given.
        self.put(&[PUSH]).put(&LOAD_ADDRESS).put_distance(site.address + 1)?;
        self.put(&[PUSH, 0xBF]).put(&number.to_le_bytes()); // mov edi, number
        self.put(&[0xFF, 0x15]).put_distance(trampoline)?; // call [trampoline]
        Some(())
    }
}
