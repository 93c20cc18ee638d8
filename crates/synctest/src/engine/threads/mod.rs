//! The life of a bubble's thread: its start, its end, and the return of its lender.

mod cancellation;
mod eviction;
mod frames;

pub use cancellation::CANCELLED;
pub use frames::exit_thread;

use super::block::Errand;
use super::state::Engine;
use super::watchdog::{LOCK_LIMIT, give_up};
use crate::event::ThreadNumber;
use crate::heap::List;
use crate::model::{Id, ROOT, State};
use crate::sys::arch::{self, Context};
use crate::sys::lender::{self, Lender};
use crate::sys::next::next;
use crate::sys::tls;

pub type Routine = unsafe extern "C-unwind" fn(usize) -> usize;

/// Starting a real thread takes twenty times as long as using one again.
const MOST_SPARE_LENDERS: u32 = 128;

/// What the engine keeps for a thread, beside the model's record.
#[derive(Default)]
pub struct Host {
    pub context: Context,
    /// The root has none.
    pub lender: Option<Lender>,
    pub handle: libc::pthread_t,
    pub thread_id: i32,
    pub name: List<u8>,
    /// Its stack size, if its lender can serve another thread afterwards.
    pub reusable: Option<usize>,
    is_reused: bool,
    start: Option<(Routine, usize)>,
    pub result: usize,
    pub is_detached: bool,
    /// A thread outside the bubble joins or detaches it, so its lender must really exit.
    pub is_claimed: bool,
    pub is_cancelled: bool,
    pub has_yielded: bool,
    pub next_probe: super::probe::NextProbe,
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
    pub hosts: List<Host>,
    spare: List<(usize, Lender)>,
    /// The names of the latest threads to have been forgotten, as a ring.
    pub past_names: List<(ThreadNumber, List<u8>)>,
    forgotten: u32,
    /// How many threads have a cancellation pending.
    pub cancellations: u32,
}

impl Host {
    pub fn has_started(&self) -> bool {
        self.start.is_none()
    }
}

impl Threads {
    pub fn restart(&mut self, thread_id: i32) {
        self.hosts.clear();
        self.past_names.clear();
        (self.forgotten, self.cancellations) = (0, 0);
        let context = Context { stack_pointer: 0, thread_pointer: arch::thread_pointer() };
        // SAFETY: `pthread_self` has no preconditions.
        let handle = unsafe { libc::pthread_self() };
        self.hosts.push(Host { context, handle, thread_id, ..Host::default() });
    }

    pub fn name(&self, id: Id) -> Option<String> {
        let host = &self.hosts[id];
        if !host.name.is_empty() {
            Some(String::from_utf8_lossy(&host.name).into_owned())
        } else if id == ROOT {
            // SAFETY: the root is the caller or is stopped, and std finds its thread afresh.
            unsafe {
                arch::as_thread(host.context.thread_pointer, || {
                    std::thread::current().name().map(String::from)
                })
            }
        } else {
            None
        }
    }

    pub fn release_spare_lenders(&mut self) {
        self.spare.iter().for_each(|(_, lender)| lender.exit(0));
        while let Some((_, lender)) = self.spare.pop() {
            // SAFETY: the thread is joinable, and the program has given up its handle.
            unsafe { next!(pthread_join(lender.handle, 0) -> i32) };
        }
    }
}

impl Engine {
    /// Adds a runnable thread, or gives the `errno` of `pthread_create`.
    ///
    /// # Safety
    /// As for `pthread_create`.
    pub unsafe fn spawn(
        &mut self,
        attributes: *const libc::pthread_attr_t,
        routine: Routine,
        argument: usize,
    ) -> Result<Id, i32> {
        // SAFETY: the caller's promise.
        let (attributes, is_detached, reusable) = unsafe { lender::study(attributes) };
        let spare = self.threads.spare.iter().rposition(|&(size, _)| Some(size) == reusable);
        let lender = match spare {
            Some(index) => self.threads.spare.remove(index as u32).1,
            None => {
                // SAFETY: `study` made the attributes joinable.
                unsafe { Lender::start(&raw const attributes, |create| self.call_out(create)) }?
            }
        };
        let (id, context) = (self.model.spawn(), lender.context(frames::begin));
        // SAFETY: the lender is parked, and does not use its slots.
        let slots = unsafe { &mut *tls::slots_at(context.thread_pointer) };
        (slots.bubble, slots.id) = (std::ptr::from_ref(self.carrier) as usize, id);
        if self.threads.hosts.len() == id {
            self.threads.hosts.push(Host::default());
        }
        self.threads.hosts[id] = Host {
            context,
            lender: Some(lender),
            handle: lender.handle,
            thread_id: lender.id,
            reusable,
            is_reused: spare.is_some(),
            start: Some((routine, argument)),
            is_detached,
            short_name: self.threads.hosts[self.model.current].short_name,
            ..Host::default()
        };
        self.world.signals.inherit(self.model.current, id);
        self.carrier.note_progress();
        Ok(id)
    }

