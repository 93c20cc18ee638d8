//! A schedule as a list of switches, which is the form in which it is shrunk and repeated.
//!
//! In the *plain order* a thread runs until it blocks, and then the one that has been able to run for
//! longest goes next. A [`Switch`] is a departure from that. A thread that a switch has paused stays
//! behind all the others, so that one switch is enough to make it late.

use super::scheduler::Id;
use crate::event::ThreadNumber;
use crate::heap::{List, Map};
use std::ffi::CStr;
use std::fmt::{self, Display, Formatter};

/// A longer list would not fit in a variable: execve(2) allows 128 kB.
pub const MOST_SWITCHES: usize = 6000;

/// A paused thread stops staying behind once others have stepped aside this often, since they may be
/// waiting for it.
const PATIENCE: u8 = 16;

/// How many of the places just before a switch are noted with it. Shrinking tries it at each.
pub const NEARBY: usize = 8;
/// The bits of a [`Switch::at`] below its thread.
const PLACE: u32 = 40;

/// One departure from the plain order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    /// A thread, and below that a hash of a bubble, a site and the number of the thread's visit there.
    /// Unlike a count of steps, it mostly keeps its meaning when other switches are taken away.
    pub at: u64,
    /// The thread that goes next.
    pub to: ThreadNumber,
}

impl Switch {
    /// The thread that it comes from.
    pub fn thread(self) -> ThreadNumber {
        (self.at >> PLACE) as ThreadNumber
    }

    /// The same switch, with each of two threads in the role of the other.
    pub fn exchanging(self, one: ThreadNumber, other: ThreadNumber) -> Self {
        let exchange = |thread| {
            if thread == one || thread == other { thread ^ one ^ other } else { thread }
        };
        let at = self.at ^ u64::from(self.thread() ^ exchange(self.thread())) << PLACE;
        Self { at, to: exchange(self.to) }
    }

    /// Reads what `Display` has written.
    pub fn parse(text: &str) -> Option<Self> {
        let (at, to) = text.split_once('.')?;
        Some(Self { at: u64::from_str_radix(at, 16).ok()?, to: to.parse().ok()? })
    }
}

impl Display for Switch {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}.{}", self.at, self.to)
    }
}

/// The file in which a bubble notes each switch as it is made.
#[derive(Clone, Copy, Debug)]
pub struct Journal {
    pub path: &'static CStr,
    /// Whether to describe each for a report. Otherwise the run is one that nobody sees.
    pub describes: bool,
}

/// What a search asks of one bubble, beyond its seed.
#[derive(Clone, Copy, Debug)]
pub struct Steering {
    /// The switches to make, in place of the seed's.
    pub switches: Option<&'static [Switch]>,
    pub journal: Option<Journal>,
    /// Tells this bubble's switches from those of the test's other bubbles.
    pub bubble: u64,
    /// Whether atomics and locks are no points, because the program offers its own.
    pub skips_operations: bool,
}

impl Steering {
    pub const NONE: Self =
        Self { switches: None, journal: None, bubble: 0, skips_operations: false };

    /// Whether the run only tells a search if these switches fail, so that no report needs stacks.
    pub fn is_unseen(&self) -> bool {
        self.journal.is_some_and(|journal| !journal.describes)
    }
}

pub struct Script {
    bubble: u64,
    /// The thread that each listed switch goes to, and its place in the list, from 1.
    wanted: Map<(ThreadNumber, u32)>,
    visits: Map<u32>,
    /// By [`Id`]: how many more times that thread stays behind.
    behind: List<u8>,
    /// The latest visits, as a ring.
    pub nearby: [u64; NEARBY],
    next_nearby: usize,
}

impl Script {
    pub fn new(steering: &Steering) -> Self {
        let mut wanted = Map::default();
        for (switch, number) in steering.switches.unwrap_or_default().iter().zip(1..) {
            wanted.insert(switch.at, (switch.to, number));
        }
        let (bubble, visits, behind) = (steering.bubble, Map::default(), List::new());
        Self { bubble, wanted, visits, behind, nearby: [0; _], next_nearby: 0 }
    }

    pub fn admit(&mut self, id: Id) {
        if self.behind.len() == id { self.behind.push(0) } else { self.behind[id] = 0 }
    }

    /// Counts a visit, and returns its [`Switch::at`].
    pub fn visit(&mut self, thread: ThreadNumber, site: u32) -> u64 {
        let visits = self.visits.entry(mix((site as u64) << 32 | thread as u64), 0);
        *visits += 1;
        let place = mix(mix(site as u64 ^ self.bubble) ^ *visits as u64) >> (64 - PLACE);
        let at = (thread as u64) << PLACE | place;
        (self.nearby[self.next_nearby], self.next_nearby) = (at, (self.next_nearby + 1) % NEARBY);
        at
    }

    /// The thread that a listed switch goes to.
    pub fn wanted(&self, at: u64) -> Option<ThreadNumber> {
        self.wanted.get(at).map(|(to, _)| to)
    }

    /// A switch's place in the list, from 1. Zero if it is not listed.
    pub fn number_of(&self, at: u64) -> u32 {
        self.wanted.get(at).map_or(0, |(_, number)| number)
    }

    pub fn note_pause(&mut self, id: Id) {
        self.behind[id] = PATIENCE;
    }

    pub fn note_running(&mut self, id: Id) {
        self.behind[id] = 0;
    }

    pub fn note_step_aside(&mut self, runnable: &[Id]) {
        for &id in runnable {
            self.behind[id] = self.behind[id].saturating_sub(1);
        }
    }

    /// Ends every thread's stay behind.
    pub fn release_all(&mut self) {
        self.behind.fill(0);
    }

    /// The place of the thread that goes next in the plain order.
    pub fn plain_choice(&self, runnable: &[Id]) -> u32 {
        runnable.iter().position(|&id| self.behind[id] == 0).unwrap_or(0) as u32
    }
}

/// A hash that is the same in every release of Rust.
#[inline(always)]
fn mix(value: u64) -> u64 {
    let product = (value ^ 0x2D35_8DCC_AA6C_78A5) as u128 * 0x9E37_79B9_7F4A_7C15;
    (product >> 64) as u64 ^ product as u64
}
