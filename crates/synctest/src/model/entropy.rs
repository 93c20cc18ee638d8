//! The entropy that a seed gives to the program.

use crate::config::Config;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

#[derive(Default)]
pub struct Entropy {
    /// The seed and what it is mixed with. `None` leaves entropy real.
    source: Option<(u64, u64)>,
    /// Made at the first draw, since most bubbles have none.
    random: Option<Xoshiro256PlusPlus>,
}

impl Entropy {
    pub fn new(config: &Config) -> Self {
        Self { source: config.entropy.map(|salt| (config.seed, salt)), random: None }
    }

    pub fn is_seeded(&self) -> bool {
        self.source.is_some()
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        let (seed, salt) = self.source.unwrap_or_default();
        let start = || Xoshiro256PlusPlus::seed_from_u64(seed).next_u64() ^ salt;
        self.random
            .get_or_insert_with(|| Xoshiro256PlusPlus::seed_from_u64(start()))
            .fill_bytes(bytes);
    }
}
