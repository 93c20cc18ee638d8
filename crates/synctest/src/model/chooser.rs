//! The choices that a seed makes: which of the runnable threads goes next.

use crate::heap::List;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

/// Something that a thread has done, which may change its chances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Started,
    /// It has made a call at which another thread may run.
    Called,
    /// It waits for other threads without blocking, so it must not starve them.
    SteppedAside,
}

/// Makes every choice of a schedule. Threads are named by their slots.
pub trait Chooser {
    /// Returns the place in `runnable` of the thread that goes next. There are at least two, and
    /// the `current` one is among them unless it has blocked.
    fn choose(&mut self, current: u32, runnable: &[u32]) -> usize;

    fn note(&mut self, _thread: u32, _act: Act) {}
}

/// Any runnable thread is as likely to go next as any other.
pub struct Uniform(Xoshiro256PlusPlus);

impl Chooser for Uniform {
    fn choose(&mut self, _: u32, runnable: &[u32]) -> usize {
        (self.0.next_u64() % runnable.len() as u64) as usize
    }
}

/// The thread with the highest priority runs, and now and then it drops below all the others, as in
/// PCT (Burckhardt et al., 2010). That finds the orders in which one thread falls far behind.
pub struct Priority {
    random: Xoshiro256PlusPlus,
    /// One call in this many is a drop. A run's length is not known, so each seed draws its own.
    odds: u64,
    priorities: List<u64>,
    /// The priority of the thread that dropped last. New threads draw theirs above it.
    lowest: u64,
}

impl Chooser for Priority {
    fn choose(&mut self, _: u32, runnable: &[u32]) -> usize {
        (0..runnable.len()).max_by_key(|&place| self.priorities[runnable[place]]).unwrap_or(0)
    }

    fn note(&mut self, thread: u32, act: Act) {
        if self.priorities.len() == thread {
            self.priorities.push(0);
        }
        match act {
            Act::Started => self.priorities[thread] = self.random.next_u64() | 1 << 63,
            Act::Called if self.random.next_u64() % self.odds != 0 => {}
            Act::Called | Act::SteppedAside => {
                self.lowest -= 1;
                self.priorities[thread] = self.lowest;
            }
        }
    }
}

/// Holds a chooser in place, since the model may not use `Box`.
pub enum Policy {
    Uniform(Uniform),
    Priority(Priority),
    #[cfg(test)]
    Other(Box<dyn Chooser>),
}

impl Policy {
    /// Seed 0 makes no choices: threads run in the order in which they became runnable.
    pub fn of(seed: u64) -> Option<Self> {
        if seed == 0 {
            return None;
        }
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Some(if seed % 2 == 1 {
            Self::Uniform(Uniform(random))
        } else {
            let odds = 4 << (random.next_u64() % 8);
            Self::Priority(Priority { random, odds, priorities: List::new(), lowest: 1 << 63 })
        })
    }

    pub fn chooser(&mut self) -> &mut dyn Chooser {
        match self {
            Self::Uniform(chooser) => chooser,
            Self::Priority(chooser) => chooser,
            #[cfg(test)]
            Self::Other(chooser) => &mut **chooser,
        }
    }
}
