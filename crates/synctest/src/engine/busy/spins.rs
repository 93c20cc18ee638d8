//! The threads that are parked in spins, and when each other thread is next to be probed.

use super::Probe;
use crate::heap::List;
use crate::model::Id;
use std::ops::RangeInclusive;

/// The steps of a probe. Each one that fails is followed by one twice as long.
pub const STEPS: RangeInclusive<u32> = 64..=1 << 16;
/// The CPU time that a thread gets to itself for each step of its last probe. A step takes a few
/// microseconds, so probes cost a computation some hundredths of its time.
const CPU_FOR_A_STEP: u64 = 200_000;

struct Parked {
    thread: Id,
    stack_pointer: usize,
    probe: Probe,
}

/// A thread's last probe: its steps, and the CPU time that the thread had used since it blocked.
#[derive(Clone, Copy, Default)]
struct LastProbe {
    steps: u32,
    computed: u64,
}

#[derive(Default)]
pub struct Spins {
    /// In the order of their ranks, so the one that has waited longest is first.
    parked: List<Parked>,
    ranks: u64,
    /// By [`Id`].
    last_probes: List<LastProbe>,
}

impl Spins {
    fn last_probe(&mut self, thread: Id) -> &mut LastProbe {
        while self.last_probes.len() <= thread {
            self.last_probes.push(LastProbe::default());
        }
        &mut self.last_probes[thread]
    }

    /// The steps of the probe that a thread is due, now that it has `computed` for so long.
    pub fn steps_due(&mut self, thread: Id, computed: u64) -> Option<u32> {
        let last = self.last_probe(thread);
        // A thread that has blocked since then starts again with the shortest probe.
        let (steps, since) = match computed.checked_sub(last.computed) {
            Some(since) => (last.steps, since),
            None => (last.steps.min(*STEPS.start()), computed),
        };
        if since < u64::from(steps) * CPU_FOR_A_STEP {
            return None;
        }
        let steps = (2 * steps).clamp(*STEPS.start(), *STEPS.end());
        *last = LastProbe { steps, computed };
        Some(steps)
    }

    /// The thread's probe has been of use, so the next comes as soon as one of `steps` would allow.
    pub fn probe_sooner(&mut self, thread: Id, steps: u32) {
        self.last_probe(thread).steps = steps;
    }

    pub fn park(&mut self, thread: Id, stack_pointer: usize, mut probe: Probe) {
        self.ranks += 1;
        probe.rank.get_or_insert(self.ranks);
        probe.is_memory_unchanged(stack_pointer);
        self.parked.push(Parked { thread, stack_pointer, probe });
        self.parked.sort_unstable_by_key(|parked| parked.probe.rank);
    }

    pub fn unpark(&mut self, thread: Id) -> Probe {
        self.parked.remove(self.place_of(thread)).probe
    }

    fn place_of(&self, thread: Id) -> u32 {
        let place = self.parked.iter().position(|parked| parked.thread == thread);
        place.expect("the thread is parked") as u32
    }

    /// The parked threads whose spins use this word. The one that has waited longest is first.
    pub fn users(&self, address: usize) -> impl DoubleEndedIterator<Item = Id> {
        let users =
            self.parked.iter().filter(move |parked| parked.probe.footprint.contains(address));
        users.map(|parked| parked.thread)
    }

    /// Whether a lap of this thread changes a word that another thread's spin uses.
    pub fn disturbs(&self, thread: Id, probe: &Probe) -> bool {
        probe.footprint.changes().any(|address| self.users(address).any(|user| user != thread))
    }

    /// Whether a parked thread could do anything that matters if it ran.
    pub fn must_run(&mut self, thread: Id) -> bool {
        let place = self.place_of(thread);
        let Parked { probe, stack_pointer, .. } = &mut self.parked[place];
        probe.changes_shared_memory()
            || !probe.is_memory_unchanged(*stack_pointer)
            || self.disturbs(thread, &self.parked[place].probe)
    }
}
