//! One process's part in the tree of a bubble's processes. `docs/design.md` has the whole protocol.

mod file_times;
mod journal;
mod links;
mod page;
mod search;
mod waiting;
mod words;

pub use file_times::{FileTimes, Record};
pub use journal::Command;
pub use links::Links;
pub use page::{LAYOUT, Page};
pub use waiting::{
    Waited, depart, depart_from_any_thread, expect_outsider, is_member, note_membership, ring,
};

use crate::event::{Hold, ThreadNumber};
use crate::heap::List;
use crate::model::tree::news;
use crate::model::tree::{Baton, FIRST, Others, Place, Process, Status, fate, standing};
use crate::model::{Id, Model};
use crate::sys::{io, processes};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::SeqCst;

pub struct Tree {
    pub page: &'static Page,
    pub links: Links,
    pub place: Place,
    /// The number of its main thread.
    number: ThreadNumber,
    /// The baton as this process last received it. It holds the baton for as long as that is unchanged.
    baton: Option<Baton>,
    others: Others,
    /// Set while it computes beside the holder.
    pub is_apart: bool,
    /// Set once the tree has ended and this process has found that out.
    pub is_over: bool,
    pub is_exiting: bool,
    /// The news of a limit or a failure in another process, until the first has acted on it.
    pub trouble: u32,
    /// Whether the tree's epoll instance watches this process's. `None` until that has been tried.
    is_watched: Option<bool>,
    /// The carrier's progress when the others were last told that this process has acted.
    pub progress: u64,
    /// The real time at which every process was last made to look, while real time passed.
    pub looked_at: u64,
    /// How many hand-overs are to pass before it next lingers, and how many have.
    lingering: (u32, u32),
    pub command: Command,
    shared_waits: List<(Id, usize)>,
}

impl Tree {
    pub fn new(page: &'static Page, links: Links, place: Place, number: ThreadNumber) -> Self {
        Self {
            page,
            links,
            place,
            number,
            trouble: 0,
            baton: None,
            others: Others::default(),
            is_apart: false,
            is_over: false,
            is_exiting: false,
            is_watched: None,
            progress: u64::MAX,
            looked_at: 0,
            lingering: (0, 0),
            command: [0; _],
            shared_waits: List::new(),
        }
    }

    #[inline(always)]
    pub fn is_first(&self) -> bool {
        self.place == FIRST
    }

