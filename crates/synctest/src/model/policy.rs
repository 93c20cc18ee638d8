//! Which runnable thread goes next. The seed alone picks the policy and all its choices.

use crate::heap::List;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

#[derive(Default)]
enum Policy {
    /// Seed 0. A thread runs until it blocks or yields.
    #[default]
    FirstCome,
    /// Odd seeds. Any runnable thread may go next, at any call.
    Uniform(Xoshiro256PlusPlus),
    /// Even seeds, after PCT (Burckhardt et al., 2010): the highest priority runs, and now and then
    /// the running thread drops below all others. That finds orders in which one thread starves.
    /// A run's length is not known in advance, so each seed draws its own `odds` of a drop.
    Priority { random: Xoshiro256PlusPlus, odds: u64, ranks: List<u64>, floor: u64 },
}

/// The runnable threads, and the policy that orders them.
#[derive(Default)]
pub struct RunQueue {
    /// A ring whose length is a power of two.
    ring: List<u32>,
    head: u32,
    pub len: u32,
    policy: Policy,
}

/// Priorities are drawn above this, and drops count down from it.
const FLOOR: u64 = 1 << 62;

impl RunQueue {
    pub fn restart(&mut self, seed: u64) {
        (self.head, self.len) = (0, 0);
        self.policy = if seed == 0 {
            Policy::FirstCome
        } else {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
            if seed % 2 == 1 {
                Policy::Uniform(random)
            } else {
                let odds = 4 << (random.next_u64() % 8);
                Policy::Priority { random, odds, ranks: List::new(), floor: FLOOR }
            }
        };
    }

    pub fn admit(&mut self, thread: u32) {
        if self.ring.len() <= thread {
            self.ring.rotate_left(self.head as usize);
            self.head = 0;
            (0..self.ring.len().max(1)).for_each(|_| self.ring.push(0));
        }
        if let Policy::Priority { random, ranks, .. } = &mut self.policy {
            if ranks.len() == thread {
                ranks.push(0);
            }
            ranks[thread] = random.next_u64() | FLOOR << 1;
        }
    }

    #[inline(always)]
    fn place(&self, offset: u32) -> u32 {
        (self.head + offset) & (self.ring.len() - 1)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn push(&mut self, thread: u32) {
        let place = self.place(self.len);
        self.ring[place] = thread;
        self.len += 1;
    }

    /// The queue must not be empty.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn pop(&mut self) -> u32 {
        if self.is_seeded() {
            let choice = self.choose();
            let (head, chosen) = (self.head, self.place(choice));
            self.ring.swap(head as usize, chosen as usize);
        }
        let thread = self.ring[self.head];
        self.head = self.place(1);
        self.len -= 1;
        thread
    }

    #[inline(always)]
    pub fn is_seeded(&self) -> bool {
        !matches!(self.policy, Policy::FirstCome)
    }

    fn choose(&mut self) -> u32 {
        if let Policy::Uniform(random) = &mut self.policy {
            return (random.next_u64() % u64::from(self.len)) as u32;
        }
        let Policy::Priority { ranks, .. } = &self.policy else { return 0 };
        (0..self.len).max_by_key(|&offset| ranks[self.ring[self.place(offset)]]).unwrap_or(0)
    }

    /// The running thread has made a call at which another might run.
    pub fn at_call(&mut self, thread: u32) {
        if let Policy::Priority { random, odds, .. } = &mut self.policy
            && random.next_u64() % *odds == 0
        {
            self.demote(thread);
        }
    }

    /// The thread waits for others without blocking, so it must not starve them.
    pub fn demote(&mut self, thread: u32) {
        if let Policy::Priority { ranks, floor, .. } = &mut self.policy {
            *floor -= 1;
            ranks[thread] = *floor;
        }
    }
}