    /// Runs `create` as the program's own code, because the allocator's lock may be with a thread that
    /// has been preempted. The new thread inherits a mask that keeps the program's signals from it.
    fn call_out(&mut self, create: &mut dyn FnMut() -> i32) -> i32 {
        self.world.signals.hold_back();
        self.model.call_outs += 1;
        // Other threads may use the engine meanwhile, and passing it on tells the compiler so.
        let carrier = std::hint::black_box(&mut *self).carrier;
        carrier.set_gate(true);
        let result = create();
        carrier.set_gate(false);
        self.model.call_outs -= 1;
        let mask = self.world.signals.threads[self.model.current].mask;
        self.world.signals.set_mask(&self.model, mask);
        result
    }

    /// The thread of this bubble that has this handle.
    ///
    /// # Safety
    /// The handle is of a thread that is alive or joinable.
    pub unsafe fn find(&self, handle: libc::pthread_t) -> Option<Id> {
        let has_it = |&id: &Id| {
            self.model.threads.get(id).is_some() && self.threads.hosts[id].handle == handle
        };
        // SAFETY: the caller's promise keeps its thread-locals mapped.
        let likely = unsafe { (*tls::slots_at(tls::thread_pointer_of(handle))).id };
        std::iter::once(likely).chain(0..self.threads.hosts.len()).find(has_it)
    }

    pub fn find_by_thread_id(&self, thread_id: i32) -> Option<Id> {
        self.model
            .threads
            .iter()
            .map(|(id, _)| id)
            .find(|&id| self.threads.hosts[id].thread_id == thread_id)
    }

    /// Lets the threads go that have been joined or detached from outside the bubble.
    pub(super) fn honour_claims(&mut self) {
        while let Some(handle) = self.world.sharing.claims.pop() {
            let has_it = |&(id, _): &(Id, _)| id != ROOT && self.threads.hosts[id].handle == handle;
            let Some((id, thread)) = self.model.threads.iter().find(has_it) else { continue };
            self.threads.hosts[id].is_claimed = true;
            if thread.state == State::Ended && id == self.model.current {
                self.errand = Errand::Reap(id);
                self.switch(self.runner);
            } else if thread.state == State::Ended {
                self.reap(id);
            }
        }
    }

    fn end_thread(&mut self, result: usize) -> ! {
        let id = self.model.current;
        let host = &mut self.threads.hosts[id];
        host.result = result;
        self.threads.cancellations -= u32::from(std::mem::take(&mut host.is_cancelled));
        if host.lender.is_some_and(|lender| lender.holds_robust_mutex()) {
            host.reusable = None;
        }
        self.model.end();
        self.world.signals.forget(&self.model, id);
        self.carrier.note_progress();
        let host = &self.threads.hosts[id];
        if host.is_detached || host.is_claimed || host.reusable.is_none() {
            self.errand = Errand::Reap(id);
            self.switch(self.runner);
        } else {
            self.schedule();
        }
        unreachable!("nothing switches back to an ended thread")
    }

    /// Gives back the lender of a thread that has ended, unless a join is still to come for it.
    pub fn reap(&mut self, id: Id) {
        let host = &mut self.threads.hosts[id];
        let is_forgotten = host.is_detached || host.is_claimed;
        if let Some(lender) = host.lender.take() {
            match host.reusable {
                Some(size) if !host.is_claimed && self.threads.spare.len() < MOST_SPARE_LENDERS => {
                    self.threads.spare.push((size, lender));
                }
                reusable => {
                    lender.exit(host.result);
                    // Its stack may be the program's, and its robust mutexes are released last.
                    if reusable.is_none() && !lender.await_exit(LOCK_LIMIT) {
                        give_up(self.carrier);
                    }
                    host.reusable = None;
                }
            }
        }
        if !is_forgotten {
            return;
        }
        if host.reusable.is_none() && !host.is_claimed {
            // SAFETY: the thread is still joinable, and the program has given up its handle.
            unsafe { next!(pthread_detach(host.handle) -> i32) };
        }
        let past = (self.model.threads.remove(id).number, std::mem::take(&mut host.name));
        let Threads { past_names, forgotten, .. } = &mut self.threads;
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
