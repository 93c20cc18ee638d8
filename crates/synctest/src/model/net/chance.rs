//! What the seed decides: latencies in a range, jitter and loss.

use crate::heap::{Pack, Packed, Unpacker};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

pub struct Chance {
    random: Xoshiro256PlusPlus,
    /// Whether it has decided anything, so that another seed would give another run.
    pub has_drawn: bool,
}

impl Chance {
    pub(super) fn new(seed: u64) -> Self {
        Self { random: Xoshiro256PlusPlus::seed_from_u64(seed), has_drawn: false }
    }

    /// A number from zero to `most`.
    pub(super) fn up_to(&mut self, most: u64) -> u64 {
        self.has_drawn = true;
        ((u128::from(self.random.next_u64()) * (u128::from(most) + 1)) >> 64) as u64
    }

    /// True for this share of the calls.
    pub(super) fn happens(&mut self, share: f64) -> bool {
        // A float holds this many steps from 0 to 1 exactly.
        const STEPS: u64 = 1 << 53;
        share == 1.0 || (self.up_to(STEPS - 1) as f64) < share * STEPS as f64
    }
}

/// The generator hides its state, so its next number seeds the one that takes over.
impl Pack for Chance {
    fn pack(&self, to: &mut Packed) {
        self.random.clone().next_u64().pack(to);
    }

    fn unpack(from: &mut Unpacker<'_>) -> Self {
        Self::new(u64::unpack(from))
    }
}
