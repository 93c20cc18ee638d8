//! The proof that no descendant is outside the tree.
//!
//! Each process can see only its own children, and they cannot all look at once. An orphan could move
//! from a process that has yet to look to one that has. But it only ever moves to an ancestor, which is
//! older. So the processes look one by one, from the youngest to the oldest, and none can be missed.

use super::{Place, Status, Table};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// The birth of the youngest process that has yet to look. Zero means that all have.
#[derive(Default)]
#[repr(transparent)]
pub struct Sweep(AtomicU64);

/// The process that is to look next, and how far the sweep had come when it was chosen.
#[derive(Clone, Copy)]
pub struct Looker {
    pub place: Place,
    from: u64,
}

impl Sweep {
    /// That process may be about to have a child that is outside, or to be one.
    pub fn begin_at(&self, table: &Table, place: Place) {
        self.0.fetch_max(table[place].birth(), SeqCst);
    }

    pub fn next(&self, table: &Table) -> Option<Looker> {
        let from = Some(self.0.load(SeqCst)).filter(|&from| from != 0)?;
        let started = table.places().filter(|&place| table[place].status() != Status::Reserved);
        let due = started.filter(|&place| table[place].birth() <= from);
        due.max_by_key(|&place| table[place].birth()).map(|place| Looker { place, from })
    }

    /// The process has looked since it was chosen, and has no child that is outside.
    pub fn pass(&self, table: &Table, looker: Looker) {
        let older = table[looker.place].birth().min(looker.from).saturating_sub(1);
        _ = self.0.compare_exchange(looker.from, older, SeqCst, SeqCst);
    }
}
