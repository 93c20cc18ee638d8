//! What the processes of a tree know together about the times of files. `io/files.rs` uses it.

use super::page::{Plain, Shared};
use crate::model::Stamp;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A mark is set at most once in a tick of the kernel's, so these last for a quarter of a real hour.
/// After that each new one replaces the last.
const MOST_MARKS: u32 = 1 << 20;
const RECORDS: u64 = 1 << 17;
/// A file has its record in one of this many neighbouring entries. If all are taken, the first is
/// replaced, and the times of the file that had it are looked up among the marks.
const NEIGHBOURS: u64 = 8;

/// What has been seen to happen to one file.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Record {
    pub flags: u32,
    /// The first mark after its last change.
    pub mark: u32,
    pub born: Stamp,
    pub changed: Stamp,
    /// How many nanoseconds later than `changed` a child takes that change to be.
    pub lead: u64,
    /// The tree's count of changes at that change.
    pub order: u64,
    /// The times of access and modification that the program has last set by hand.
    pub literal: [Stamp; 2],
}

impl Record {
    pub const IS_BORN: u32 = 1;
    pub const IS_CHANGED: u32 = 1 << 1;
}

// SAFETY: its fields are integers.
unsafe impl Plain for Record {}

#[repr(C)]
pub struct FileTimes {
    /// The real calendar when the bubble first used a file, or zero while files show real times.
    began: Shared<Stamp>,
    /// Counts the changes to files.
    pub order: AtomicU64,
    /// The last change by a child: its count, the time, and the number of the child.
    pub last_order: AtomicU64,
    pub last_at: AtomicU64,
    pub last_by: AtomicU32,
    /// No child's calendar is behind the one of this time.
    pub floor: AtomicU64,
    marked: AtomicU32,
    marks: [Shared<[Stamp; 2]>; MOST_MARKS as usize],
    records: [(AtomicU64, Shared<Record>); RECORDS as usize],
}

impl FileTimes {
    pub fn begin(&self, time: Option<Stamp>) {
        self.began.set(time.unwrap_or_default());
    }

    pub fn began(&self) -> Option<Stamp> {
        Some(self.began.read()).filter(|time| time.seconds != 0)
    }

    pub fn count_marks(&self) -> u32 {
        self.marked.load(SeqCst)
    }

    pub fn mark(&self, index: u32) -> [Stamp; 2] {
        self.marks[index as usize].read()
    }

    pub fn add_mark(&self, mark: [Stamp; 2]) {
        let index = self.count_marks().min(MOST_MARKS - 1);
        self.marks[index as usize].set(mark);
        self.marked.store(index + 1, SeqCst);
    }

    /// The entry that has this key, or else the one that is to take it.
    fn entry(&self, key: u64) -> &(AtomicU64, Shared<Record>) {
        let entry = |step: u64| &self.records[(key.wrapping_add(step) % RECORDS) as usize];
        let fits = |entry: &&(AtomicU64, _)| [0, key].contains(&entry.0.load(SeqCst));
        (0..NEIGHBOURS).map(entry).find(fits).unwrap_or(entry(0))
    }

    pub fn record(&self, key: u64) -> Option<Record> {
        let (own, record) = self.entry(key);
        (own.load(SeqCst) == key).then(|| record.read())
    }

    /// Whether the bubble has made the file.
    pub fn is_born(&self, key: u64) -> bool {
        self.record(key).is_some_and(|record| record.flags & Record::IS_BORN != 0)
    }

    pub fn set_record(&self, key: u64, new: Record) {
        let (own, record) = self.entry(key);
        record.set(new);
        own.store(key, SeqCst);
    }
}
