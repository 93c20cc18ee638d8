//! The proof of a spin.
//!
//! A probe steps through a thread's instructions, and notes each word of memory that they use. If the
//! thread comes back to the same registers with the same memory, it has made a *lap* that it will
//! repeat for as long as nothing else changes those words. A system call ends the probe.

use crate::heap::List;
use crate::model::{Footprint, WORD};
use crate::sys::arch::{self, Interrupted, RED_ZONE};
use crate::sys::kernel::read_word;
use crate::sys::objects::Objects;
use std::ops::Range;

const LONGEST_INSTRUCTION: usize = 15;
/// The most words that an instruction and the two ranges of its [`Reach`](arch::Reach) cover.
const MOST_WORDS_IN_A_STEP: u32 = 23;

#[derive(PartialEq, Eq)]
pub enum Finding {
    Unsure,
    /// The probe is over, with no proof.
    Working,
    /// The thread is in a spin, and can be parked here.
    Spinning,
}

pub struct Probe {
    /// Tells the thread that is probed from any other.
    thread_pointer: usize,
    pub steps_left: u32,
    /// Whether yields and failed tries are part of the lap, and so are not counted as turns.
    pub skips_turns: bool,
    pub footprint: Footprint,
    /// The words that the last instruction may have changed, with their values before it.
    before: List<(usize, u64)>,
    changed: List<usize>,
    /// The stack pointer before that instruction, and whether it may move that far down.
    last_stack: (usize, bool),
    /// The lap starts once only this many steps are left.
    starts_at: u32,
    /// The steps that may yet be added for a second lap.
    spare_steps: u32,
    /// The registers at the start of the lap. Empty until it has started.
    start: List<u64>,
    start_pc: usize,
    /// The steps of the lap, and the lowest and highest stack pointer in it.
    pub lap: u32,
    stack: Range<usize>,
    /// Set once the spin is proved, while the thread goes on to its next change of shared memory.
    is_proved: bool,
    has_changed_shared: bool,
    /// Whether the thread was parked in a spin that only reads, as a wait for a spin lock is.
    pub was_waiting: bool,
    /// The thread's place among the spins, as long as it has not left the one that it was parked in.
    pub rank: Option<u64>,
}

impl Probe {
    pub fn new(steps: u32, skips_turns: bool) -> Self {
        Self {
            thread_pointer: arch::thread_pointer(),
            steps_left: steps,
            skips_turns,
            footprint: Footprint::new(),
            before: List::with_capacity(MOST_WORDS_IN_A_STEP),
            changed: List::with_capacity(Footprint::MOST_WORDS),
            last_stack: (0, true),
            // A probe that starts in a turn must first let the loop overwrite what that left behind.
            starts_at: if skips_turns { steps - steps / 4 } else { steps },
            spare_steps: steps,
            start: List::new(),
            start_pc: 0,
            lap: 0,
            stack: 0..0,
            is_proved: false,
            has_changed_shared: false,
            was_waiting: false,
            rank: None,
        }
    }

    pub fn is_for_this_thread(&self) -> bool {
        self.thread_pointer == arch::thread_pointer()
    }

    /// Looks at what the last instruction did.
    pub fn finish_step(&mut self) {
        while let Some((address, value)) = self.before.pop() {
            if read_word(address) != Some(value) {
                self.footprint.note_change(address);
                self.has_changed_shared |= self.is_proved && self.is_shared(address);
                if !self.changed.contains(&address) {
                    self.changed.push(address);
                }
            }
        }
    }

    /// Takes one of the words that have changed since the thread was last where it could be parked.
    pub fn take_change(&mut self) -> Option<usize> {
        self.changed.pop()
    }

