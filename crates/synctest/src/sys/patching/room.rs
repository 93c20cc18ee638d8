//! Memory for stubs, at addresses that a patched instruction can reach.

use crate::heap::List;
use crate::sys::kernel::raw;
use std::ops::Range;

/// Stubs are mapped this much at a time, which is whole pages of any size.
const AREA: usize = 64 << 10;
/// The kernel keeps at least this much free for the main thread's stack.
const STACK_GAP: usize = 128 << 20;

/// It is divided into slots of one size. No stub starts with a word of zeros.
struct Area {
    start: usize,
    slot: usize,
    /// Every slot before this is taken.
    first_free: usize,
}

pub struct Room {
    areas: List<Area>,
    /// Where areas are best put: just below the object, since the heap grows upwards from a program.
    best: usize,
    limit: usize,
}

impl Room {
    pub fn below(object: usize) -> Self {
        // SAFETY: `getauxval` has no preconditions. These bytes lie at the top of the first stack.
        let stack = unsafe { libc::getauxval(libc::AT_RANDOM) } as usize;
        let (best, limit) = (object.saturating_sub(AREA), stack.saturating_sub(STACK_GAP));
        Self { areas: List::new(), best, limit }
    }

    /// `size` bytes that start inside `window`, for the caller to fill. `size` is a power of two.
    pub fn take(&mut self, window: Range<usize>, size: usize) -> Option<&mut [u8]> {
        let mut found = None;
        let mut index = self.areas.len();
        while index != 0 && matches!(found, None) {
            index -= 1;
            found = self.areas[index].take(&window, size);
        }
        let start = found.or_else(|| self.take_from_new_area(&window, size))?;
        // SAFETY: the slot is mapped, writable until `seal`, and nobody else's.
        Some(unsafe { std::slice::from_raw_parts_mut(start as *mut u8, size) })
    }

    fn take_from_new_area(&mut self, window: &Range<usize>, slot: usize) -> Option<usize> {
        let first = window.start.checked_next_multiple_of(slot)?.max(AREA) / AREA;
        let last = (window.end.min(self.limit).checked_sub(1)? / AREA).max(first - 1);
        let nearest = (self.best / AREA).max(first).min(last);
        let distances =
            std::iter::successors(Some(0), |&distance| Some(distance + 1 + distance / 4));
        let start = distances
            .take_while(|&distance| distance + first <= last)
            .flat_map(|distance| [nearest.wrapping_sub(distance), nearest + distance])
            .filter(|area| (first..=last).contains(area))
            .find_map(|area| map(area * AREA))?;
        let mut area = Area { start, slot, first_free: start };
        let taken = area.take(window, slot);
        self.areas.push(area);
        taken
    }

    /// Makes the stubs code.
    pub fn seal(self) -> Option<()> {
        let access = libc::PROT_READ | libc::PROT_EXEC;
        // SAFETY: the areas are this value's own, and are not written again.
        let seal = |area: &Area| unsafe { raw!(SYS_mprotect, area.start, AREA, access) } == 0;
        self.areas.iter().all(seal).then_some(())
    }
}

impl Area {
    #[inline(always)]
    fn take(&mut self, window: &Range<usize>, size: usize) -> Option<usize> {
        let end = self.start + AREA;
        if self.slot != size || window.start >= end || window.end <= self.first_free {
            return None;
        }
        let is_from_first = window.start <= self.first_free;
        let mut at =
            if is_from_first { self.first_free } else { window.start.next_multiple_of(size) };
        while at < end && at < window.end {
            if is_from_first {
                self.first_free = at + size;
            }
            // SAFETY: the slot is inside the area, and aligned.
            if unsafe { *(at as *const u32) } == 0 {
                return Some(at);
            }
            at += size;
        }
        None
    }
}

/// Maps an area at exactly this address, if that is free.
fn map(address: usize) -> Option<usize> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the kernel takes only free addresses.
    let start =
        usize::try_from(unsafe { raw!(SYS_mmap, address, AREA, access, kind, -1_i32) }).ok()?;
    if start != address {
        // SAFETY: a kernel before 4.17 has mapped it elsewhere, and nothing refers to it.
        unsafe { raw!(SYS_munmap, start, AREA) };
    }
    (start == address).then_some(start)
}
