//! Tells a spin that changes nothing from a computation, by the states that it passes through.

use crate::heap::{List, Map, key};

/// This many samples find some state twice in any loop of up to some ten thousand instructions.
const SAMPLES_FOR_A_REPEAT: u32 = 300;
/// This many find one chosen state of such a loop several times.
const MOST_SAMPLES: u32 = 40_000;
/// Once some other state has come round this often, the one that is waited for is not going to.
const MOST_VISITS: u32 = 300;
/// A digest of memory takes as long as many samples.
const MOST_DIGESTS: u32 = 16;
/// Memory may take a few rounds to settle after a signal handler has used the stack.
const MOST_CHANGES: u32 = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Unsure,
    Working,
    /// The same states keep coming round.
    Spinning(Spin),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spin {
    /// The instruction and the state that it was found at.
    pub place: usize,
    pub state: u64,
    /// Tells this spin from another, or from itself once something has changed.
    pub whole: u64,
}

/// Judges a loop by seeing all its states: hashes of the thread's registers and stack.
#[derive(Default)]
pub struct ShortLoop {
    /// Sorted, each with the CPU's condition flags.
    states: List<(u64, u64)>,
    /// Looks since the last new state.
    streak: u32,
    most_states: u32,
    /// The instructions that it has passed, and a digest of them.
    places: Map<()>,
    digest: u64,
    /// The state that the thread was last parked in. Parked there again, it leaves memory as it was.
    wanted: Option<u64>,
}

impl ShortLoop {
    pub fn restart(&mut self, most_states: u32, parked_in: Option<u64>) {
        *self = Self { most_states, wanted: parked_in, ..Self::default() };
    }

    /// `stepping` means that every instruction is seen, so a few more rounds are proof. Samples taken
    /// at random need a far longer streak.
    ///
    /// A count that is kept in memory alone shows only in `flags`, whose parity bit changes within
    /// any three rounds.
    pub fn observe(&mut self, place: usize, state: u64, flags: u64, stepping: bool) -> Verdict {
        match self.states.binary_search_by_key(&state, |&(state, _)| state) {
            Ok(index) if self.states[index as u32].1 != flags => return Verdict::Working,
            Ok(_) => self.streak += 1,
            Err(_) if self.states.len() == self.most_states => return Verdict::Working,
            Err(index) => {
                self.states.push((state, flags));
                (*self.states)[index..].rotate_right(1);
                self.streak = 0;
                if self.places.get(place as u64).is_none() {
                    self.places.insert(place as u64, ());
                    self.digest ^= key(place);
                }
            }
        }
        let needed = if stepping { 3 * self.states.len() + 8 } else { 200 + 4 * self.states.len() };
        let is_unwanted = stepping && self.wanted.is_some_and(|wanted| wanted != state);
        if self.streak >= needed + if is_unwanted { self.states.len() } else { 0 } {
            Verdict::Spinning(Spin { place, state, whole: state ^ self.digest })
        } else {
            Verdict::Unsure
        }
    }
}

/// Judges a loop by samples. If the same registers come round with the same memory, so will
/// everything after them.
#[derive(Default)]
pub struct LongLoop {
    /// The states so far. One that has come twice has the digest of memory then.
    seen: Map<Option<u64>>,
    visits: Map<u32>,
    samples: u32,
    has_repeated: bool,
    digests: u32,
    changes: u32,
    /// Whether the samples come from one place in the loop, so that one state of them will do.
    is_narrow: bool,
    /// The state that the thread was last parked in. It is waited for a while, because only there
    /// can the digest show that nothing has changed since.
    wanted: Option<u64>,
}

impl LongLoop {
    pub fn restart(&mut self, parked_in: Option<u64>) {
        *self = Self { wanted: parked_in, ..Self::default() };
        parked_in.into_iter().for_each(|state| self.seen.insert(state, None));
    }

    pub fn narrow(&mut self) {
        self.is_narrow = true;
    }

    /// `state` is `None` for a sample at which the thread could not be parked.
    pub fn observe(
        &mut self,
        place: usize,
        state: Option<u64>,
        memory: impl FnOnce() -> Option<u64>,
    ) -> Verdict {
        let (most_samples, most_digests) =
            if self.is_narrow { (SAMPLES_FOR_A_REPEAT, 1) } else { (MOST_SAMPLES, MOST_DIGESTS) };
        self.samples += 1;
        self.wanted.take_if(|_| self.samples > most_samples / 2);
        let has_hope = self.has_repeated || self.samples <= SAMPLES_FOR_A_REPEAT;
        if self.samples > most_samples || !has_hope || self.changes > MOST_CHANGES {
            return Verdict::Working;
        }
        let Some(state) = state else { return Verdict::Unsure };
        let (seen, visits) = (self.seen.get(state), self.visits.get(state).unwrap_or(0) + 1);
        self.visits.insert(state, visits);
        self.wanted.take_if(|_| visits > MOST_VISITS);
        self.has_repeated |= seen.is_some();
        match seen {
            None => self.seen.insert(state, None),
            Some(None)
                if self.digests == most_digests
                    || self.wanted.is_some_and(|wanted| wanted != state) => {}
            Some(before) => {
                let Some(now) = memory() else { return Verdict::Working };
                if before == Some(now) {
                    return Verdict::Spinning(Spin { place, state, whole: state ^ now });
                }
                self.seen.insert(state, Some(now));
                self.changes += u32::from(before.is_some());
                self.digests += u32::from(before.is_none());
            }
        }
        Verdict::Unsure
    }
}
