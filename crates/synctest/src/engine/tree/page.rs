//! The memory that the processes of a tree share.
//!
//! It is a file with no name, which passes from parent to child as a descriptor. Most of it is never
//! touched, and so takes no room.

use super::file_times::FileTimes;
use super::journal::Journal;
use super::search::Search;
use crate::config::Config;
use crate::event::{Hold, ThreadNumber};
use crate::model::net::MOST_HOSTS;
use crate::model::tree::{MOST_PROCESSES, Place, SharedClock, Sweep, Table};
use crate::model::{NEVER, Stamp, nanoseconds};
use crate::sys::processes;
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// Two copies of synctest can share a page only if this is the same in both.
pub const LAYOUT: u64 = {
    let text = concat!(env!("CARGO_PKG_VERSION"), env!("SYNCTEST_COMPILER")).as_bytes();
    let (mut hash, mut index) = (size_of::<Page>() as u64, 0);
    while index < text.len() {
        (hash, index) = (hash.wrapping_mul(0x100_0000_01b3) ^ text[index] as u64, index + 1);
    }
    hash >> 1
};

/// A value that one process writes and others read, with something else to say when.
#[repr(transparent)]
pub struct Shared<T>(UnsafeCell<MaybeUninit<T>>);

// SAFETY: it is only ever copied in and out, and `get` has its own conditions.
unsafe impl<T: Copy> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    pub fn set(&self, value: T) {
        // SAFETY: nothing refers into the cell.
        unsafe { self.0.get().write_volatile(MaybeUninit::new(value)) };
    }

    /// # Safety
    /// A whole value has been set, or any bytes are a valid `T`.
    pub unsafe fn get(&self) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.0.get().read_volatile().assume_init() }
    }
}

/// A type of which any bytes are a valid value, so that a write which was cut short does no harm.
///
/// # Safety
/// That is so.
pub unsafe trait Plain: Copy {}

// SAFETY: these are integers, and arrays of what is plain.
unsafe impl Plain for Stamp {}
// SAFETY: as above.
unsafe impl Plain for u8 {}
// SAFETY: as above.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

impl<T: Plain> Shared<T> {
    pub fn read(&self) -> T {
        // SAFETY: any bytes are a valid `T`, and the page starts as zeros.
        unsafe { self.get() }
    }
}

/// A hold, or none.
#[repr(C)]
pub struct SharedHold(AtomicBool, Shared<Hold>);

impl SharedHold {
    pub fn set(&self, hold: Hold) {
        self.1.set(hold);
        self.0.store(true, SeqCst);
    }

    pub fn clear(&self) {
        self.0.store(false, SeqCst);
    }

    pub fn get(&self) -> Option<Hold> {
        // SAFETY: the flag follows a whole value, and any mixture of two holds is a hold.
        self.0.load(SeqCst).then(|| unsafe { self.1.get() })
    }
}

/// A set of numbers, in which those that differ by a multiple of its size count as one.
#[repr(C)]
pub struct Bits<const WORDS: usize>(pub [AtomicU64; WORDS]);

impl<const WORDS: usize> Bits<WORDS> {
    pub fn add(&self, number: u64) {
        self.0[(number / 64) as usize % WORDS].fetch_or(1 << (number % 64), SeqCst);
    }

    pub fn has(&self, number: u64) -> bool {
        self.0[(number / 64) as usize % WORDS].load(SeqCst) & 1 << (number % 64) != 0
    }
}

/// The words of shared memory that a process waits on, and those that have been woken. A word is
/// named by its offset in its page, which is the same in every mapping.
#[repr(C)]
pub struct Words {
    pub awaited: Bits<16>,
    pub woken: Bits<16>,
}

/// The options that a new process starts with. Each is the first process's to set.
#[repr(C)]
pub struct Settings {
    pub seed: AtomicU64,
    entropy: AtomicU64,
    pub has_entropy: AtomicBool,
    patience: AtomicU64,
    is_tracing: AtomicBool,
    /// The real time that virtual time zero stands for, while the clock is real.
    pub origin: AtomicU64,
}

impl Settings {
    pub fn store(&self, config: &Config, origin: u64) {
        self.seed.store(config.seed, SeqCst);
        self.entropy.store(config.entropy.unwrap_or(0), SeqCst);
        self.has_entropy.store(config.entropy.is_some(), SeqCst);
        self.patience.store(config.outside_patience.map_or(NEVER, nanoseconds), SeqCst);
        self.is_tracing.store(config.trace, SeqCst);
        self.origin.store(origin, SeqCst);
    }

