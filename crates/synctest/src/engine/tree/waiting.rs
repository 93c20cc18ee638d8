//! Waiting for the baton, and what becomes of it when its holder ends or stops.
//!
//! No process is in charge, since any may be killed. Each one that waits looks at the holder now and
//! then. The first to find that the holder cannot go on takes the baton and hands it on.

use super::{Page, Tree};
use crate::event::Hold;
use crate::model::tree::{Baton, FIRST, Place, Process, Status, fate, news, standing};
use crate::model::{MILLISECOND, NEVER, SECOND};
use crate::sys::{kernel, processes};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};

/// How long a waiter sleeps between two looks at the holder: more and more as it waits. To set a timer
/// for less than a tick of the kernel's would slow every hand-over.
const SLEEPS: std::ops::RangeInclusive<u64> = 4 * MILLISECOND..=250 * MILLISECOND;
/// The shortest sleep while the holder has a signal, which may be about to end or stop it.
const SLEEP_AFTER_A_SIGNAL: u64 = 100_000;
/// About what it takes to wake a process on an idle core.
const LINGER: u64 = 50_000;
const MOST_SKIPS: u32 = 127;
/// A program that has not joined after this long is outside, which is always safe.
const JOIN_LIMIT: u64 = 10 * SECOND;

/// How a wait for the baton stands.
#[derive(Default)]
pub struct Waited {
    /// The real time that it has taken, and the part of that with the baton where it is now.
    all: u64,
    here: (Baton, u64),
}

pub fn ring(process: &Process) {
    process.bell.fetch_add(1, SeqCst);
    if process.is_asleep.load(SeqCst) {
        processes::wake(&process.bell);
    }
}

pub(super) fn hand_on(page: &Page, baton: Baton, to: Place) {
    if page.table.move_baton(baton, to).is_some() {
        ring(&page.table[to]);
    }
}

/// Hands the baton to the process that lent it, or else to the next that is ready. If there is none,
/// any that is idle will do, since it then finds out what is to happen.
fn hand_to_next(page: &Page, baton: Baton, gone: Place) {
    let table = &page.table;
    _ = page.visitor.compare_exchange(gone + 1, 0, SeqCst, SeqCst);
    let visitor = page.visitor.load(SeqCst).checked_sub(1);
    let with = |status| table.places().find(|&place| table[place].status() == status);
    let next = visitor
        .or_else(|| table.others(gone).next)
        .or_else(|| with(Status::Idle))
        .or_else(|| with(Status::Running));
    hand_on(page, baton, next.unwrap_or(FIRST));
}

fn expect_outsider_at(page: &Page, place: Place) {
    page.news_owed.fetch_or(news::OUTSIDE, SeqCst);
    page.sweep.begin_at(&page.table, place);
}

/// Takes a process that goes on living out of the tree. Its parent then finds a child that is outside.
pub fn depart(page: &Page, place: Place) {
    if place == FIRST {
        return end(page);
    }
    expect_outsider_at(page, place);
    let baton = page.table.baton();
    let has_baton = baton.holder() == place;
    page.table.remove(place);
    // Another of its threads may have taken its turn in the sweep just before.
    expect_outsider_at(page, place);
    ring(&page.table[place]);
    if has_baton {
        hand_to_next(page, baton, place);
    }
}

/// The tree that this process is in, and its place, for threads that are not in the bubble.
static PAGE: AtomicPtr<Page> = AtomicPtr::new(std::ptr::null_mut());
static PLACE: AtomicU32 = AtomicU32::new(0);

