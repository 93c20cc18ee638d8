//! The choices that a seed makes: where a thread is paused, and which one goes next.
//!
//! Each thread has a priority, and the highest runs. A [`Policy`] says when priorities change.
//! `docs/performance.md` has the measurements by which the policies were chosen.
//!
//! No choice may depend on the value of an address, or on whether memory has been used again, since
//! both differ between a search and a replay. Only the addresses of live operations are compared.

use super::point::Point;
use super::scheduler::{Id, ROOT};
use crate::heap::{List, scatter};

/// A chance is a number of cases in this many.
const CERTAIN: u64 = 1 << 32;
/// The last entry of the table that counts visits. Points that share an entry only seem more familiar.
const LAST_VISITS: u32 = (1 << 13) - 1;
/// After this many visits the chance that is left is too small to draw for.
const FAMILIAR: u8 = 32;
const NOBODY: Id = Id::MAX;

/// How one schedule is drawn.
#[derive(Clone, Copy, Default)]
struct Policy {
    /// The chance that a thread loses its priority at any point, minor ones included.
    steady: u64,
    /// The chance that it does on its first visit to a point that is not minor. It falls with the square
    /// of the visits, so a long loop weighs no more than the code after it.
    novel: u64,
    /// Whether one draw holds for every thread's nth visit to a point, so that all stop at the same places.
    is_shared: bool,
    /// A bit for each crate in which no thread loses its priority. A runtime has hundreds of points,
    /// which would otherwise hide the few in the code that runs on it.
    ignored_crates: u64,
    /// Whether a thread that loses its priority draws a new one. Otherwise it falls below all the others.
    redraws: bool,
    /// Whether a thread that is paused before an operation may overtake one that uses the same address.
    follows_conflicts: bool,
    /// Whether a thread that has started another goes on until it blocks.
    favours_creators: bool,
}

