//! A digest of all that the program could have written, to prove that a loop changes nothing.

use super::kernel::{self, raw};
use crate::heap::List;
use std::ops::Range;

/// Past these a digest takes too long to be of use.
const MOST_RESIDENT: usize = 96 << 20;
const MOST_MAPPED: usize = 64 << 30;
const MOST_MAPS_TEXT: usize = 128 << 10;

/// Room for the list of mappings, which a signal handler's stack does not have.
#[derive(Default)]
pub struct Scratch(List<[u8; 4096]>);

/// Covers the resident pages of every writable mapping, but for the `excluded` ranges, which are
/// sorted and aligned to words. `None` if there are too many.
///
/// # Safety
/// No other thread unmaps memory meanwhile.
pub unsafe fn digest(scratch: &mut Scratch, excluded: &[Range<usize>]) -> Option<u64> {
    while scratch.0.as_flattened().len() < MOST_MAPS_TEXT {
        scratch.0.push([0; _]);
    }
    let maps = kernel::read_proc(format_args!("self/maps"), scratch.0.as_flattened_mut());
    if !maps.ends_with('\n') || !maps.contains("[stack]") {
        return None;
    }
    // SAFETY: `getauxval` has no preconditions.
    let page = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    let (mut hash, mut mapped, mut resident) = (0, 0, 0);
    for line in maps.lines() {
        let (range, rest) = line.split_once(' ')?;
        // Reading a device's memory may act on the device.
        if !rest.starts_with("rw")
            || (rest.contains(" /dev/")
                && !rest.contains(" /dev/zero")
                && !rest.contains(" /dev/shm"))
        {
            continue;
        }
        let (start, end) = range.split_once('-')?;
        let (start, end) =
            (usize::from_str_radix(start, 16).ok()?, usize::from_str_radix(end, 16).ok()?);
        mapped += end - start;
        for run in resident_runs(Some(start..end).filter(|_| mapped <= MOST_MAPPED)?, page) {
            resident += run.len();
            if resident > MOST_RESIDENT {
                return None;
            }
            let mut from = run.start;
            for gap in excluded
                .iter()
                .filter(|gap| gap.start < run.end && run.start < gap.end)
                .chain([&(run.end..run.end)])
            {
                if from < gap.start {
                    // SAFETY: the pages are resident and readable, and the caller keeps them mapped.
                    hash = unsafe { super::arch::mix(hash ^ from as u64, from..gap.start) };
                }
                from = from.max(gap.end);
            }
        }
    }
    Some(hash)
}

fn resident_runs(mapping: Range<usize>, page: usize) -> impl Iterator<Item = Range<usize>> {
    const BATCH: usize = 2048;
    mapping.clone().step_by(BATCH * page).flat_map(move |start| {
        let (mut flags, count) = ([0_u8; BATCH], ((mapping.end - start) / page).min(BATCH));
        // SAFETY: there is a byte for each page.
        unsafe { raw!(SYS_mincore, start, count * page, flags.as_mut_ptr()) };
        let mut next = 0;
        std::iter::from_fn(move || {
            // SAFETY: the search stays inside the array. libc's is fast in a debug build too.
            let found = unsafe { libc::memchr(flags[next..].as_ptr().cast(), 1, count - next) };
            let first = (found as usize).checked_sub(flags.as_ptr() as usize)?;
            next = first + flags[first..count].iter().take_while(|&&flag| flag == 1).count();
            Some(start + first * page..start + next * page)
        })
    })
}