    /// Judges the thread at a place where it could be parked.
    pub fn judge(&mut self, interrupted: &Interrupted<'_>) -> Finding {
        if self.start.is_empty() {
            if self.steps_left <= self.starts_at {
                self.start_lap(interrupted);
            }
        } else if self.is_proved {
            return if self.has_changed_shared { Finding::Spinning } else { Finding::Unsure };
        } else if interrupted.pc() == self.start_pc
            && interrupted.registers().eq(self.start.iter().copied())
        {
            if !self.is_memory_unchanged(interrupted.stack_pointer()) {
                // In the first lap, the probe's own signals may have overwritten frames on the stack.
                self.steps_left += std::mem::take(&mut self.spare_steps).min(self.lap);
                (self.rank, self.lap) = (None, 0);
            } else if self.changes_shared_memory() {
                // It may hold a lock for a part of each lap, so it must not always stop at one place.
                (self.is_proved, self.steps_left) = (true, self.steps_left.max(2 * self.lap));
            } else {
                return Finding::Spinning;
            }
        }
        Finding::Unsure
    }

    /// Starts the proof afresh, from where the thread is.
    pub fn start_lap(&mut self, interrupted: &Interrupted<'_>) {
        let pointer = interrupted.stack_pointer();
        (self.start, self.start_pc) = (interrupted.registers().collect(), interrupted.pc());
        (self.lap, self.stack) = (0, pointer..pointer);
        (self.is_proved, self.has_changed_shared) = (false, false);
        self.is_memory_unchanged(pointer);
    }

    /// Notes the words that the next instruction uses, but for those in `ignored`. It allocates
    /// nothing, because the thread may be inside the heap.
    pub fn begin_step(&mut self, interrupted: &Interrupted<'_>, ignored: &Range<usize>) -> Finding {
        let (pointer, (last_pointer, may_grow)) = (interrupted.stack_pointer(), self.last_stack);
        // A coroutine's stack must not be taken for the unused part of this one.
        let has_changed_stack = pointer + WORD < last_pointer && !may_grow;
        // Code that was made at run time may be changed by another thread, and may not be readable.
        let pc = interrupted.pc();
        let code = if Objects::get().is_code(pc) { 0..0 } else { pc..pc + LONGEST_INSTRUCTION };
        if self.steps_left == 0 || has_changed_stack || !self.note_use(code, ignored) {
            return Finding::Working;
        }
        let Some(reach) = interrupted.reach() else { return Finding::Working };
        (self.steps_left, self.last_stack) = (self.steps_left - 1, (pointer, reach.is_arithmetic));
        self.stack = self.stack.start.min(pointer)..self.stack.end.max(pointer);
        self.lap += u32::from(!self.is_proved);
        let is_noted = reach.memory.into_iter().all(|range| self.note_use(range, ignored));
        if is_noted { Finding::Unsure } else { Finding::Working }
    }

    /// Returns false if the footprint is full, or if the range cannot be watched, as under a
    /// protection key. A range may be too long, so its end need not be readable.
    fn note_use(&mut self, range: Range<usize>, ignored: &Range<usize>) -> bool {
        for address in (range.start / WORD * WORD..range.end).step_by(WORD) {
            let Some(value) = read_word(address) else { return address > range.start };
            if !ignored.contains(&address) {
                if !self.footprint.add(address, value) {
                    return false;
                }
                self.before.push((address, value));
            }
        }
        true
    }

    /// Whether the lap's words are as they were when this was last asked. The stack below the red
    /// zone does not count, since any signal may overwrite it.
    pub fn is_memory_unchanged(&mut self, stack_pointer: usize) -> bool {
        let dead = self.stack.start - RED_ZONE..stack_pointer - RED_ZONE;
        self.footprint.start_lap(&dead, read_word)
    }

    /// Whether the lap changes memory for a while, outside the frames that it makes itself.
    pub fn changes_shared_memory(&self) -> bool {
        self.footprint.changes().any(|address| self.is_shared(address))
    }

    fn is_shared(&self, address: usize) -> bool {
        !(self.stack.start - RED_ZONE..self.stack.end).contains(&address)
    }
}
