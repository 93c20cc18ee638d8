//! The machine code of the program itself, and where its functions lie.

use std::ops::Range;

#[derive(Default)]
pub struct Program {
    pub(super) code: Range<usize>,
    /// The address of its `.eh_frame_hdr`.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    pub(super) unwind_table: Option<usize>,
}

impl Program {
    pub fn code(&self) -> &[u8] {
        // SAFETY: the program's code stays mapped and readable. Only the carrier writes to it, and
        // not while it reads.
        unsafe { std::slice::from_raw_parts(self.code.start.max(1) as *const u8, self.code.len()) }
    }

    /// The part of [`Self::code`] that is the function with the byte at `offset`.
    #[cfg(target_arch = "x86_64")]
    pub fn function_at(&self, offset: usize) -> Option<Range<usize>> {
        /// The version and encodings of a table of 32-bit offsets from its own start. The Linux
        /// Standard Base describes it, under "Exception Frames".
        const TABLE_FORMAT: u32 = u32::from_le_bytes([1, 0x1B, 0x03, 0x3B]);
        let (table, address) = (self.unwind_table?, self.code.start + offset);
        let from = |base: usize, distance: i32| base.wrapping_add_signed(distance as isize);
        // SAFETY: the linker wrote the table, whose format is checked. Each entry points to a record
        // that has a length, its parent, and then the function's start and length.
        let function = unsafe {
            let [format, _, count] = (table as *const [u32; 3]).read();
            let count = (format == TABLE_FORMAT).then_some(count as usize)?;
            let entries = std::slice::from_raw_parts((table + 12) as *const [i32; 2], count);
            let after = entries.partition_point(|&[start, _]| from(table, start) <= address);
            let [start, record] = entries[after.checked_sub(1)?].map(|field| from(table, field));
            let [_, _, distance, length] = (record as *const [i32; 4]).read_unaligned();
            (from(record + 8, distance) == start).then_some(start..from(start, length))?
        };
        let is_whole = self.code.start <= function.start && function.end <= self.code.end;
        (is_whole && function.contains(&address))
            .then(|| function.start - self.code.start..function.end - self.code.start)
    }
}

/// Where `pattern` first occurs in `code`. libc's search is fast in a debug build too.
#[cfg(target_arch = "x86_64")]
pub fn find(code: &[u8], pattern: &[u8]) -> Option<usize> {
    let start = code.as_ptr();
    // SAFETY: both buffers are as long as stated.
    let found =
        unsafe { libc::memmem(start.cast(), code.len(), pattern.as_ptr().cast(), pattern.len()) };
    (found as usize).checked_sub(start as usize)
}
