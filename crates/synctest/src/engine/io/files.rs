//! Virtual timestamps for the files that a bubble changes. The files themselves keep real ones.
//!
//! The kernel's timestamps are too coarse to tell one jump from the next, so each file that the
//! bubble is seen to change is remembered. For the rest, such as what stdio or a child wrote, the
//! real time is looked up among marks that are set before jumps. The processes of a tree share both.
//!
//! A child may be a build tool, which compares the times of files with each other. So a child sees them
//! in their true order: see [`Files::squeeze`] and [`Files::order_change`].

use crate::engine::Part;
use crate::engine::tree::{FileTimes, Record};
use crate::event::ThreadNumber;
use crate::heap::{self, List, Map};
use crate::model::{Model, SECOND, Scale, Stamp};
use crate::sys::kernel;
use std::sync::atomic::Ordering::SeqCst;

/// The span before the calendar's start into which a child sees the files from its future squeezed, and
/// by how much. That makes room for two centuries.
const SQUEEZED_SPAN: i128 = 24 * 60 * 60 * SECOND as i128;
const SQUEEZE: i128 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Inode(u64, u64);

impl Inode {
    pub fn of(status: &libc::stat) -> Self {
        Self(status.st_dev, status.st_ino)
    }

    pub fn of_extended(status: &libc::statx) -> Self {
        Self(libc::makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino)
    }

    /// A set of semaphores is no file, but it too is the bubble's if the bubble has made it.
    pub fn of_semaphore_set(set: i32) -> Self {
        Self(u64::MAX, set as u64)
    }

    pub(super) fn key(self) -> u64 {
        self.0.rotate_left(40) ^ self.1
    }