    /// Each process has choices and entropy of its own. The clock and its limit come with the baton.
    pub fn for_child(&self, number: ThreadNumber) -> Config {
        let (seed, patience) = (self.seed.load(SeqCst), self.patience.load(SeqCst));
        let own = u64::from(number) << 32;
        Config {
            seed: if seed == 0 { 0 } else { (seed ^ own).max(1) },
            entropy: self.has_entropy.load(SeqCst).then(|| self.entropy.load(SeqCst) ^ own),
            steering: crate::model::Steering::NONE,
            start: std::time::UNIX_EPOCH,
            clock: Default::default(),
            time_limit: None,
            outside_patience: (patience != NEVER)
                .then(|| std::time::Duration::from_nanos(patience)),
            latency: Default::default(),
            children: Default::default(),
            deny_leaks: false,
            trace: self.is_tracing.load(SeqCst),
            notices: -1,
            name: None,
        }
    }
}

/// All zeros is a valid page. What every hand-over uses comes first.
#[repr(C)]
pub struct Page {
    layout: AtomicU64,
    /// Random, so that it can name things that only the tree is to find.
    pub id: AtomicU64,
    pub is_over: AtomicBool,
    /// Set while the first process finds nothing that could wake any thread.
    pub is_stuck: AtomicBool,
    /// The news that every process must have before the clock next jumps.
    pub news_owed: AtomicU32,
    /// One more than the place of a process that has lent the baton and wants it straight back.
    pub visitor: AtomicU32,
    /// Set while the first process visits the others to have them described.
    pub is_reporting: AtomicBool,
    /// While the tree is past its allowance of steps, the real time that virtual time zero stands for.
    pub loop_origin: AtomicU64,
    pub unrepeatable: SharedHold,
    pub settings: Settings,
    pub clock: SharedClock,
    /// The programs that were last found able to join, by a hash of their status.
    pub joinable: [AtomicU64; 64],
    /// Whether any process but the first has started a child. Until then there are no orphans.
    pub has_grandchildren: AtomicBool,
    /// Whether the tree has had a connection to the outside, through which it may have asked anything.
    pub has_met_outside: AtomicBool,
    pub sweep: Sweep,
    pub table: Table,
    /// What holds each process whose standing says that something does.
    pub holds: [SharedHold; MOST_PROCESSES as usize],
    pub words: [Words; MOST_PROCESSES as usize],
    /// The inodes of the pipes and sockets that something outside may have too.
    pub foreign: Bits<{ 1 << 14 }>,
    /// The id of each process that has ever been in the tree. The kernel's are below 2²².
    ids: Bits<{ 1 << 16 }>,
    /// What each host's calendar read, or would have read, at the start.
    pub calendars: [Shared<Stamp>; MOST_HOSTS as usize + 1],
    /// The keys of the names that Unix sockets of the tree have had, as a hash table with zeros for gaps.
    pub names: [AtomicU64; 1 << 14],
    pub files: FileTimes,
    pub search: Search,
    pub journal: Journal,
}

impl Page {
    /// What holds that process, if its standing has any part of `standing`.
    pub fn hold_of(&self, place: Place, standing: u32) -> Option<Hold> {
        if self.table[place].standing() & standing == 0 {
            return None;
        }
        self.holds[place as usize].get()
    }

    /// A new page, and its descriptor.
    pub fn create() -> Option<(&'static Self, i32)> {
        let fd = processes::new_memory(size_of::<Self>());
        let page = Self::map(fd)?;
        page.layout.store(LAYOUT, SeqCst);
        Some((page, fd))
    }

    /// The page behind a descriptor that this process has inherited.
    pub fn open(fd: i32) -> Option<&'static Self> {
        Self::map(fd).filter(|page| page.layout.load(SeqCst) == LAYOUT)
    }

    fn map(fd: i32) -> Option<&'static Self> {
        // SAFETY: the mapping is never removed, and every field is an atomic or a cell, for which any
        // bytes will do.
        processes::map(fd, size_of::<Self>()).map(|address| unsafe { &*(address as *const Self) })
    }

    pub fn note_id(&self, place: Place, id: i32) {
        self.table[place].id.store(id, SeqCst);
        self.ids.add(id as u64);
    }

    /// Whether the process with this id is in the tree, or was until it ended.
    pub fn has_had(&self, id: i32) -> bool {
        self.table.find(id).is_some()
            || (id > 0 && self.ids.has(id as u64) && processes::has_ended(id, 0))
    }
}
