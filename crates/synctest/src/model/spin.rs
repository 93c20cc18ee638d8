//! Tells a spin that changes nothing from a computation, by the states that it passes through.

use crate::heap::{List, Map};

/// A loop with more states than this is not a short one.
const MOST_STATES: u32 = 400;
/// This many samples find some state twice in any loop of up to some ten thousand instructions.
const SAMPLES_FOR_A_REPEAT: u32 = 300;
const MOST_SAMPLES: u32 = 3_000;
/// A digest of memory takes as long as many samples.
const MOST_DIGESTS: u32 = 16;
/// The kernel writes to a thread's memory when it moves it to another CPU.
const MOST_CHANGES: u32 = 2;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Unsure,
    Working,
    /// The same states keep coming round. The digest tells this spin from another.
    Spinning(u64),
}

/// Judges a loop by seeing all its states: hashes of the thread's registers and stack.
#[derive(Default)]
pub struct ShortLoop {
    /// Sorted, each with the CPU's condition flags.
    states: List<(u64, u64)>,
    /// Looks since the last new state.
    streak: u32,
    digest: u64,
}

impl ShortLoop {
    pub fn restart(&mut self) {
        self.states.clear();
        (self.streak, self.digest) = (0, 0);
    }

    /// `stepping` means that every instruction is seen, so a few more rounds are proof. Samples taken
    /// at random need a far longer streak.
    ///
    /// A count that is kept in memory alone shows only in `flags`, whose parity bit changes within
    /// any three rounds.
    pub fn observe(&mut self, state: u64, flags: u64, stepping: bool) -> Verdict {
        match self.states.binary_search_by_key(&state, |&(state, _)| state) {
            Ok(place) if self.states[place as u32].1 != flags => return Verdict::Working,
            Ok(_) => self.streak += 1,
            Err(_) if self.states.len() == MOST_STATES => return Verdict::Working,
            Err(place) => {
                self.states.push((state, flags));
                (*self.states)[place..].rotate_right(1);
                (self.streak, self.digest) = (0, self.digest ^ state);
            }
        }
        let needed = if stepping { 3 * self.states.len() + 8 } else { 200 + 4 * self.states.len() };
        if self.streak >= needed { Verdict::Spinning(self.digest) } else { Verdict::Unsure }
    }
}

/// Judges a loop by samples. If the same registers come round with the same memory, so will
/// everything after them.
#[derive(Default)]
pub struct LongLoop {
    /// The states so far. One that has come twice has the digest of memory then.
    seen: Map<Option<u64>>,
    samples: u32,
    digests: u32,
    changes: u32,
    /// The state that the thread was resumed in, while memory may still be as it was then.
    resumed_in: Option<u64>,
}

impl LongLoop {
    /// `resumed` is the state and memory that a parked thread goes on from.
    pub fn restart(&mut self, resumed: Option<(u64, u64)>) {
        *self = Self { resumed_in: resumed.map(|(state, _)| state), ..Self::default() };
        if let Some((state, memory)) = resumed {
            self.seen.insert(state, Some(memory));
        }
    }

    /// Whether the spin that was found has changed nothing since the thread was resumed.
    pub fn is_as_resumed(&self) -> bool {
        self.resumed_in.is_some()
    }

    /// `state` is `None` for a sample at which the thread could not be parked.
    pub fn observe(&mut self, state: Option<u64>, memory: impl FnOnce() -> Option<u64>) -> Verdict {
        self.samples += 1;
        self.resumed_in.take_if(|_| self.samples > MOST_SAMPLES / 2);
        let has_repeats = self.digests != 0 || self.resumed_in.is_some();
        if self.samples > if has_repeats { MOST_SAMPLES } else { SAMPLES_FOR_A_REPEAT } {
            return Verdict::Working;
        }
        let Some(state) = state else { return Verdict::Unsure };
        match self.seen.get(state) {
            None => self.seen.insert(state, None),
            Some(None) if self.digests == MOST_DIGESTS || self.resumed_in.is_some() => {}
            Some(before) => {
                let Some(now) = memory() else { return Verdict::Working };
                if before == Some(now) {
                    return Verdict::Spinning(state);
                }
                self.seen.insert(state, Some(now));
                self.resumed_in = None;
                self.changes += u32::from(before.is_some());
                self.digests = (self.digests + 1).min(MOST_DIGESTS);
            }
        }
        if self.changes > MOST_CHANGES { Verdict::Working } else { Verdict::Unsure }
    }
}
