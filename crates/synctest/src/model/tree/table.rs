//! Which processes there are, which of them can run, and which holds the baton.

use super::{fate, news, standing};
use crate::heap::scatter;
use crate::model::NEVER;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};

/// A process's index in the table. It is used again once the process has gone.
pub type Place = u32;

/// The process that started the bubble.
pub const FIRST: Place = 0;
pub const MOST_PROCESSES: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Vacant,
    /// Its parent is about to start it.
    Reserved,
    /// All its threads are blocked.
    Idle,
    /// It waits for the baton.
    Ready,
    /// It holds the baton, or computes beside the holder.
    Running,
    Stopped,
}

/// All zeros is a vacant place.
#[derive(Default)]
#[repr(C)]
pub struct Process {
    status: AtomicU32,
    standing: AtomicU32,
    fate: AtomicU32,
    news: AtomicU32,
    /// It sleeps on this word while it waits for the baton.
    pub bell: AtomicU32,
    pub is_asleep: AtomicBool,
    /// Zero until the kernel has given it one.
    pub id: AtomicI32,
    pub parent: AtomicI32,
    /// The number of its main thread, which no other process of the tree ever has.
    pub number: AtomicU32,
    pub host: AtomicU32,
    deadline: AtomicU64,
    /// Orders the processes that are ready.
    ticket: AtomicU64,
    birth: AtomicU64,
}

impl Process {
    pub fn status(&self) -> Status {
        use Status::*;
        [Vacant, Reserved, Idle, Ready, Running, Stopped][self.status.load(SeqCst) as usize]
    }

    pub fn id(&self) -> i32 {
        self.id.load(SeqCst)
    }

    /// A number above zero, and above that of every ancestor.
    pub fn birth(&self) -> u64 {
        self.birth.load(SeqCst)
    }

    pub fn standing(&self) -> u32 {
        self.standing.load(SeqCst)
    }

    pub fn fate(&self) -> u32 {
        self.fate.load(SeqCst)
    }

    pub fn expect(&self, fate: u32) {
        self.fate.fetch_or(fate, SeqCst);
    }

    /// Returns whether any part of that fate was expected.
    pub fn stop_expecting(&self, fate: u32) -> bool {
        self.fate.fetch_and(!fate, SeqCst) & fate != 0
    }

    pub fn has_news(&self) -> bool {
        self.news.load(SeqCst) != 0
    }

    pub fn take_news(&self) -> u32 {
        if self.has_news() { self.news.swap(0, SeqCst) } else { 0 }
    }
}

/// The holder's place, and a count that tells one hand-over from the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Baton(u64);

impl Baton {
    #[inline(always)]
    pub fn holder(self) -> Place {
        (self.0 % MOST_PROCESSES as u64) as Place
    }
}

/// What one process needs to know of the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Others {
    /// The count of changes when this was worked out.
    changes: u64,
    pub count: u32,
    /// The one that has been ready longest, and how many are.
    pub next: Option<Place>,
    pub ready: u32,
    /// One that runs without the baton.
    pub running: Option<Place>,
    pub has_stopped: bool,
    /// The earliest deadline of those that are idle, and all their standings together.
    pub deadline: u64,
    pub standing: u32,
}

/// All zeros is an empty table.
#[repr(C)]
pub struct Table {
    baton: AtomicU64,
    /// Counts every change of a status, so that [`Others`] can be kept until the next.
    changes: AtomicU64,
    /// No place from this one on has ever been used.
    used: AtomicU32,
    choices: AtomicU64,
    processes: [Process; MOST_PROCESSES as usize],
}

impl std::ops::Index<Place> for Table {
    type Output = Process;

    #[inline(always)]
    fn index(&self, place: Place) -> &Process {
        &self.processes[place as usize]
    }
}

impl Table {
    #[cfg(test)]
    pub fn new() -> Box<Self> {
        let (baton, changes, used, choices) = Default::default();
        let processes = std::array::from_fn(|_| Process::default());
        Box::new(Self { baton, changes, used, choices, processes })
    }

    #[inline(always)]
    pub fn baton(&self) -> Baton {
        Baton(self.baton.load(SeqCst))
    }

    /// Moves the baton, unless it has moved since it was `from`.
    pub fn move_baton(&self, from: Baton, to: Place) -> Option<Baton> {
        let moved = from.0 - u64::from(from.holder()) + u64::from(MOST_PROCESSES + to);
        self.baton.compare_exchange(from.0, moved, SeqCst, SeqCst).ok().map(|_| Baton(moved))
    }