    #[inline(always)]
    pub fn own(&self) -> &'static Process {
        &self.page.table[self.place]
    }

    pub fn number(&self) -> ThreadNumber {
        self.number
    }

    /// Whether the place is still this process's.
    pub fn is_listed(&self) -> bool {
        self.own().number.load(SeqCst) == self.number && self.own().status() != Status::Vacant
    }

    /// Reports call this process's threads by its command.
    pub fn set_command(&mut self, command: &[u8]) {
        self.command = std::array::from_fn(|index| command.get(index).copied().unwrap_or(0));
        self.page.journal.set_name(self.number, &self.command);
    }

    #[inline(always)]
    pub fn has_baton(&self) -> bool {
        matches!(self.baton, Some(baton) if baton == self.page.table.baton())
            && !self.page.is_over.load(SeqCst)
    }

    /// Called when the baton is found to be this process's.
    pub fn accept_baton(&mut self) {
        let (table, own) = (&self.page.table, self.own());
        (self.baton, self.is_apart) = (Some(table.baton()), false);
        // The kernel tells the parent of a process that goes on after a stop, even one that went unseen.
        if own.fate() & fate::STOP_OR_CONTINUE != 0 {
            table.announce_fate(self.place, false);
        }
        own.stop_expecting(fate::SIGNALLED | fate::STOP_OR_CONTINUE | fate::EXITING);
        table.set_status(self.place, Status::Running);
        if self.is_exiting {
            self.warn_of_exit();
        }
    }

    /// Does nothing if the baton has been taken from this process while it was stopped.
    pub fn hand_baton(&mut self, to: Place) {
        if let Some(baton) = self.baton.take() {
            waiting::hand_on(self.page, baton, to);
        }
    }

    /// Hands back a baton that has only been lent.
    pub fn return_baton(&self, to: Place) {
        let baton = self.page.table.baton();
        if baton.holder() == self.place {
            waiting::hand_on(self.page, baton, to);
        }
    }

    /// This process has been running without the baton, and now needs it.
    pub fn ask_for_baton(&mut self) {
        if self.is_listed() {
            self.page.table.set_status(self.place, Status::Ready);
            self.ring_holder();
        }
    }

    /// Has a process watch for the end of this one, which otherwise takes a tick to be noticed.
    pub fn warn_of_exit(&self) {
        let (table, parent) = (&self.page.table, processes::parent_id());
        self.own().parent.store(parent, SeqCst);
        self.own().expect(fate::EXITING);
        waiting::ring(&table[table.find(parent).unwrap_or(FIRST)]);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn others(&mut self) -> &Others {
        self.page.table.refresh(self.place, &mut self.others);
        &self.others
    }

    /// Whether any process runs beside this one.
    pub fn is_crowded(&mut self) -> bool {
        !self.has_baton() || matches!(self.others().running, Some(_))
    }

    /// Has the processes run whose deadlines have come, and tells the model about the rest.
    pub fn inform(&mut self, model: &mut Model) {
        if model.elsewhere.is_running || !self.has_baton() {
            self.page.clock.catch_up(model);
            model.fire_due();
        }
        if self.others().deadline <= model.now() && !model.stopped {
            self.page.table.rouse_due(self.place, model.now());
            self.ring_holder();
        }
        if std::mem::take(&mut model.elsewhere.owes_release) {
            self.rouse_each(news::RELEASE, |other| other.standing() & standing::IDLES != 0);
        }
        model.elsewhere.is_running = self.is_crowded();
        let Others { deadline, standing, .. } = *self.others();
        model.elsewhere.deadline = deadline;
        model.elsewhere.has_idlers = standing & standing::IDLES != 0;
    }

    pub fn rouse(&self, place: Place, news: u32) {
        self.page.table.rouse(place, news);
        self.ring_holder();
    }

    pub fn rouse_each(&self, news: u32, chosen: impl Fn(&Process) -> bool) {
        self.page.table.rouse_each(self.place, news, chosen);
        self.ring_holder();
    }

    /// Ends a pause of the holder's, unless this process is the holder.
    pub fn ring_holder(&self) {
        if !self.has_baton() {
            io::add_to_counter(self.links.bell, 1);
        }
    }

    /// This process may have done something that no descriptor and no wake shows.
    pub fn note_act(&mut self) {
        self.page.is_stuck.store(false, SeqCst);
        if self.others().standing & standing::LOOKS != 0 {
            self.rouse_each(0, |other| other.standing() & standing::LOOKS != 0);
        }
    }

    /// Has the tree's epoll instance watch this process's. The kernel allows only so many chains of
    /// instances to one file, so with `is_too_deep` that is given up, and this process looks for itself.
    pub fn watch(&mut self, watcher: i32, is_too_deep: bool) {
        if matches!(self.is_watched, None) {
            let events = (libc::EPOLLIN | libc::EPOLLET) as u32;
            let event = libc::epoll_event { events, u64: self.place.into() };
            let add = || io::control_epoll(self.links.events, libc::EPOLL_CTL_ADD, watcher, event);
            self.is_watched = Some(!is_too_deep && add().is_ok());
        }
        if is_too_deep {
            self.is_watched = Some(false);
        }
    }

    pub fn is_unwatched(&self) -> bool {
        matches!(self.is_watched, Some(false))
    }

    /// Has the processes run that a descriptor has woken or a signal has continued. Returns whether
    /// a descriptor of this one is ready too. Only the holder may call it.
    pub fn poll(&mut self) -> bool {
        const BATCH: usize = 64;
        let (table, mut is_own_ready) = (&self.page.table, false);
        let mut buffer = [const { MaybeUninit::uninit() }; BATCH];
        loop {
            let events = io::epoll_events(self.links.events, &mut buffer);
            for event in events {
                let data = event.u64;
                match data {
                    links::BELL => {}
                    place if place == u64::from(self.place) => is_own_ready = true,
                    place => table.rouse(place as Place, news::LOOK),
                }
            }
            if events.len() < BATCH {
                break;
            }
        }
        if self.others().has_stopped {
            let stopped = table.places().filter(|&place| table[place].status() == Status::Stopped);
            for place in stopped.filter(|&place| !processes::is_stopped(table[place].id())) {
                table.change(place, Status::Stopped, Status::Ready);
            }
        }
        is_own_ready
    }

    /// What holds another process whose standing has any part of `standing`, and that process's id.
    pub fn hold_of_other(&mut self, standing: u32) -> Option<(Hold, i32)> {
        if self.others().standing & standing == 0 {
            return None;
        }
        let (page, table) = (self.page, &self.page.table);
        let mut others = table.places().filter(|&place| place != self.place);
        others.find_map(|place| Some((page.hold_of(place, standing)?, table[place].id())))
    }

    pub fn is_other_listening(&self) -> bool {
        self.is_first() && self.others.standing & standing::LISTENS != 0
    }

    /// Before the clock next jumps, every process is to get this news.
    pub fn owe_news(&self, news: u32) {
        self.page.news_owed.fetch_or(news, SeqCst);
    }

    /// Gives out that news, and returns whether there was any.
    pub fn give_news_owed(&self) -> bool {
        let owed = &self.page.news_owed;
        let news = owed.load(SeqCst);
        if news != 0 {
            self.rouse_each(news, |_| true);
            self.rouse(self.place, news);
            owed.fetch_and(!news, SeqCst);
        }
        news != 0
    }
}
