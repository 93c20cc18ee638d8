//! The real side of a bubble's threads: their stacks, lenders and ids.

mod cancellation;
mod lending;
mod names;
mod recent;

pub use cancellation::CANCELLED;
pub use names::{LONGEST_NAME, ShortName};

use super::Part;
use super::carrier::Carrier;
use crate::heap::List;
use crate::model::{Id, ROOT, State};
use crate::sys::arch::{self, Context};
use crate::sys::attributes::{Attributes, Fit};
use crate::sys::lender::{Home, Lender};
use crate::sys::pthread::Pthread;
use crate::sys::{std_threads, tls};
use std::ops::{Index, IndexMut};

pub type Routine = unsafe extern "C-unwind" fn(usize) -> usize;

/// What a new thread is to run.
#[derive(Clone, Copy)]
pub struct Start {
    routine: Routine,
    argument: usize,
}

impl Start {
    /// # Safety
    /// It is sound to call the routine with this argument on a new thread.
    #[inline(always)]
    pub unsafe fn new(routine: Routine, argument: usize) -> Self {
        Self { routine, argument }
    }

    pub fn is_from_std(self) -> bool {
        std_threads::is_routine(self.routine as usize)
    }

    /// Calls the routine, from a frame that `pthread_exit` may unwind through.
    ///
    /// # Safety
    /// The caller is the new thread.
    #[inline(never)]
    pub(super) unsafe fn call(self) -> usize {
        // SAFETY: `new` was promised that.
        unsafe { (self.routine)(self.argument) }
    }
}

/// What the engine keeps for a thread, beside the model's record.
#[derive(Default)]
pub struct Thread {
    /// Where it goes on when it is next switched to.
    pub(super) context: Context,
    /// The root has none.
    lender: Option<Lender>,
    pthread: libc::pthread_t,
    /// The kernel's id for its lender, or for the carrier if it is the root.
    thread_id: i32,
    /// Which threads its lender can serve afterwards, if any.
    fit: Option<Fit>,
    /// It has this until it first runs.
    start: Option<Start>,
    result: usize,
    is_detached: bool,
    /// A thread outside the bubble joins or detaches it, so its lender must really exit.
    is_claimed: bool,
    is_cancelled: bool,
    /// Its host has crashed. It never runs again, and no join of it returns.
    is_abandoned: bool,
    name: names::Name,
    recent: recent::Recent,
}

#[derive(Default)]
pub struct Threads {
    /// By [`Id`].
    all: List<Thread>,
    /// Parked lenders whose last thread has ended.
    spare: List<(Fit, Lender)>,
    past_names: names::PastNames,
    /// How many threads have a cancellation pending.
    cancellations: u32,
    /// Whether any thread has been given an affinity, priority or the like of its own.
    has_own_settings: bool,
}

impl Threads {
    pub(super) fn restart(&mut self, thread_id: i32) {
        self.all.clear();
        self.past_names.clear();
        (self.cancellations, self.has_own_settings) = (0, false);
        let context = Context { stack_pointer: 0, thread_pointer: arch::thread_pointer() };
        let pthread = Pthread::own().raw();
        self.all.push(Thread { context, pthread, thread_id, ..Thread::default() });
    }

    /// The slot of the thread that started last, if none has ended.
    pub(super) fn newest(&self) -> Id {
        self.all.len() - 1
    }

    pub fn has_started(&self, id: Id) -> bool {
        self.all[id].start.is_none()
    }

    pub fn pthread(&self, id: Id) -> libc::pthread_t {
        self.all[id].pthread
    }

    pub fn thread_pointer(&self, id: Id) -> usize {
        self.all[id].context.thread_pointer
    }

    pub fn is_detached(&self, id: Id) -> bool {
        self.all[id].is_detached
    }
}

impl Index<Id> for Threads {
    type Output = Thread;

    #[inline(always)]
    fn index(&self, id: Id) -> &Thread {
        &self.all[id]
    }
}

impl IndexMut<Id> for Threads {
    #[inline(always)]
    fn index_mut(&mut self, id: Id) -> &mut Thread {
        &mut self.all[id]
    }
}

