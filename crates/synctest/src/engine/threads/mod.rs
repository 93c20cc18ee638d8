//! The real side of a bubble's threads: their stacks, lenders, handles and names.

mod cancellation;

pub use cancellation::CANCELLED;

use super::Part;
use super::carrier::Carrier;
use super::carrier::watchdog::{LOCK_LIMIT, give_up};
use crate::event::ThreadNumber;
use crate::heap::List;
use crate::model::{Id, ROOT, State};
use crate::sys::arch::{self, Context};
use crate::sys::lender::Lender;
use crate::sys::next::next;
use crate::sys::tls;
use std::ops::{Index, IndexMut};

pub type Routine = unsafe extern "C-unwind" fn(usize) -> usize;

/// Starting a real thread takes twenty times as long as using one again.
const MOST_SPARE_LENDERS: u32 = 128;

/// What the engine keeps for a thread, beside the model's record.
#[derive(Default)]
pub struct Thread {
    pub context: Context,
    /// The root has none.
    pub lender: Option<Lender>,
    pub handle: libc::pthread_t,
    pub thread_id: i32,
    pub name: List<u8>,
    /// Its stack size, if its lender can serve another thread afterwards.
    pub reusable: Option<usize>,
    pub is_reused: bool,
    pub start: Option<(Routine, usize)>,
    pub result: usize,
    pub is_detached: bool,
    /// A thread outside the bubble joins or detaches it, so its lender must really exit.
    pub is_claimed: bool,
    pub is_cancelled: bool,
    pub has_yielded: bool,
    /// The last address that it waited on and that is not in static data.
    pub plain_address: usize,
    /// Where it is in a call that the bubble cannot take over, and when it was first and last there.
    pub unseen_call: Option<(usize, u64, u64)>,
    /// A hash of the path that it last asked about.
    pub last_look: u64,
    /// The name that the kernel would have for it, which a new thread inherits.
    pub short_name: [u8; 16],
    /// Whether its last timed wait was given an extra nanosecond.
    pub was_nudged: bool,
    /// For a stand-in, the thread that it waits on behalf of.
    pub caller: Option<Id>,
}

#[derive(Default)]
pub struct Threads {
    /// By [`Id`].
    all: List<Thread>,
    spare: List<(usize, Lender)>,
    /// The names of the latest threads to have been forgotten, as a ring.
    pub past_names: List<(ThreadNumber, List<u8>)>,
    forgotten: u32,
    /// How many threads have a cancellation pending.
    pub cancellations: u32,
}

impl Thread {
    pub fn has_started(&self) -> bool {
        self.start.is_none()
    }
}

impl Threads {
    pub fn restart(&mut self, thread_id: i32) {
        self.all.clear();
        self.past_names.clear();
        (self.forgotten, self.cancellations) = (0, 0);
        let context = Context { stack_pointer: 0, thread_pointer: arch::thread_pointer() };
        // SAFETY: `pthread_self` has no preconditions.
        let handle = unsafe { libc::pthread_self() };
        self.all.push(Thread { context, handle, thread_id, ..Thread::default() });
    }

    pub fn name(&self, id: Id) -> Option<String> {
        let thread = &self[id];
        if !thread.name.is_empty() {
            Some(String::from_utf8_lossy(&thread.name).into_owned())
        } else if id == ROOT {
            // SAFETY: the root is the caller or is stopped, and std finds its thread afresh.
            unsafe {
                arch::as_thread(thread.context.thread_pointer, || {
                    std::thread::current().name().map(String::from)
                })
            }
        } else {
            None
        }
    }

    /// The slot of the thread that started last, if none has ended.
    pub(super) fn newest(&self) -> Id {
        self.all.len() - 1
    }

    /// A parked lender with a stack of this size, whose last thread has ended.
    pub(super) fn take_spare_lender(&mut self, size: Option<usize>) -> Option<Lender> {
        let index = self.spare.iter().rposition(|&(own, _)| Some(own) == size)?;
        Some(self.spare.remove(index as u32).1)
    }

