//! What the engine keeps about threads that do not block. `docs/design.md` has the state diagram.

mod counter;
mod probe;
pub mod spins;

pub use counter::{read_real as read_real_counter, warn_if_read as warn_if_counter_is_read};
pub use probe::{Finding, Probe};

use crate::model::Id;
use crate::sys::{kernel, traps};

#[derive(Default)]
pub struct Busy {
    /// All the turns so far, and the clock readings among them.
    pub turns: u64,
    pub reads: u64,
    pub meter: Meter,
    pub spins: spins::Spins,
    pub counter: counter::Counter,
    /// How many cores the bubble may use, and whether it can step. Each is found when first needed.
    cores: Option<u64>,
    can_step: Option<bool>,
}

impl Busy {
    pub fn cores(&mut self) -> u64 {
        *self.cores.get_or_insert_with(kernel::cores)
    }

    pub fn can_step(&mut self) -> bool {
        *self.can_step.get_or_insert_with(traps::can_step)
    }
}

/// Measures the carrier's CPU time.
#[derive(Default)]
pub struct Meter {
    /// The CPU time, the carrier's progress, the turns and the current thread at the last reading.
    pub cpu: u64,
    progress: u64,
    turns: u64,
    thread: Id,
    /// The CPU time that the current thread has been seen to use since it got the CPU.
    pub slice: u64,
    /// The CPU time that the current thread has used since it took a turn, blocked or was preempted.
    pub since_turn: u64,
    /// How many pokes in a row have found it in libc with its slice used up.
    pub pokes_in_libc: u32,
    /// The CPU time before which a preemption brings no rechecks.
    pub rechecks_after: u64,
    /// Whether a loop of turns has been probed since the last reading. Stepping is slow, and that time
    /// is not the program's: it would carry the clock past a deadline that the loop polls for.
    pub has_probed: bool,
}

impl Meter {
    /// Returns the CPU time since the last reading, and whether no thread has blocked meanwhile.
    pub fn read(&mut self, progress: u64, turns: u64, thread: Id) -> (u64, bool) {
        let cpu = kernel::cpu_time();
        let used = if self.cpu == 0 || self.has_probed { 0 } else { cpu - self.cpu };
        let is_stretch = progress == self.progress;
        self.since_turn =
            if is_stretch && turns == self.turns { self.since_turn + used } else { 0 };
        self.slice = if is_stretch && thread == self.thread { self.slice + used } else { 0 };
        (self.cpu, self.progress, self.turns, self.thread) = (cpu, progress, turns, thread);
        (used, is_stretch)
    }

    /// The current thread is about to lose the CPU, or has just got it back.
    pub fn restart(&mut self) {
        (self.since_turn, self.slice) = (0, 0);
    }
}
