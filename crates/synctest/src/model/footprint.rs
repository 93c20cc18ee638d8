//! The words of memory that a loop reads or writes, and what they held at the start of its lap.

use crate::heap::{List, scatter};
use std::ops::Range;

/// The bytes in a word. Every address here is a multiple of it.
pub const WORD: usize = 8;

const SLOTS: u32 = 2 * Footprint::MOST_WORDS;

#[derive(Clone, Copy, Default)]
struct Word {
    address: usize,
    value: u64,
    /// Whether the loop has changed it, even if only for a while.
    was_changed: bool,
}

/// It takes all its memory when it is made, so that it can grow while the heap is locked.
pub struct Footprint {
    words: List<Word>,
    /// A hash table of places in `words`, counted from one. Zero is a free slot.
    slots: List<u16>,
}

impl Footprint {
    /// A loop that uses more words than this is taken for a computation.
    pub const MOST_WORDS: u32 = 2048;

    pub fn new() -> Self {
        let mut slots = List::with_capacity(SLOTS);
        while slots.len() < SLOTS {
            slots.push(0);
        }
        Self { words: List::with_capacity(Self::MOST_WORDS), slots }
    }

    /// The slot that has this address, or else the free one where it would go.
    fn slot(&self, address: usize) -> u32 {
        let mut slot = scatter(address as u64) % SLOTS;
        while self.slots[slot] != 0 && self.words[self.slots[slot] as u32 - 1].address != address {
            slot = (slot + 1) % SLOTS;
        }
        slot
    }

    pub fn contains(&self, address: usize) -> bool {
        self.slots[self.slot(address)] != 0
    }

    /// Adds a word that the loop is about to use, unless it has it. Returns false if it is full.
    pub fn add(&mut self, address: usize, value: u64) -> bool {
        let slot = self.slot(address);
        if self.slots[slot] == 0 {
            if self.words.len() == Self::MOST_WORDS {
                return false;
            }
            self.words.push(Word { address, value, was_changed: false });
            self.slots[slot] = self.words.len() as u16;
        }
        true
    }

    /// Notes that the loop has changed a word that was added.
    pub fn note_change(&mut self, address: usize) {
        let place = self.slots[self.slot(address)];
        self.words[place as u32 - 1].was_changed = true;
    }

    /// The words that the loop has changed.
    pub fn changes(&self) -> impl Iterator<Item = usize> {
        self.words.iter().filter(|word| word.was_changed).map(|word| word.address)
    }

    /// Starts a new lap, and returns whether every word outside `dead` holds what it did at the
    /// start of the last. `read` gives `None` for a word that can no longer be read.
    pub fn start_lap(&mut self, dead: &Range<usize>, read: impl Fn(usize) -> Option<u64>) -> bool {
        let mut is_same = true;
        for word in self.words.iter_mut() {
            let value = read(word.address);
            is_same &= value == Some(word.value) || dead.contains(&word.address);
            word.value = value.unwrap_or(0);
        }
        is_same
    }
}