impl Policy {
    /// The policies take turns, so that a short search has each. A run's length is not known, so each
    /// seed draws its own odds.
    fn of(seed: u64, random: &mut Random) -> Self {
        let usual = Self {
            follows_conflicts: true,
            favours_creators: random.next() & 1 == 0,
            ..Self::default()
        };
        let ignored_crates = random.next();
        let mut halved =
            |least: u64, most: u64| CERTAIN >> (least + random.next() % (most - least + 1));
        match seed % 8 {
            1 | 4 => Self { novel: halved(1, 5), is_shared: true, ..usual },
            5 | 7 => Self { novel: halved(1, 4), is_shared: true, ignored_crates, ..usual },
            2 => Self { novel: halved(0, 2), redraws: true, ..usual },
            6 => Self { novel: halved(0, 2), redraws: true, ignored_crates, ..usual },
            // Partial order sampling (Yuan, Yang and Gu, 2018).
            3 => Self { steady: CERTAIN, redraws: true, ..usual },
            // As in PCT (Burckhardt and others, 2010). It can stop a thread in any lap of a loop.
            _ => Self { steady: halved(2, 12), follows_conflicts: false, ..usual },
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Thread {
    priority: u64,
    /// Its place among the threads that have started under this seed. Slots depend on earlier ones.
    order: u64,
    /// The address of the operation that it is paused before, or zero.
    pending: usize,
    /// The stack pointer at its first point.
    first_stack: usize,
}

impl Thread {
    /// The depth of the stack tells apart the callers of a function that many share, such as a lock's.
    /// Only the place within a page is the same on every run, and for the root not even that.
    #[inline(always)]
    fn depth(&mut self, point: &Point) -> u64 {
        const PAGE: usize = 4096;
        if point.stack == 0 {
            return 0;
        }
        if self.first_stack == 0 {
            self.first_stack = point.stack;
        }
        (((point.stack | PAGE) - (self.first_stack & (PAGE - 1))) & (PAGE - 1)) as u64
    }
}

#[inline(always)]
fn bit_of(address: usize) -> u64 {
    1 << ((address >> 2 ^ address >> 8) & 63)
}

/// Makes every choice of a seed. Threads are named by their slots, and chosen by their places in the
/// list of those that can run.
pub struct Chooser {
    random: Random,
    policy: Policy,
    threads: List<Thread>,
    /// Has the [bit](bit_of) of every thread's pending address, so that most operations need no look.
    pending: u64,
    admitted: u64,
    visits: [u8; LAST_VISITS as usize + 1],
    /// The priorities that were last given below and above all others. Drawn ones lie between.
    lowest: u64,
    highest: u64,
    /// The running thread, if it is not to be paused because it has started another.
    creator: Id,
    /// What the draws that threads share are made from.
    shared_draws: u64,
}

impl Chooser {
    pub fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        random.0 = random.next();
        let policy = Policy::of(seed, &mut random);
        let (lowest, highest) = (1 << 62, 1 << 63);
        Self {
            shared_draws: random.next(),
            creator: NOBODY,
            random,
            policy,
            threads: List::new(),
            pending: 0,
            admitted: 0,
            visits: [0; _],
            lowest,
            highest,
        }
    }

    pub fn admit(&mut self, id: Id, creator: Id) {
        if self.policy.favours_creators && id != ROOT {
            self.creator = creator;
        }
        self.admitted += 1;
        let thread =
            Thread { priority: self.random.priority(), order: self.admitted, ..Thread::default() };
        if self.threads.len() == id { self.threads.push(thread) } else { self.threads[id] = thread }
    }

    /// Gives the next slot to a thread that started before the seed took over.
    pub fn admit_earlier(&mut self, is_current: bool) {
        self.lowest -= 1;
        let priority = if is_current { self.random.priority() } else { self.lowest };
        self.threads.push(Thread { priority, ..Thread::default() });
    }

    /// Called when a thread yields, or polls and finds nothing. A real machine may let it go on.
    pub fn note_step_aside(&mut self, id: Id) {
        if self.random.next() >> 62 != 0 {
            self.drop_lowest(id);
        }
    }

    /// Puts a thread below all the others.
    pub fn drop_lowest(&mut self, id: Id) {
        self.lowest -= 1;
        self.threads[id].priority = self.lowest;
    }

    /// Whether the thread `id` goes on past this site whatever else is so.
    #[inline(always)]
    pub fn passes_over(&self, id: Id, site: u32) -> bool {
        self.creator == id || site & Point::MINOR != 0 && self.policy.steady == 0
    }

    /// The place of the thread that is to run instead of `id`, which is at `point`. That is not
    /// [passed over](Self::passes_over).
    #[inline(always)]
    pub fn at_point(
        &mut self,
        id: Id,
        point: &Point,
        others: &List<Id>,
        count: u32,
    ) -> Option<u32> {
        // A call may have made a thread with a higher priority able to run.
        let mut may_be_overtaken = point.address == 0;
        let is_ignored = self.policy.ignored_crates >> (point.site >> Point::CRATE) & 1 != 0;
        if !is_ignored && self.loses_priority(id, point) {
            may_be_overtaken = true;
            match self.policy.redraws {
                true => self.threads[id].priority = self.random.priority(),
                false => self.drop_lowest(id),
            }
        }
        if point.is_after() && self.pending & bit_of(point.address) != 0 {
            may_be_overtaken |= self.raise_rivals(point.address, others, count);
        }
        if !may_be_overtaken {
            return None;
        }
        let place = self.choose(others, count);
        if self.threads[others[place]].priority <= self.threads[id].priority {
            return None;
        }
        if self.policy.follows_conflicts && !point.is_after() {
            self.threads[id].pending = point.address;
            self.pending |= bit_of(point.address);
        }
        Some(place)
    }

    #[inline(always)]
    fn loses_priority(&mut self, id: Id, point: &Point) -> bool {
        if self.policy.novel == 0 {
            return self.random.next() >> 32 < self.policy.steady;
        }
        let thread = &mut self.threads[id];
        let place = point.site as u64 | if id == ROOT { 0 } else { thread.depth(point) << 32 };
        let visits =
            &mut self.visits[(scatter(place ^ place >> 20 ^ thread.order) & LAST_VISITS) as usize];
        if *visits == FAMILIAR {
            return false;
        }
        *visits += 1;
        let visits = *visits as u64;
        let draw = match self.policy.is_shared {
            true => Random(self.shared_draws ^ place ^ visits << 48).next(),
            false => self.random.next(),
        };
        (draw >> 32) * visits * visits < self.policy.novel
    }

    /// Gives each thread that is about to use `address` an even chance to go next.
    fn raise_rivals(&mut self, address: usize, others: &List<Id>, count: u32) -> bool {
        let (mut place, mut has_raised) = (0, false);
        self.pending = 0;
        while place < count {
            let rival = &mut self.threads[others[place]];
            self.pending |= bit_of(rival.pending);
            if rival.pending == address && address != 0 && self.random.next() >> 63 == 0 {
                self.highest += 1;
                rival.priority =
                    if self.policy.redraws { self.random.priority() } else { self.highest };
                has_raised = true;
            }
            place += 1;
        }
        has_raised
    }

    /// The place of the thread with the highest priority among the first `count`.
    pub fn choose(&mut self, runnable: &List<Id>, count: u32) -> u32 {
        let (mut place, mut best, mut highest) = (0, 0, 0);
        while place < count {
            let priority = self.threads[runnable[place]].priority;
            if priority > highest {
                (best, highest) = (place, priority);
            }
            place += 1;
        }
        best
    }

    #[inline(always)]
    pub fn note_running(&mut self, id: Id) {
        self.threads[id].pending = 0;
        self.creator = NOBODY;
    }
}

/// Wang Yi's wyrand. There is a draw at every point, and a crate's generator is several calls in a
/// debug build.
struct Random(u64);

impl Random {
    #[inline(always)]
    fn next(&mut self) -> u64 {
        self.0 = (self.0 as u128 + 0xA076_1D64_78BD_642F) as u64;
        let product = self.0 as u128 * (self.0 ^ 0xE703_7ED1_A0B4_28DB) as u128;
        (product >> 64) as u64 ^ product as u64
    }

    #[inline(always)]
    fn priority(&mut self) -> u64 {
        self.next() >> 2 | 1 << 62
    }
}
