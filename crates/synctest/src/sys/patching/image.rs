//! A loaded object together with its file, which has the symbols, and the code as no debugger has
//! changed it.

use crate::sys::kernel::{self, raw};
use crate::sys::objects::Loaded;
use libc::{Elf64_Ehdr, Elf64_Shdr, Elf64_Sym, PROT_EXEC, PROT_READ, PROT_WRITE};
use std::ops::Range;

const SHT_SYMTAB: u32 = 2;
/// The start of an `.eh_frame_hdr` whose count and table are of four-byte numbers, as every linker
/// writes it. See "Exception Frames" in the Linux Standard Base.
const FRAME_TABLE: [u8; 4] = [1, 0x1B, 0x03, 0x3B];

/// A private mapping of a part of a file.
struct Mapping(Range<usize>);

impl Mapping {
    fn new(fd: i32, offset: usize, length: usize, access: i32) -> Option<Self> {
        // SAFETY: a new mapping disturbs nothing.
        let start = unsafe { raw!(SYS_mmap, 0, length, access, libc::MAP_PRIVATE, fd, offset) };
        usize::try_from(start).ok().map(|start| Self(start..start + length))
    }

    /// The `count` items at `offset`, if the mapping has them.
    ///
    /// # Safety
    /// Any bytes are a valid `T`.
    unsafe fn items<T>(&self, offset: u64, count: usize) -> Option<&[T]> {
        let start = self.0.start.checked_add(offset as usize)?;
        let end = start.checked_add(count.checked_mul(size_of::<T>())?)?;
        // SAFETY: the caller's promise, and they are aligned and inside the mapping.
        (end <= self.0.end && start % align_of::<T>() == 0)
            .then(|| unsafe { std::slice::from_raw_parts(start as *const T, count) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever was borrowed from it has ended.
        unsafe { raw!(SYS_munmap, self.0.start, self.0.len()) };
    }
}

pub struct Image<'a> {
    object: &'a Loaded<'a>,
    file: Mapping,
    /// The whole pages of its code, and where they are in the file.
    pub code: Range<usize>,
    offset: usize,
    /// What will take the place of those pages.
    copy: Mapping,
}

impl<'a> Image<'a> {
    /// `None` if the file cannot be read, or is no longer the one that was loaded.
    pub fn open(object: &'a Loaded<'a>) -> Option<Self> {
        let (header, page) = (object.code_header()?, page_size());
        let (range, offset) = (object.range(header), header.p_offset as usize / page * page);
        let code = range.start / page * page..range.end.next_multiple_of(page);
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: the path ends in NUL.
        let fd = unsafe { raw!(SYS_openat, libc::AT_FDCWD, object.path().as_ptr(), flags) } as i32;
        let size =
            kernel::stat(fd, c"").filter(|_| fd >= 0).map_or(0, |file| file.st_size as usize);
        let file = Mapping::new(fd, 0, size, PROT_READ);
        let copy = Mapping::new(fd, offset, code.len(), PROT_READ | PROT_WRITE);
        // SAFETY: the descriptor is this function's own.
        unsafe { kernel::close(fd) };
        let image = Self { object, file: file?, code, offset, copy: copy? };
        let is_whole = (header.p_offset + header.p_memsz) as usize <= size;
        (is_whole && header.p_flags & libc::PF_R != 0 && image.has_same_headers()?).then_some(image)
    }

    fn header(&self) -> Option<&Elf64_Ehdr> {
        // SAFETY: the header is plain integers.
        unsafe { self.file.items(0, 1) }?.first()
    }

    fn has_same_headers(&self) -> Option<bool> {
        let loaded = self.object.headers;
        // SAFETY: program headers are plain integers with no padding.
        unsafe {
            let bytes =
                std::slice::from_raw_parts(loaded.as_ptr().cast::<u8>(), size_of_val(loaded));
            Some(self.file.items::<u8>(self.header()?.e_phoff, bytes.len())? == bytes)
        }
    }

