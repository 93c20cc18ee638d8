//! The state of an interrupted thread and of the program's memory, as numbers to compare.

use crate::engine::watchdog;
use crate::heap::{self, List};
use crate::model::Id;
use crate::sys::arch::{self, Interrupted, RED_ZONE};
use crate::sys::{kernel, memory, tls};
use std::ops::Range;

/// How much of a thread's stack counts among its registers.
const STACK_WINDOW: usize = 768;
/// How far below the stack pointer signal handlers may have written.
const HANDLERS_ROOM: usize = 64 << 10;

/// A thread that is blocked in a spin.
pub struct Parked {
    pub thread: Id,
    pub state: u64,
    /// Where its signal handler's frames lie.
    pub dead_stack: Range<usize>,
}

/// A hash of the thread's registers and the top of its stack.
pub fn fingerprint(interrupted: &Interrupted<'_>) -> u64 {
    let pointer = interrupted.stack_pointer() & !7;
    let page_end = (pointer | 0xFFF) + 1;
    let mut end = pointer + STACK_WINDOW;
    if end > page_end && !kernel::is_readable(page_end) {
        end = page_end;
    }
    let [general, floating] = interrupted.registers().map(|words| words.as_ptr_range());
    let parts = [
        general.start as usize..general.end as usize,
        floating.start as usize..floating.end as usize,
        pointer - RED_ZONE..end,
    ];
    // SAFETY: the red zone is mapped, since a signal frame has lain below it, and so is the rest.
    parts.into_iter().fold(0, |hash, words| unsafe { arch::mix(hash, words) })
}

/// A digest of the program's memory, without what synctest and the kernel keep changing. `root` is
/// the root's thread pointer.
pub fn memory_digest(
    scratch: &mut memory::Scratch,
    parked: &[Parked],
    root: usize,
    interrupted: &Interrupted<'_>,
) -> Option<u64> {
    let others = parked.iter().map(|parked| parked.dead_stack.clone());
    let mut excluded: List<_> = heap::ranges()
        .chain([dead_stack(interrupted), tls::kernel_area(root)])
        .chain(others)
        .chain(watchdog::own_memory())
        .collect();
    excluded.sort_unstable_by_key(|range| range.start);
    // SAFETY: the bubble has the process to itself, and its other threads are stopped.
    let digest = unsafe { memory::digest(scratch, &excluded) }?;
    Some(parked.iter().fold(digest, |digest, parked| digest ^ parked.state))
}

pub fn dead_stack(interrupted: &Interrupted<'_>) -> Range<usize> {
    let end = (interrupted.stack_pointer() & !7) - RED_ZONE;
    end - HANDLERS_ROOM..end
}
