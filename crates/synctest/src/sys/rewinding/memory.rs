//! Saves the process's private memory, and puts back the pages that may have changed.
//!
//! The process is a fork whose parent lives on, so a page that it has never written is shared or absent,
//! and the first write to it is a fault. `/proc/self/pagemap` tells which pages are the process's own
//! (proc_pid_pagemap(5)). It is read again only when the count of faults has changed.

use super::calls::unwatched;
use super::few::Few;
use crate::sys::kernel;
use std::ffi::CStr;
use std::ops::Range;

const PAGE: usize = 4096;
/// A process with more writable memory than this many pages, or with more of them in use, is not rewound.
const MOST_PAGES: usize = 1 << 19;
const MOST_SAVED: usize = 1 << 13;

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_FILE: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;

/// What is known of one writable page.
#[derive(Clone, Copy)]
struct Page {
    /// Its place among the saved. The first of those is a page of zeros, for all that were absent.
    saved: u16,
    /// Whether it can be written with no fault, so that it is put back each time.
    is_own: bool,
}

/// Bytes to put back.
struct Piece {
    to: usize,
    from: usize,
    length: usize,
}

#[repr(C, align(4096))]
pub struct Memory {
    saved: [[u8; PAGE]; MOST_SAVED],
    saved_count: usize,
    /// In order of address.
    lasting: Few<Range<usize>, 8>,
    writable: Few<Range<usize>, 1024>,
    /// Anonymous mappings with no access, into which malloc's arenas grow.
    reserved: Few<Range<usize>, 1024>,
    /// Each page of `writable`, in order.
    pages: [Page; MOST_PAGES],
    pieces: Few<Piece, { MOST_PAGES + 16 }>,
    faults: i64,
    /// For the text of `/proc/self/maps`, and then for entries of the page map.
    buffer: [u64; 32 << 10],
}

impl Memory {
    pub fn set_lasting(&mut self, lasting: &[Range<usize>]) -> Option<()> {
        lasting.iter().try_for_each(|range| self.lasting.push(range.clone()))?;
        self.lasting.items[..lasting.len()].sort_unstable_by_key(|range| range.start);
        Some(())
    }

    pub fn is_lasting(&self, address: usize) -> bool {
        self.lasting.all().iter().any(|range| range.contains(&address))
    }

    pub fn is_reserved(&self, part: &Range<usize>) -> bool {
        self.reserved.all().iter().any(|range| range.start <= part.start && part.end <= range.end)
    }

    /// Copies every page that is in use, or that has a file's contents.
    pub fn save(&mut self) -> Option<()> {
        // SAFETY: takes no pointers. Otherwise the kernel may make pages writable with no fault.
        unsafe { unwatched!(SYS_prctl, libc::PR_SET_THP_DISABLE, 1) };
        self.read_mappings()?;
        self.for_each_used_page(|memory, index, address, _| memory.save_page(index, address))?;
        self.faults = -1;
        self.note_changes()?;
        // This function has written to the marking thread's stack, so a true page map shows some.
        (self.pieces.len != 0).then_some(())
    }

    fn read_mappings(&mut self) -> Option<()> {
        let (file, size, mut length) =
            (File::open(c"/proc/self/maps")?, size_of_val(&self.buffer), 0);
        let start = self.buffer.as_mut_ptr().cast::<u8>();
        // SAFETY: the reads stay inside the buffer.
        let text = unsafe {
            while let more @ 1.. = unwatched!(SYS_read, file.0, start.add(length), size - length) {
                length += more as usize;
            }
            std::slice::from_raw_parts(start, length)
        };
        for line in text.strip_suffix(b"\n").filter(|_| length < size)?.split(|&byte| byte == b'\n')
        {
            let mut words = line.split(|&byte| byte == b' ');
            let (start, end) = str::from_utf8(words.next()?).ok()?.split_once('-')?;
            let range =
                usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
            let is_all_lasting = |lasting: &Range<usize>| *lasting == range;
            match (words.next()?, words.nth(2)? == b"0") {
                ([b'r', b'w', _, b'p'], is_anonymous)
                    if !self.lasting.all().iter().any(is_all_lasting) =>
                {
                    for page in range.clone().step_by(PAGE).filter(|_| !is_anonymous) {
                        // SAFETY: takes no pointers that it writes to. It reads the page, so that it is in use.
                        unsafe { unwatched!(SYS_rt_sigprocmask, -1_i32, page, 0, 8) };
                    }
                    self.writable.push(range)?;
                }
                (b"---p", true) => self.reserved.push(range)?,
                _ => {}
            }
        }
        (self.writable.all().iter().map(|range| range.len() / PAGE).sum::<usize>() <= MOST_PAGES)
            .then_some(())
    }