    /// Its symbols and the table of their names, unless it has been stripped.
    pub fn symbols(&self) -> Option<(&[Elf64_Sym], &[u8])> {
        let header = self.header()?;
        // SAFETY: each of these is plain integers.
        unsafe {
            let sections: &[Elf64_Shdr] = self.file.items(header.e_shoff, header.e_shnum.into())?;
            let table = sections.iter().find(|section| section.sh_type == SHT_SYMTAB)?;
            let names = sections.get(table.sh_link as usize)?;
            Some((
                self.file
                    .items(table.sh_offset, table.sh_size as usize / size_of::<Elf64_Sym>())?,
                self.file.items(names.sh_offset, names.sh_size as usize)?,
            ))
        }
    }

    /// Calls `visit` with the address and the original code of each function, in order. Only the
    /// unwind tables tell code from the constants among it. `None` if there are none.
    pub fn for_each_function(&self, mut visit: impl FnMut(usize, &[u8])) -> Option<()> {
        let table = self.object.segment(libc::PT_GNU_EH_FRAME)?;
        // SAFETY: the loader has mapped the table and the records that it points to, all aligned.
        let word = |address: usize| unsafe { *(address as *const i32) } as isize;
        if table.len() < 12 || word(table.start) != i32::from_le_bytes(FRAME_TABLE) as isize {
            return None;
        }
        let (mut entry, end) =
            (table.start + 12, table.start + 12 + 8 * word(table.start + 8) as usize);
        let original = self.original(self.code.start);
        while entry < end {
            let start = (table.start as isize + word(entry)) as usize;
            let record = (table.start as isize + word(entry + 4)) as usize;
            let (length, offset) =
                (word(record + 12) as u32 as usize, start.wrapping_sub(self.code.start));
            // A record in another encoding does not give the same start.
            let is_understood = (record as isize + 8 + word(record + 8)) as usize == start;
            if is_understood && offset < original.len() && length <= original.len() - offset {
                visit(start, &original[offset..offset + length]);
            }
            entry += 8;
        }
        Some(())
    }

    /// The file's code from `address` on.
    pub fn original(&self, address: usize) -> &[u8] {
        let start = self.file.0.start + self.offset + (address - self.code.start);
        let length = (self.code.end - address).min(self.file.0.end - start);
        // SAFETY: `open` has seen that the file has the code.
        unsafe { std::slice::from_raw_parts(start as *const u8, length) }
    }

    /// The copy from `address` on.
    pub fn copy(&mut self, address: usize) -> &mut [u8] {
        let offset = address - self.code.start;
        // SAFETY: the copy is as long as the code, writable, and borrowed with `self`.
        unsafe {
            &mut std::slice::from_raw_parts_mut(self.copy.0.start as *mut u8, self.code.len())
                [offset..]
        }
    }

    /// Gives the copy what has been changed in the running code, such as a debugger's breakpoints.
    pub fn update_copy(&mut self) {
        let page = page_size();
        for address in self.code.clone().step_by(page) {
            // SAFETY: the loader's lock keeps the code mapped, and `open` has seen that it is readable.
            let running = unsafe { std::slice::from_raw_parts(address as *const u8, page) };
            if !running
                .starts_with(self.original(address).get(..page).unwrap_or(self.original(address)))
            {
                self.copy(address)[..page].copy_from_slice(running);
            }
        }
    }

    /// Puts the copy in the place of the code. The kernel does that in one step, so no thread can see
    /// half of an instruction.
    ///
    /// # Safety
    /// The program means the same with the copy, at whichever instruction a thread may be.
    pub unsafe fn replace_code(self) -> Option<()> {
        let (copy, length) = (self.copy.0.start, self.code.len());
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: the caller's promise.
        let is_replaced = unsafe {
            raw!(SYS_mprotect, copy, length, PROT_READ | PROT_EXEC) == 0
                && raw!(SYS_mremap, copy, length, length, flags, self.code.start) >= 0
        };
        is_replaced.then(|| std::mem::forget(self.copy))
    }
}

pub fn page_size() -> usize {
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}