    pub fn release_spare_lenders(&mut self) {
        self.spare.iter().for_each(|(_, lender)| lender.exit(0));
        while let Some((_, lender)) = self.spare.pop() {
            // SAFETY: the thread is joinable, and the program has given up its handle.
            unsafe { next!(pthread_join(lender.handle, 0) -> i32) };
        }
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
    /// Adds a runnable thread that will go on at `context`, on this lender's stack.
    pub(super) fn add(&mut self, carrier: &Carrier, lender: Lender, context: Context) -> Id {
        let id = self.model.spawn();
        // SAFETY: the lender is parked, and does not use its slots.
        let slots = unsafe { &*tls::slots_at(context.thread_pointer) };
        slots.bubble.set(std::ptr::from_ref(carrier) as usize);
        slots.id.set(id);
        if self.all.len() == id {
            self.all.push(Thread::default());
        }
        self.state[id] = Thread {
            context,
            lender: Some(lender),
            handle: lender.handle,
            thread_id: lender.id,
            short_name: self.state[self.model.current].short_name,
            ..Thread::default()
        };
        id
    }

    /// The thread of this bubble that has this handle.
    ///
    /// # Safety
    /// The handle is of a thread that is alive or joinable.
    pub unsafe fn find(&self, handle: libc::pthread_t) -> Option<Id> {
        let has_it = |&id: &Id| self.model.threads.get(id).is_some() && self[id].handle == handle;
        // SAFETY: the caller's promise keeps its thread-locals mapped.
        let likely = unsafe { (*tls::slots_at(tls::thread_pointer_of(handle))).id.get() };
        std::iter::once(likely).chain(0..self.all.len()).find(has_it)
    }

    pub fn find_by_thread_id(&self, thread_id: i32) -> Option<Id> {
        self.model.threads.iter().map(|(id, _)| id).find(|&id| self[id].thread_id == thread_id)
    }

    /// Notes that a thread outside joins or detaches this one. Returns it if it has ended.
    pub(super) fn claim(&mut self, handle: libc::pthread_t) -> Option<Id> {
        let has_it = |&(id, _): &(Id, _)| id != ROOT && self.state[id].handle == handle;
        let (id, thread) = self.model.threads.iter().find(has_it)?;
        self.state[id].is_claimed = true;
        (thread.state == State::Ended).then_some(id)
    }

    /// Ends the current thread. Returns whether its lender is to be given back at once.
    pub(super) fn end(&mut self, result: usize) -> bool {
        let thread = &mut self.state.all[self.model.current];
        thread.result = result;
        self.state.cancellations -= u32::from(std::mem::take(&mut thread.is_cancelled));
        if thread.lender.is_some_and(|lender| lender.holds_robust_mutex()) {
            thread.reusable = None;
        }
        self.model.end();
        thread.is_detached || thread.is_claimed || thread.reusable.is_none()
    }

    /// Gives back the lender of a thread that has ended, unless a join is still to come for it.
    pub fn reap(&mut self, id: Id) {
        let thread = &mut self.state.all[id];
        let is_forgotten = thread.is_detached || thread.is_claimed;
        if let Some(lender) = thread.lender.take() {
            match thread.reusable {
                Some(size) if !thread.is_claimed && self.state.spare.len() < MOST_SPARE_LENDERS => {
                    self.state.spare.push((size, lender));
                }
                reusable => {
                    lender.exit(thread.result);
                    // Its stack may be the program's, and its robust mutexes are released last.
                    if reusable.is_none() && !lender.await_exit(LOCK_LIMIT) {
                        give_up(false);
                    }
                    thread.reusable = None;
                }
            }
        }
        if !is_forgotten {
            return;
        }
        if thread.reusable.is_none() && !thread.is_claimed {
            // SAFETY: the thread is still joinable, and the program has given up its handle.
            unsafe { next!(pthread_detach(thread.handle) -> i32) };
        }
        let past = (self.model.threads.remove(id).number, std::mem::take(&mut thread.name));
        let Threads { past_names, forgotten, .. } = &mut self.state;
        if past.1.is_empty() {
            return;
        }
        if past_names.len() < self.model.log.capacity {
            past_names.push(past);
        } else {
            past_names[*forgotten % self.model.log.capacity] = past;
        }
        *forgotten = forgotten.wrapping_add(1);
    }
}