    /// As [`Self::key`], with the device in the low bits too.
    pub(super) fn scattered(self) -> u64 {
        self.1.wrapping_add(heap::scatter(self.0).into())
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

#[derive(Default)]
pub struct Files {
    /// The real calendar, coarsely, when the bubble first used a file.
    began: Option<Stamp>,
    /// Pairs of real and virtual calendar times, in order.
    marks: List<[Stamp; 2]>,
    records: Map<Record>,
    /// Takes the place of those two in a tree.
    shared: Option<&'static FileTimes>,
    /// In a process other than the first, its number.
    child: Option<ThreadNumber>,
    /// The real time behind each virtual one that the program has been shown.
    shown: Map<Stamp>,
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
        let Self { shared, has_streams, .. } = *self;
        *self = Self { are_real, shared, has_streams, has_changes: has_streams, ..Self::default() };
        if let Some(shared) = shared {
            shared.begin((!are_real).then(|| kernel::read_clock(libc::CLOCK_REALTIME_COARSE)));
        }
    }

    fn began(&self) -> Option<Stamp> {
        match self.shared {
            Some(shared) => shared.began(),
            None => self.began,
        }
    }

    /// Called in the first process, before it starts its first child.
    pub fn move_to(&mut self, shared: &FileTimes) {
        self.expect_change();
        shared.begin(self.began);
        self.marks.iter().for_each(|&mark| shared.add_mark(mark));
        self.records.entries().for_each(|(key, record)| shared.set_record(key, record));
    }

    pub fn join_tree(&mut self, shared: &'static FileTimes, child: Option<ThreadNumber>) {
        (self.shared, self.child) = (Some(shared), child);
        self.expect_stream();
    }

    fn count_marks(&self) -> u32 {
        self.shared.map_or(self.marks.len(), FileTimes::count_marks)
    }

    fn mark_at(&self, index: u32) -> Option<[Stamp; 2]> {
        let mark = || self.shared.map_or_else(|| self.marks[index], |shared| shared.mark(index));
        (index < self.count_marks()).then(mark)
    }

    /// The first mark that was set at this real time or later.
    fn mark_after(&self, time: Stamp) -> Option<[Stamp; 2]> {
        let (mut low, mut high) = (0, self.count_marks());
        while low < high {
            let middle = low.midpoint(high);
            if self.mark_at(middle)?[0] < time { low = middle + 1 } else { high = middle }
        }
        self.mark_at(low)
    }

    fn record(&self, inode: Inode) -> Record {
        let key = inode.key();
        self.shared.map_or_else(|| self.records.get(key), |all| all.record(key)).unwrap_or_default()
    }

    fn set_record(&mut self, inode: Inode, record: Record) {
        match self.shared {
            Some(shared) => shared.set_record(inode.key(), record),
            None => self.records.insert(inode.key(), record),
        }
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
        if self.began().is_none() {
            return;
        }
        let last = self.mark_at(self.count_marks().wrapping_sub(1));
        if last.is_none_or(|[real, _]| real < kernel::read_clock(libc::CLOCK_REALTIME_COARSE)) {
            let mark = [kernel::read_clock(libc::CLOCK_REALTIME), model.time.read(Scale::Calendar)];
            self.shared.map_or_else(|| self.marks.push(mark), |shared| shared.add_mark(mark));
        }
    }

    /// Work takes no time, so a source may be changed at the very instant at which a build has used it.
    /// Children then take that change, and any later one, to be a nanosecond later. Returns the change's
    /// place in the tree's count, and how much later it is.
    fn order_change(&self, now: u64, old: &Record, is_new: bool) -> (u64, u64) {
        let Some(shared) = self.shared else { return (0, 0) };
        let order = shared.order.fetch_add(1, SeqCst) + 1;
        let may_have_been_used = !is_new
            && shared.last_at.load(SeqCst) == now
            && shared.last_order.load(SeqCst) > old.order
            && Some(shared.last_by.load(SeqCst)) != self.child;
        let floor = shared.floor.load(SeqCst).max(now) + u64::from(may_have_been_used);
        shared.floor.store(floor, SeqCst);
        if let Some(child) = self.child {
            shared.last_order.store(order, SeqCst);
            shared.last_at.store(now, SeqCst);
            shared.last_by.store(child, SeqCst);
        }
        (order, floor - now)
    }

    /// The calendar as the program reads it. No file is newer than that.
    #[inline(always)]
    pub fn read_calendar(&self, model: &Model) -> Stamp {
        let time = model.time.read(Scale::Calendar);
        match (self.child, self.shared) {
            (Some(_), Some(shared)) => {
                later(time, shared.floor.load(SeqCst).saturating_sub(model.now()))
            }
            _ => time,
        }
    }

    fn note_change(&mut self, model: &Model, inode: Inode, is_new: bool) {
        self.expect_change();
        let (changed, old) = (model.time.read(Scale::Calendar), self.record(inode));
        let (order, lead) = self.order_change(model.now(), &old, is_new);
        let (is_born, born) = if is_new {
            (Record::IS_BORN, changed)
        } else {
            (old.flags & Record::IS_BORN, old.born)
        };
        let (flags, mark) = (is_born | Record::IS_CHANGED, self.count_marks());
        self.set_record(inode, Record { flags, mark, born, changed, lead, order, ..old });
    }

    pub fn note_literal_times(&mut self, inode: Inode, accessed: Option<Stamp>, modified: Stamp) {
        let old = self.record(inode);
        let literal = [accessed.unwrap_or(old.literal[Timestamp::Access as usize]), modified];
        self.set_record(inode, Record { literal, ..old });
    }

    /// The file has been given the real time that stands for `time`.
    pub fn note_given_time(&mut self, inode: Inode, time: Stamp) {
        let old = self.record(inode);
        let (flags, mark) = (old.flags & Record::IS_BORN | Record::IS_CHANGED, self.count_marks());
        self.set_record(
            inode,
            Record { flags, mark, changed: time, lead: 0, literal: Default::default(), ..old },
        );
    }

    /// Whether the bubble has several processes, and has made this file.
    pub fn is_born_in_tree(&self, inode: Inode) -> bool {
        self.shared.is_some_and(|shared| shared.is_born(inode.key()))
    }

    pub fn has_begun(&self) -> bool {
        self.began().is_some()
    }

    /// If the calendar starts in the past, a file from before the bubble would look newer than anything
    /// made in it. A child sees such files in the day before the start, in their order.
    fn squeeze(&self, model: &Model, time: Stamp) -> Stamp {
        let from = model.calendar_origin().wide() - SQUEEZED_SPAN;
        let starts_early =
            self.began().is_some_and(|began| from + 2 * SQUEEZED_SPAN < began.wide());
        match self.child {
            Some(_) if starts_early && time.wide() > from => {
                Stamp::from_wide(from + (time.wide() - from) / SQUEEZE)
            }
            _ => time,
        }
    }

    fn translate(&self, model: &Model, inode: Inode, field: Timestamp, time: Stamp) -> Stamp {
        let record = self.record(inode);
        let has = |flag| record.flags & flag != 0;
        if time > kernel::read_clock(libc::CLOCK_REALTIME) {
            return time;
        }
        let is_last_change = || self.mark_at(record.mark).is_none_or(|[real, _]| time <= real);
        match field {
            Timestamp::Birth if has(Record::IS_BORN) => record.born,
            Timestamp::Birth => self.by_marks(model, time),
            _ if has(Record::IS_CHANGED) && is_last_change() => {
                later(record.changed, if self.child.is_some() { record.lead } else { 0 })
            }
            _ => self.by_marks(model, time),
        }
    }

    fn by_marks(&self, model: &Model, time: Stamp) -> Stamp {
        self.mark_after(time).map_or_else(|| self.read_calendar(model), |[_, at]| at)
    }
}

fn later(time: Stamp, span: u64) -> Stamp {
    if span == 0 { time } else { Stamp::from_wide(time.wide() + i128::from(span)) }
}

impl Part<'_, Files> {
    pub fn note_change(&mut self, inode: Inode, is_new: bool) {
        self.state.note_change(self.model, inode, is_new);
    }

    /// The virtual form of one of a file's times. With `must_match`, the program compares an old time
    /// with a copy that it has kept from before the bubble.
    pub fn translate(
        &mut self,
        inode: Inode,
        field: Timestamp,
        time: Stamp,
        must_match: bool,
    ) -> Stamp {
        let can_be_set = matches!(field, Timestamp::Access | Timestamp::Modification);
        let shown = match self.began() {
            Some(_) if can_be_set && self.record(inode).literal[field as usize] == time => time,
            Some(began) if time >= began => self.state.translate(self.model, inode, field, time),
            _ if must_match => time,
            _ => self.squeeze(self.model, time),
        };
        if shown != time && can_be_set {
            self.state.shown.insert(shown.wide() as u64, time);
        }
        shown
    }

    /// The real time to put on the disk when the program gives a file this one, if it has the time from
    /// another file or from the calendar.
    pub fn to_real(&self, time: Stamp) -> Option<Stamp> {
        let is_now = self.child.is_some() && time == self.read_calendar(self.model);
        let now = || is_now.then(|| kernel::read_clock(libc::CLOCK_REALTIME_COARSE));
        self.shown.get(time.wide() as u64).or_else(now)
    }
}
