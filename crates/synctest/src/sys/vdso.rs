//! Redirects programs that look up the vDSO's clocks themselves, as rustix does.
//!
//! glibc has taken its own pointers before any constructor runs, so the vDSO's code stays as it is
//! and keeps serving glibc. Only its symbol table changes. Parsers insist that a symbol lies inside
//! the image, so each now points at a jump, written over the notes that nothing reads at run time.

use super::arch::{self, JUMP_LENGTH};
use super::patching::Memory;
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym};
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static REFUSED: AtomicBool = AtomicBool::new(false);

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;

/// Points each symbol called `name`, with or without a prefix such as `__vdso_`, at its function.
pub fn redirect(functions: &[(&str, usize)]) {
    // SAFETY: `getauxval` has no preconditions.
    let base = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
    // SAFETY: the kernel mapped a well-formed image there, linked at address zero.
    REFUSED.store(base != 0 && unsafe { patch(base, functions) }.is_none(), Relaxed);
}

/// Whether the kernel did not let the image be changed.
pub fn was_refused() -> bool {
    REFUSED.load(Relaxed)
}

unsafe fn patch(base: usize, functions: &[(&str, usize)]) -> Option<()> {
    // SAFETY: the caller's promise covers the header and the tables that it points to.
    let (segments, symbols, names) = unsafe {
        let header = &*(base as *const Elf64_Ehdr);
        let segments = (base + header.e_phoff as usize) as *const Elf64_Phdr;
        let segments = std::slice::from_raw_parts(segments, header.e_phnum.into());
        let dynamic = segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC)?;
        let entries = (base + dynamic.p_vaddr as usize) as *const [usize; 2];
        let entries = std::slice::from_raw_parts(entries, dynamic.p_memsz as usize / 16);
        let table = |tag| entries.iter().find(|entry| entry[0] == tag).map(|entry| base + entry[1]);
        let (symbols, names) = (table(DT_SYMTAB)?, table(DT_STRTAB)?);
        let count = match table(DT_HASH) {
            Some(hash) => *(hash as *const u32).add(1) as usize,
            None => names.checked_sub(symbols)? / size_of::<Elf64_Sym>(),
        };
        (segments, std::slice::from_raw_parts(symbols as *const Elf64_Sym, count), names)
    };
    let notes = segments.iter().find(|segment| segment.p_type == libc::PT_NOTE)?;
    let room =
        (notes.p_vaddr as usize).next_multiple_of(8)..(notes.p_vaddr + notes.p_memsz) as usize;
    if room.len() < JUMP_LENGTH * functions.len() {
        return None;
    }
    let memory = Memory::open()?;
    for ((name, function), offset) in functions.iter().zip(room.step_by(JUMP_LENGTH)) {
        // SAFETY: nothing reads the notes.
        unsafe { memory.write(base + offset, &arch::far_jump(*function)) }?;
        for symbol in symbols {
            // SAFETY: names in the string table end in NUL.
            let full = unsafe { CStr::from_ptr((names + symbol.st_name as usize) as *const _) };
            let prefix = full.to_bytes().strip_suffix(name.as_bytes());
            if matches!(prefix, Some(b"" | b"__vdso_" | b"__kernel_")) {
                // SAFETY: the jump there leads to a function that stands in for this one.
                unsafe {
                    memory.write(&raw const symbol.st_value as usize, &offset.to_ne_bytes())
                }?;
            }
        }
    }
    Some(())
}
