//! How much of the carrier's CPU time each thread has used.
//!
//! To know that exactly takes a system call on each switch, so it begins only when the program first
//! asks. Until then a thread is given the stretches that the watchdog has found it in.

use super::Part;
use crate::heap::List;
use crate::model::Id;
use crate::sys::kernel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuClock {
    Process,
    Thread(Id),
}

#[derive(Clone, Copy, Default)]
struct Usage {
    total: u64,
    /// How the total was divided when the program last asked.
    user: u64,
    system: u64,
}

#[derive(Default)]
pub struct CpuClocks {
    /// By [`Id`]. It is empty while all of the carrier's time is the root's.
    threads: List<Usage>,
    /// The carrier's CPU time when it was last counted, once the count is exact.
    counted: Option<u64>,
}

impl CpuClocks {
    #[inline(always)]
    pub(super) fn restart(&mut self) {
        self.threads.clear();
        self.counted = None;
    }

    fn admit_root(&mut self) {
        self.threads.push(Usage { total: kernel::cpu_time(), ..Usage::default() });
    }

    /// Starts a new thread's clock at zero.
    pub(super) fn admit(&mut self, id: Id) {
        if self.threads.is_empty() {
            self.admit_root();
        }
        if self.threads.len() == id {
            self.threads.push(Usage::default());
        } else {
            self.threads[id] = Usage::default();
        }
    }

    /// The watchdog has found that this thread used `cpu` in a stretch.
    pub(super) fn note_stretch(&mut self, id: Id, cpu: u64) {
        if self.counted.is_none() && !self.threads.is_empty() {
            self.threads[id].total += cpu;
        }
    }

    /// Whether [`Self::count`] is to be called before each switch.
    #[inline(always)]
    pub(super) fn is_exact(&self) -> bool {
        matches!(self.counted, Some(_))
    }

    /// Makes the count exact from now on.
    pub fn make_exact(&mut self) {
        if self.threads.is_empty() {
            self.admit_root();
        }
        self.counted.get_or_insert_with(kernel::cpu_time);
    }

    /// Gives the thread that is running the time since the last count.
    #[cold]
    pub(super) fn count(&mut self, current: Id) {
        self.make_exact();
        let now = kernel::cpu_time();
        self.threads[current].total += now - self.counted.replace(now).unwrap_or(now);
    }

    pub(super) fn read(&mut self, clock: CpuClock, current: Id) -> u64 {
        match clock {
            CpuClock::Process => kernel::read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).span(),
            CpuClock::Thread(id) => {
                self.count(current);
                self.threads[id].total
            }
        }
    }
}

impl Part<'_, CpuClocks> {
    /// The clock's reading, in nanoseconds.
    pub fn now(&mut self, clock: CpuClock) -> u64 {
        self.state.read(clock, self.model.current)
    }

    /// The current thread's user and system time, given the carrier's. What it has used since it last
    /// asked is divided as the carrier's is, so neither goes backwards.
    pub fn own_usage(&mut self, [user, system]: [u64; 2]) -> [u64; 2] {
        self.state.count(self.model.current);
        let own = &mut self.state.threads[self.model.current];
        let growth = u128::from(own.total - own.user - own.system);
        own.system += (growth * u128::from(system) / u128::from(user + system).max(1)) as u64;
        own.user = own.total - own.system;
        [own.user, own.system]
    }
}