    /// The places that are taken.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        (0..self.used.load(SeqCst)).filter(|&place| self[place].status() != Status::Vacant)
    }

    pub fn find(&self, id: i32) -> Option<Place> {
        self.places().find(|&place| id > 0 && self[place].id() == id)
    }

    /// Reserves the first vacant place, if there is one.
    pub fn reserve(&self, parent: i32, number: u32, host: u32) -> Option<Place> {
        let place = (0..MOST_PROCESSES).find(|&place| {
            self.used.fetch_max(place + 1, SeqCst);
            self.change(place, Status::Vacant, Status::Reserved)
        })?;
        let process = &self[place];
        process.birth.store(self.changes.load(SeqCst), SeqCst);
        process.id.store(0, SeqCst);
        process.parent.store(parent, SeqCst);
        process.number.store(number, SeqCst);
        process.host.store(host, SeqCst);
        process.fate.store(fate::STARTING, SeqCst);
        process.news.store(0, SeqCst);
        self.describe(place, 0, NEVER);
        Some(place)
    }

    pub fn set_status(&self, place: Place, status: Status) {
        if status == Status::Ready {
            self[place].ticket.store(self.changes.load(SeqCst), SeqCst);
        }
        self[place].status.store(status as u32, SeqCst);
        self.changes.fetch_add(1, SeqCst);
    }

    /// As [`Self::set_status`], if the status is `from`. Returns whether it was.
    pub fn change(&self, place: Place, from: Status, to: Status) -> bool {
        let process = &self[place];
        let is_changed =
            process.status.compare_exchange(from as u32, to as u32, SeqCst, SeqCst).is_ok();
        if is_changed {
            process.ticket.store(self.changes.fetch_add(1, SeqCst), SeqCst);
        }
        is_changed
    }

    pub fn describe(&self, place: Place, standing: u32, deadline: u64) {
        self[place].standing.store(standing, SeqCst);
        self[place].deadline.store(deadline, SeqCst);
    }

    /// The process has nothing to run, unless news has come since it last took any.
    pub fn go_idle(&self, place: Place) {
        self.set_status(place, Status::Idle);
        if self[place].has_news() {
            self.rouse(place, 0);
        }
    }

    /// Gives a process news, and has it run if it is idle.
    pub fn rouse(&self, place: Place, news: u32) {
        self[place].news.fetch_or(news, SeqCst);
        self.change(place, Status::Idle, Status::Ready);
    }

    /// [`Self::rouse`] for each process but `own` that is `chosen`.
    pub fn rouse_each(&self, own: Place, news: u32, chosen: impl Fn(&Process) -> bool) {
        let others = self.places().filter(|&place| place != own && chosen(&self[place]));
        others.for_each(|place| self.rouse(place, news));
    }

    pub fn rouse_due(&self, own: Place, now: u64) {
        let (mut place, used) = (0, self.used.load(SeqCst));
        while place < used {
            if self[place].deadline.load(SeqCst) <= now && place != own {
                self.change(place, Status::Idle, Status::Ready);
            }
            place += 1;
        }
    }

    /// Tells those whom the end or the stop of a process may concern. If it came with no warning, the
    /// process may have been about to tell something to any of them.
    pub fn announce_fate(&self, place: Place, concerns_all: bool) {
        let (id, parent) = (self[place].id(), self[place].parent.load(SeqCst));
        let concerns_all = concerns_all || self.find(parent).is_none();
        self.rouse_each(place, news::EXIT, |other| {
            concerns_all
                || other.id() == parent
                || other.parent.load(SeqCst) == id
                || other.standing() & (standing::LOOKS | standing::SHARES) != 0
        });
    }

    /// Whether [`Self::announce_fate`] is still to come for a process that has just ended, or else has
    /// stopped or gone on. Nobody looks at an idle one, and a stop from outside may be over unseen.
    pub fn will_announce_fate(&self, id: i32, has_ended: bool) -> bool {
        self.find(id).map(|place| &self[place]).is_some_and(|process| {
            process.status() != Status::Idle
                && (has_ended || process.fate() & fate::STOP_OR_CONTINUE != 0)
        })
    }

    /// Forgets a process that has ended or left. A child that it was starting may exist.
    pub fn remove(&self, place: Place) {
        let id = self[place].id();
        for child in self.places().filter(|&child| self[child].parent.load(SeqCst) == id) {
            self.change(child, Status::Reserved, Status::Ready);
        }
        self.set_status(place, Status::Vacant);
    }

    /// Brings what `own` knows of the others up to date. Returns whether anything had changed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn refresh(&self, own: Place, others: &mut Others) -> bool {
        let changes = self.changes.load(SeqCst);
        let is_stale = changes != others.changes;
        if is_stale {
            *others = Others { changes, ..self.others(own) };
        }
        is_stale
    }

    pub fn others(&self, own: Place) -> Others {
        const IDLE: u32 = Status::Idle as u32;
        const READY: u32 = Status::Ready as u32;
        const RUNNING: u32 = Status::Running as u32;
        const STOPPED: u32 = Status::Stopped as u32;
        let (mut others, mut oldest) = (Others { deadline: NEVER, ..Others::default() }, NEVER);
        let (mut end, used) = (0, self.used.load(SeqCst));
        while end < used {
            let (place, process) = (end, &self.processes[end as usize]);
            end += 1;
            match process.status.load(SeqCst) {
                _ if place == own => continue,
                IDLE => {
                    let deadline = process.deadline.load(SeqCst);
                    if deadline < others.deadline {
                        others.deadline = deadline;
                    }
                }
                READY => {
                    let ticket = process.ticket.load(SeqCst);
                    if ticket < oldest {
                        (oldest, others.next) = (ticket, Some(place));
                    }
                    others.ready += 1;
                }
                RUNNING => others.running = Some(place),
                STOPPED => others.has_stopped = true,
                _ => continue,
            }
            others.standing |= process.standing.load(SeqCst);
            others.count += 1;
        }
        others
    }

    /// The process that a seed has go next, among those that are ready. With `may_stay`, the choice
    /// may also be for none of them. Seed 0 takes the one that has been ready longest.
    pub fn choose(&self, own: Place, others: &Others, seed: u64, may_stay: bool) -> Option<Place> {
        let choices = others.ready + u32::from(may_stay);
        if seed == 0 || choices < 2 {
            return others.next;
        }
        let mixed = scatter(seed) as u64 ^ self.choices.fetch_add(1, SeqCst) << 32;
        let draw = scatter(mixed ^ u64::from(scatter(mixed))) >> 8;
        let mut ready =
            self.places().filter(|&place| place != own && self[place].status() == Status::Ready);
        ready.nth((draw % choices) as usize).or(others.next.filter(|_| !may_stay))
    }
}