pub fn note_membership(membership: Option<(&'static Page, Place)>) {
    let page = membership.map_or(std::ptr::null(), |(page, _)| page);
    PLACE.store(membership.map_or(0, |(_, place)| place), SeqCst);
    PAGE.store(page.cast_mut(), SeqCst);
}

pub fn is_member() -> bool {
    !PAGE.load(SeqCst).is_null()
}

/// Called by any thread that starts a child that is outside.
pub fn expect_outsider() {
    // SAFETY: it is null or a page, and pages stay mapped.
    if let Some(page) = unsafe { PAGE.load(SeqCst).as_ref() } {
        expect_outsider_at(page, PLACE.load(SeqCst));
    }
}

/// [`depart`], for a thread outside the bubble that is about to replace the program.
pub fn depart_from_any_thread() {
    // SAFETY: it is null or a page, and pages stay mapped.
    let page = unsafe { PAGE.swap(std::ptr::null_mut(), SeqCst).as_ref() };
    let place = PLACE.load(SeqCst);
    // A child that shares its parent's memory has not been told that it is another process.
    if let Some(page) = page.filter(|page| page.table[place].id() == kernel::process_id()) {
        depart(page, place);
    }
}

/// Ends the tree. Its processes go on at real speed from the time that the clock has now.
fn end(page: &Page) {
    if !page.is_over.load(SeqCst) {
        page.settings.origin.store(kernel::real_now().wrapping_sub(page.clock.now()), SeqCst);
        page.is_over.store(true, SeqCst);
    }
    page.table.places().for_each(|place| ring(&page.table[place]));
}

/// Why a process cannot go on.
#[derive(Clone, Copy)]
enum Halt {
    Ended,
    Stopped,
    NeverJoined,
}

fn halt_of(process: &Process) -> Option<Halt> {
    if process.status() == Status::Vacant || processes::has_ended(process.id(), 0) {
        return Some(Halt::Ended);
    }
    processes::is_stopped(process.id()).then_some(Halt::Stopped)
}

/// Whether the outside may yet answer a process that has stopped, which would find that when it goes on.
/// Its children do not count, since the sweep sees when they end.
fn awaits_outside(page: &Page, place: Place) -> bool {
    let standing = page.table[place].standing();
    let is_child = matches!(page.holds[place as usize].get(), Some(Hold::Child(_)));
    standing & standing::AWAITS_ANSWER != 0 || (standing & standing::HELD != 0 && !is_child)
}

/// Records that, and has those run whom it may concern. The caller has the baton.
fn note_halt(page: &Page, place: Place, halt: Halt) {
    let (table, process) = (&page.table, &page.table[place]);
    match halt {
        Halt::Ended if process.status() == Status::Vacant => {}
        Halt::Ended if place == FIRST => end(page),
        Halt::Ended => {
            // The end of a session, or of a group with a stopped process, sends signals far and wide.
            let concerns_all = process.fate() & (fate::SIGNALLED | fate::EXITING) == 0
                || table.others(place).has_stopped
                || processes::may_lead_session(process.id());
            table.announce_fate(place, concerns_all);
            table.remove(place);
        }
        Halt::Stopped => {
            // Whoever has stopped it from outside may let it go on at any time.
            let is_unexplained = process.fate() & fate::STOPPING == 0;
            if is_unexplained {
                page.holds[place as usize].set(Hold::Process(process.id()));
                // It may have been just about to jump, which must now fail.
                page.clock.advance(page.clock.now() + 1);
            }
            process.expect(fate::CONTINUING);
            process.stop_expecting(fate::SIGNALLED | fate::STOPPING | fate::EXITING);
            let is_held = is_unexplained || awaits_outside(page, place);
            table.describe(place, if is_held { standing::HELD } else { 0 }, NEVER);
            table.announce_fate(place, is_unexplained);
            table.set_status(place, Status::Stopped);
        }
        Halt::NeverJoined => depart(page, place),
    }
}

impl Tree {
    /// Returns whether the time has run out.
    fn sleep(&self, bell: u32, timeout: u64) -> bool {
        let own = self.own();
        own.is_asleep.store(true, SeqCst);
        let has_timed_out = processes::sleep_on(&own.bell, bell, timeout);
        own.is_asleep.store(false, SeqCst);
        has_timed_out
    }

    /// Called just after a hand-over. If the other process has a core of its own, the baton is often back
    /// sooner than this one could sleep and wake. Each time that it is not, this is tried half as often.
    pub fn linger(&mut self) {
        let (skips, skipped) = &mut self.lingering;
        if *skipped < *skips {
            *skipped += 1;
            return;
        }
        let (table, began) = (&self.page.table, kernel::real_now());
        let is_back = || table.baton().holder() == self.place;
        while !is_back() && kernel::real_now() - began < LINGER {}
        (*skips, *skipped) = (if is_back() { 0 } else { (*skips * 2 + 1).min(MOST_SKIPS) }, 0);
    }

    /// Sleeps until the baton may have come. Returns the id of a holder that is taking its time.
    pub fn await_baton(&self, bell: u32, waited: &mut Waited) -> Option<i32> {
        let (page, baton) = (self.page, self.page.table.baton());
        let (place, holder) = (baton.holder(), &page.table[baton.holder()]);
        if place == self.place {
            return None;
        }
        let fate = holder.fate();
        let least =
            if fate & fate::SIGNALLED != 0 { SLEEP_AFTER_A_SIGNAL } else { *SLEEPS.start() };
        let mut sleep = (waited.all / 4).clamp(least, *SLEEPS.end());
        if fate & fate::EXITING != 0 {
            sleep = MILLISECOND;
            processes::has_ended(holder.id(), sleep);
        } else if !self.sleep(bell, sleep) {
            return None;
        }
        waited.all += sleep;
        waited.here = (baton, if waited.here.0 == baton { waited.here.1 + sleep } else { sleep });
        if page.table.baton() != baton {
            self.check_first();
            return None;
        }
        let is_late = || waited.here.1 > JOIN_LIMIT && holder.stop_expecting(fate::STARTING);
        let Some(halt) = halt_of(holder).or_else(|| is_late().then_some(Halt::NeverJoined)) else {
            self.check_first();
            return Some(holder.id());
        };
        if let Some(taken) = page.table.move_baton(baton, self.place) {
            note_halt(page, place, halt);
            hand_to_next(page, taken, place);
        }
        None
    }

    /// Sleeps for a tick at most, and returns whether that process is no longer starting.
    pub fn await_arrival(&self, place: Place) -> bool {
        let bell = self.own().bell.load(SeqCst);
        let has_arrived = || self.page.table[place].fate() & fate::STARTING == 0;
        has_arrived() || (!self.sleep(bell, *SLEEPS.start()) && has_arrived())
    }

    /// Ends the tree if the first process has ended with no word.
    pub fn check_first(&self) {
        if !self.is_first() && processes::has_ended(self.page.table[FIRST].id(), 0) {
            end(self.page);
        }
    }

    /// The holder's look at the processes that compute beside it.
    pub fn check_running(&self) {
        let table = &self.page.table;
        let is_running = |&place: &Place| table[place].status() == Status::Running;
        for place in table.places().filter(|&place| place != self.place).filter(is_running) {
            if let Some(halt) = halt_of(&table[place]) {
                note_halt(self.page, place, halt);
            }
        }
    }

    /// Kills the other processes that are `chosen`.
    pub fn kill_others(&self, chosen: impl Fn(&Process) -> bool) {
        let table = &self.page.table;
        let others = table.places().filter(|&place| place != self.place).map(|place| &table[place]);
        for process in others.filter(|process| process.id() > 0 && chosen(process)) {
            processes::kill(process.id(), libc::SIGKILL);
        }
    }

    pub fn end(&self) {
        end(self.page);
    }
}