impl Part<'_, Threads> {
    #[inline(always)]
    fn current(&mut self) -> &mut Thread {
        &mut self.state.all[self.model.current]
    }

    /// What `gettid` gives the current thread.
    pub fn own_thread_id(&self) -> i32 {
        self.state.all[self.model.current].thread_id
    }

    /// Adds a runnable thread, whose first frame is `entry`, `reserved` bytes down this lender's stack.
    pub(super) fn add(
        &mut self,
        carrier: &Carrier,
        (lender, reserved): (Lender, usize),
        attributes: &Attributes,
        entry: extern "C" fn() -> !,
        start: Start,
    ) -> Id {
        let id = self.model.spawn();
        // SAFETY: the lender is new or spare, so no thread is on its stack or uses its slots.
        let (context, slots) = unsafe {
            let context = lender.context(entry, reserved);
            (context, &*tls::slots_at(context.thread_pointer))
        };
        // SAFETY: the thread will run on this carrier, which is never freed.
        unsafe { slots.bubble.set(std::ptr::from_ref(carrier) as usize) };
        slots.id.set(id);
        let state = &mut *self.state;
        if state.all.len() == id {
            state.all.push(Thread::default());
        }
        state.all[id] = Thread {
            context,
            pthread: lender.pthread(),
            thread_id: lender.thread_id(),
            lender: Some(lender),
            fit: attributes.fit(),
            start: Some(start),
            is_detached: attributes.is_detached(),
            name: state.all[self.model.current].name.inherited(),
            ..Thread::default()
        };
        if state.has_own_settings || attributes.has_own_settings() {
            state.pass_on_settings(self.model.current, id, attributes);
        }
        id
    }

    /// Called first on each new thread. Gives what it is to run, and its way back to its lender.
    pub(super) fn begin(&mut self) -> (Start, Home) {
        let thread = self.current();
        let (Some(start), Some(lender)) = (thread.start.take(), &thread.lender) else {
            unreachable!("`add` set both")
        };
        (start, lender.home())
    }

    /// The thread of this bubble that `pthread` names.
    pub fn find(&self, pthread: Pthread) -> Option<Id> {
        let has_it = |&id: &Id| {
            self.model.threads.get(id).is_some() && self.state.all[id].pthread == pthread.raw()
        };
        std::iter::once(pthread.likely_id()).chain(0..self.all.len()).find(has_it)
    }

    pub fn find_by_thread_id(&self, thread_id: i32) -> Option<Id> {
        self.model.threads.iter().map(|(id, _)| id).find(|&id| self[id].thread_id == thread_id)
    }

    #[inline(always)]
    pub fn has_ended(&self, id: Id) -> bool {
        matches!(self.model.threads[id].state, State::Ended) && !self.state.all[id].is_abandoned
    }

    /// Notes that a thread outside joins or detaches this one. Returns it if it has ended.
    pub(super) fn claim(&mut self, pthread: libc::pthread_t) -> Option<Id> {
        let has_it = |&(id, _): &(Id, _)| id != ROOT && self.state[id].pthread == pthread;
        let (id, _) = self.model.threads.iter().find(has_it)?;
        self.state[id].is_claimed = true;
        self.has_ended(id).then_some(id)
    }

    /// Ends the current thread. Returns whether its lender is to be given back at once.
    pub(super) fn end(&mut self, result: usize) -> bool {
        self.state.drop_cancellation(self.model.current);
        let thread = &mut self.state.all[self.model.current];
        thread.result = result;
        if matches!(&thread.lender, Some(lender) if lender.holds_robust_mutex()) {
            thread.fit = None;
        }
        self.model.end();
        thread.is_detached || thread.is_claimed || thread.fit.is_none()
    }

    /// Stops the current thread for good. Its lender stays parked.
    pub(super) fn abandon(&mut self) {
        self.state.drop_cancellation(self.model.current);
        let thread = self.current();
        (thread.is_abandoned, thread.lender) = (true, None);
        self.model.threads[self.model.current].state = State::Ended;
    }

    /// Has the thread forgotten as soon as it has ended.
    pub fn detach(&mut self, id: Id) {
        self.state.all[id].is_detached = true;
        if self.has_ended(id) {
            self.reap(id);
        }
    }

    /// If the thread has ended, forgets it and gives its result.
    pub fn join(&mut self, id: Id) -> Option<usize> {
        if !self.has_ended(id) {
            return None;
        }
        let result = self.state.all[id].result;
        self.detach(id);
        Some(result)
    }
}
