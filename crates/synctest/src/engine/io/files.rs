//! Virtual timestamps for the files that a bubble changes. The files themselves keep real ones.
//!
//! The kernel's timestamps are too coarse to tell one jump from the next, so each file that the
//! bubble is seen to change is remembered. For the rest, such as what stdio or a child wrote, the
//! real time is looked up among marks that are set before jumps.

use crate::engine::Part;
use crate::heap::{List, Map};
use crate::model::{Model, Scale, Stamp};
use crate::sys::kernel;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Inode(u64, u64);

impl Inode {
    pub fn of(status: &libc::stat) -> Self {
        Self(status.st_dev, status.st_ino)
    }

    pub fn of_extended(status: &libc::statx) -> Self {
        Self(libc::makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino)
    }

    pub(super) fn key(self) -> u64 {
        self.0.rotate_left(40) ^ self.1
    }
}

#[derive(Clone, Copy)]
pub enum Timestamp {
    Access,
    Modification,
    Change,
    Birth,
}

impl Timestamp {
    pub const ALL: [Self; 4] = [Self::Access, Self::Modification, Self::Change, Self::Birth];
}

#[derive(Clone, Copy, Default)]
struct Record {
    born: Option<Stamp>,
    /// The virtual time of the last change that was seen, and the first mark after it.
    changed: Option<(Stamp, u32)>,
    /// Whether the program has set its times by hand since.
    is_literal: bool,
}

#[derive(Default)]
pub struct Files {
    /// The real calendar, coarsely, when the bubble first used a file.
    began: Option<Stamp>,
    /// Pairs of real and virtual calendar times, in order.
    marks: List<(Stamp, Stamp)>,
    records: Map<Record>,
    /// Whether files may have changed since the last mark.
    has_changes: bool,
    /// Whether stdio has a file open for writing, which it may change unseen at any time.
    has_streams: bool,
    /// Whether files show their real times.
    are_real: bool,
}

impl Files {
    pub fn release(&mut self) {
        if self.began.is_some() {
            *self = Self::default();
        }
    }

    /// Forgets every change, so that the files of the past show their real times.
    pub fn retune(&mut self, are_real: bool) {
        *self = Self { are_real, has_streams: self.has_streams, ..Self::default() };
    }

    /// Called before anything that may change a file.
    pub fn expect_change(&mut self) {
        if self.are_real {
            return;
        }
        self.began.get_or_insert_with(|| kernel::read_clock(libc::CLOCK_REALTIME_COARSE));
        self.has_changes = true;
    }

    /// stdio is about to open a file for writing.
    pub fn expect_stream(&mut self) {
        self.expect_change();
        self.has_streams = true;
    }

    /// Something outside the bubble is running, and may change the files that the bubble uses.
    #[inline(always)]
    pub fn note_outside(&mut self) {
        self.has_changes = true;
    }

    /// Called before the calendar jumps or is stepped.
    #[inline(always)]
    pub fn mark(&mut self, model: &Model) {
        if self.has_changes {
            self.add_mark(model);
        }
    }

    #[cold]
    fn add_mark(&mut self, model: &Model) {
        self.has_changes = self.has_streams;
        if self.began.is_none() {
            return;
        }
        let coarse = || kernel::read_clock(libc::CLOCK_REALTIME_COARSE);
        if self.marks.last().is_none_or(|&(real, _)| real < coarse()) {
            self.marks
                .push((kernel::read_clock(libc::CLOCK_REALTIME), model.time.read(Scale::Calendar)));
        }
    }

    fn update(&mut self, inode: Inode, change: impl FnOnce(&mut Record)) {
        let mut record = self.records.get(inode.key()).unwrap_or_default();
        change(&mut record);
        self.records.insert(inode.key(), record);
    }

    fn note_change(&mut self, model: &Model, inode: Inode, is_new: bool) {
        self.expect_change();
        let (now, mark) = (model.time.read(Scale::Calendar), self.marks.len());
        self.update(inode, |record| {
            let born = if is_new { Some(now) } else { record.born };
            *record = Record { born, changed: Some((now, mark)), is_literal: false };
        });
    }

    pub fn note_literal_times(&mut self, inode: Inode) {
        self.update(inode, |record| record.is_literal = true);
    }

    pub fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    fn translate(&self, model: &Model, inode: Inode, field: Timestamp, time: Stamp) -> Stamp {
        if self.began.is_none_or(|began| time < began) {
            return time;
        }
        let record = self.records.get(inode.key()).unwrap_or_default();
        if (record.is_literal && matches!(field, Timestamp::Access | Timestamp::Modification))
            || time > kernel::read_clock(libc::CLOCK_REALTIME)
        {
            return time;
        }
        let is_last_change = |&(_, mark): &(Stamp, u32)| {
            self.marks.get(mark as usize).is_none_or(|&(real, _)| time <= real)
        };
        let seen = if matches!(field, Timestamp::Birth) {
            record.born
        } else {
            record.changed.filter(is_last_change).map(|(at, _)| at)
        };
        seen.unwrap_or_else(|| {
            let mark = self.marks.get(self.marks.partition_point(|&(real, _)| real < time));
            mark.map_or_else(|| model.time.read(Scale::Calendar), |&(_, at)| at)
        })
    }
}

impl Part<'_, Files> {
    pub fn note_change(&mut self, inode: Inode, is_new: bool) {
        self.state.note_change(self.model, inode, is_new);
    }

    /// The virtual form of one of a file's times.
    pub fn translate(&self, inode: Inode, field: Timestamp, time: Stamp) -> Stamp {
        self.state.translate(self.model, inode, field, time)
    }
}