    /// Calls `visit` with the index, address and entry of each writable page that is in memory or swap.
    fn for_each_used_page(
        &mut self,
        mut visit: impl FnMut(&mut Self, usize, usize, u64) -> Option<()>,
    ) -> Option<()> {
        let (file, mut index) = (File::open(c"/proc/self/pagemap")?, 0);
        for place in 0..self.writable.len {
            let Range { start: mut address, end } = self.writable.items[place];
            while address < end {
                let count = ((end - address) / PAGE).min(self.buffer.len());
                let (entries, offset) = (self.buffer.as_mut_ptr(), address / PAGE * 8);
                // SAFETY: the buffer has room for that many entries.
                if unsafe { unwatched!(SYS_pread64, file.0, entries, count * 8, offset) }
                    != count as isize * 8
                {
                    return None;
                }
                let mut at = 0;
                while at < count {
                    if self.buffer[at] & (PRESENT | SWAPPED) != 0 {
                        visit(self, index + at, address + at * PAGE, self.buffer[at])?;
                    }
                    at += 1;
                }
                (index, address) = (index + count, address + count * PAGE);
            }
        }
        Some(())
    }

    fn save_page(&mut self, index: usize, address: usize) -> Option<()> {
        self.saved_count += 1;
        let copy = self.saved.get_mut(self.saved_count)?;
        // SAFETY: the page is mapped. Only bytes that last can change meanwhile, and those are not used.
        unsafe { copy.as_mut_ptr().copy_from_nonoverlapping(address as *const u8, PAGE) };
        self.pages[index].saved = self.saved_count as u16;
        Some(())
    }

    /// Finds the pages that have been written for the first time.
    fn note_changes(&mut self) -> Option<()> {
        let faults = faults();
        if self.faults == faults {
            return Some(());
        }
        self.faults = faults;
        self.for_each_used_page(|memory, index, address, entry| {
            let is_own = entry & SWAPPED != 0 || entry & (OF_FILE | EXCLUSIVE) == EXCLUSIVE;
            if is_own && !memory.pages[index].is_own {
                memory.take_on(index, address)
            } else {
                Some(())
            }
        })
    }

    /// From now on the page is put back each time.
    fn take_on(&mut self, index: usize, address: usize) -> Option<()> {
        self.pages[index].is_own = true;
        let copy = self.saved[usize::from(self.pages[index].saved)].as_ptr() as usize;
        let (mut to, end) = (address, address + PAGE);
        for gap in self.lasting.all().iter().chain([&(end..end)]) {
            if to < gap.start.min(end) {
                self.pieces.push(Piece {
                    to,
                    from: copy + (to - address),
                    length: gap.start.min(end) - to,
                })?;
            }
            to = to.max(gap.end);
        }
        Some(())
    }

    /// # Safety
    /// Nothing uses the memory meanwhile, and what uses it afterwards goes on from when it was saved.
    pub unsafe fn restore(&mut self) -> Option<()> {
        self.note_changes()?;
        let mut index = 0;
        while index < self.pieces.len {
            let Piece { to, from, length } = self.pieces.items[index];
            // SAFETY: the caller's promise. libc's function is called by name because a debug build
            // checks std's.
            unsafe { libc::memcpy(to as *mut _, from as *const _, length) };
            index += 1;
        }
        Some(())
    }
}

/// How many page faults the process has had.
fn faults() -> i64 {
    // SAFETY: the structure is plain integers, and is the one that the call fills.
    unsafe {
        let mut usage: libc::rusage = kernel::zeroed();
        unwatched!(SYS_getrusage, libc::RUSAGE_SELF, &raw mut usage);
        usage.ru_minflt + usage.ru_majflt
    }
}

struct File(isize);

impl File {
    fn open(path: &CStr) -> Option<Self> {
        // SAFETY: the path ends in NUL.
        let fd = unsafe { unwatched!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), libc::O_RDONLY) };
        (fd >= 0).then(|| Self(fd))
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { unwatched!(SYS_close, self.0) };
    }
}
