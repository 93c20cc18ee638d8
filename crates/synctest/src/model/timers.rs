//! Pending deadlines: a binary heap that can cancel, so that memory follows the live timers alone.

use super::time::{Deadline, NEVER};
use crate::heap::List;

const UNSET: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Entry {
    deadline: Deadline,
    /// Breaks ties: timers due together fire in the order they were set.
    order: u64,
    slot: u32,
}

impl Entry {
    #[inline(always)]
    fn precedes(&self, other: &Self) -> bool {
        self.deadline.at < other.deadline.at
            || (self.deadline.at == other.deadline.at && self.order < other.order)
    }
}

/// At most one deadline for each numbered slot.
#[derive(Default)]
pub struct Timers {
    /// A timer that precedes all the others is kept out of the heap, because it is the likeliest to
    /// be the next to go. A lone sleeper then costs the same however many timers lie ahead.
    front: Option<Entry>,
    heap: List<Entry>,
    /// For each slot, its place in `heap`.
    places: List<u32>,
    order: u64,
}

crate::heap::pack_fields!(Timers { front, heap, places, order });

impl Timers {
    pub fn clear(&mut self) {
        self.front = None;
        self.heap.clear();
        self.places.clear();
    }

    #[inline(always)]
    pub fn earliest(&self) -> u64 {
        match &self.front {
            Some(front) => front.deadline.at,
            None if self.heap.is_empty() => NEVER,
            None => self.heap[0].deadline.at,
        }
    }

    /// The slot of the earliest timer, if there are more than `count`.
    #[inline(always)]
    pub fn first_of_more_than(&self, count: u32) -> Option<u32> {
        match &self.front {
            _ if self.heap.len() <= count => None,
            Some(front) => Some(front.slot),
            None => Some(self.heap[0].slot),
        }
    }

    pub fn get(&self, slot: u32) -> Deadline {
        let mut all = self
            .front
            .iter()
            .chain(self.places.get(slot as usize).and_then(|&place| self.heap.get(place as usize)));
        all.find(|entry| entry.slot == slot).map_or(Deadline::NONE, |entry| entry.deadline)
    }

    /// The slot must be unset.
    #[inline(always)]
    pub fn set(&mut self, slot: u32, deadline: Deadline) {
        self.order += 1;
        let entry = Entry { deadline, order: self.order, slot };
        if deadline.at >= self.earliest() {
            return self.insert(entry);
        }
        if let Some(front) = self.front {
            self.insert(front);
        }
        self.front = Some(entry);
    }

    fn insert(&mut self, entry: Entry) {
        while self.places.len() <= entry.slot {
            self.places.push(UNSET);
        }
        self.heap.push(entry);
        self.rise(self.heap.len() - 1, entry);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn cancel(&mut self, slot: u32) {
        if matches!(&self.front, Some(front) if front.slot == slot) {
            self.front = None;
        } else if slot < self.places.len() && self.places[slot] != UNSET {
            self.remove(self.places[slot]);
        }
    }

    /// Unsets the earliest timer, which must exist, and returns its slot.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn pop(&mut self) -> u32 {
        let slot = match &self.front {
            Some(front) => front.slot,
            None => self.heap[0].slot,
        };
        self.cancel(slot);
        slot
    }

    pub fn step_calendar(&mut self, step: i128, is_moved: impl Fn(u32) -> bool) {
        if let Some(front) = self.front.take() {
            self.insert(front);
        }
        for place in 0..self.heap.len() {
            let mut entry = self.heap[place];
            if is_moved(entry.slot) {
                entry.deadline = entry.deadline.stepped(step);
            }
            self.rise(place, entry);
        }
    }

    /// Sinks the hole to a leaf and lets the last entry rise from there, which takes half the
    /// comparisons of sinking that entry.
    fn remove(&mut self, mut hole: u32) {
        let slot = self.heap[hole].slot;
        self.places[slot] = UNSET;
        let Some(last) = self.heap.pop() else { return };
        let len = self.heap.len();
        if hole == len {
            return;
        }
        while 2 * hole + 1 < len {
            let mut child = 2 * hole + 1;
            child += (child + 1 < len && self.heap[child + 1].precedes(&self.heap[child])) as u32;
            self.put(hole, self.heap[child]);
            hole = child;
        }
        self.rise(hole, last);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn rise(&mut self, mut hole: u32, entry: Entry) {
        while hole > 0 {
            let parent = self.heap[(hole - 1) / 2];
            if !entry.precedes(&parent) {
                break;
            }
            self.put(hole, parent);
            hole = (hole - 1) / 2;
        }
        self.put(hole, entry);
    }

    #[inline(always)]
    fn put(&mut self, place: u32, entry: Entry) {
        self.heap[place] = entry;
        self.places[entry.slot] = place;
    }
}
