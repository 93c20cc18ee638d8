//! Waits on shared memory, and wakes from one process of a tree to another.
//!
//! Each process may map a word at another address, but always at the same offset in a page. So a wake
//! goes to every waiter with that offset. One that it was not meant for finds that out and waits again,
//! as it must after any wake.

use super::Tree;
use super::page::Words;
use crate::event::Waker;
use crate::model::tree::{Place, news, standing};
use crate::model::{Id, Model};
use std::sync::atomic::Ordering::SeqCst;

fn name(address: usize) -> u64 {
    (address % 4096 / 4) as u64
}

impl Tree {
    fn words(&self, place: Place) -> &'static Words {
        &self.page.words[place as usize]
    }

    /// Called before a thread looks at a shared word for the last time.
    pub fn begin_shared_wait(&mut self, id: Id, address: usize) {
        self.shared_waits.push((id, address));
        if !self.is_over {
            self.words(self.place).awaited.add(name(address));
        }
    }

    pub fn end_shared_wait(&mut self, id: Id, address: usize) {
        self.shared_waits.retain(|&(other, _)| other != id);
        let word = name(address);
        if !self.is_over && !self.shared_waits.iter().any(|&(_, other)| name(other) == word) {
            self.words(self.place).awaited.0[word as usize / 64]
                .fetch_and(!(1 << (word % 64)), SeqCst);
        }
    }

    pub fn is_shared_wait(&self, id: Id) -> bool {
        self.shared_waits.iter().any(|&(other, _)| other == id)
    }

    pub fn has_shared_waits(&self) -> bool {
        !self.shared_waits.is_empty()
    }

    /// Passes a wake on to the other processes. Returns how many may be waiting for it.
    pub fn wake_shared(&mut self, address: usize) -> u32 {
        if self.is_over || (self.others().standing & standing::SHARES == 0 && !self.is_crowded()) {
            return 0;
        }
        let (table, word, mut count) = (&self.page.table, name(address), 0);
        for place in table.places().filter(|&place| place != self.place) {
            if self.words(place).awaited.has(word) {
                self.words(place).woken.add(word);
                self.rouse(place, news::WAKE);
                count += 1;
            }
        }
        count
    }

    /// Wakes the threads whose words another process has woken.
    pub fn take_wakes(&mut self, model: &mut Model) {
        let woken = self.words(self.place).woken.0.each_ref().map(|word| word.swap(0, SeqCst));
        for &(id, address) in self.shared_waits.iter() {
            if woken[name(address) as usize / 64] & 1 << (name(address) % 64) != 0 {
                model.interrupt(id, Waker::Process);
            }
        }
    }

    /// A process that is not in the tree may have signalled a condition variable, which leaves no trace.
    pub fn wake_conditions(&mut self, model: &mut Model) {
        for &(id, _) in self.shared_waits.iter() {
            if model.threads[id].wait == crate::event::Wait::Condition {
                model.interrupt(id, Waker::Process);
            }
        }
    }
}
