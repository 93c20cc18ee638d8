//! Tells a spin that changes nothing from a computation, by the states that it passes through.

use crate::heap::List;

/// A loop with more states than this is taken to be working.
const MOST_STATES: u32 = 600;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Unsure,
    Working,
    /// The same states keep coming round. The digest tells this spin from another.
    Spinning(u64),
}

/// The hashes of a thread's registers and stack, one for each look at it.
#[derive(Default)]
pub struct Probe {
    /// Sorted, each with the CPU's condition flags.
    states: List<(u64, u64)>,
    /// Looks since the last new state.
    streak: u32,
    digest: u64,
}

impl Probe {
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
