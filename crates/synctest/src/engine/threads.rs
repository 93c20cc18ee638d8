//! The life of a bubble's thread: its start, its end, and the return of its lender.

use super::block::Errand;
use super::gate::{enter, leave, with_engine};
use super::state::Engine;
use crate::event::{ThreadNumber, Wait, Waker};
use crate::heap::List;
use crate::model::{Id, ROOT, State};
use crate::sys::arch::{self, Context};
use crate::sys::kernel::{self, raw, zeroed};
use crate::sys::lender::{self, EXTRA_STACK, Lender};
use crate::sys::next::next;
use crate::sys::{destructors, objects, tls};
use std::sync::atomic::Ordering::SeqCst;

pub type Routine = unsafe extern "C-unwind" fn(usize) -> usize;

/// `PTHREAD_CANCELED`.
pub const CANCELLED: usize = usize::MAX;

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

    /// Whether the current thread, `id`, is to act on a cancellation now.
    pub fn take_cancellation(&mut self, id: Id, at_cancellation_point: bool) -> bool {
        let is_due = self.hosts[id].is_cancelled && self.is_cancellable(id, at_cancellation_point);
        if is_due {
            self.hosts[id].is_cancelled = false;
            self.cancellations -= 1;
        }
        is_due
    }

    /// Whether a cancellation must end this wait of thread `id`.
    pub fn is_cancelling(&self, id: Id, wait: Wait) -> bool {
        use Wait::{Barrier, Bubble, Futex, Idle, Mutex, Once, RwLock, Spin};
        let is_cancellation_point =
            !matches!(wait, Futex | Mutex | RwLock | Barrier | Once | Idle | Spin | Bubble);
        self.hosts[id].is_cancelled
            && wait != Bubble
            && self.is_cancellable(id, is_cancellation_point)
    }

    fn is_cancellable(&self, id: Id, at_cancellation_point: bool) -> bool {
        let (mut state, mut kind, mut unused) = (0, 0, 0);
        // SAFETY: the thread is the caller or is stopped. Each setting is put back as it was.
        unsafe {
            arch::as_thread(self.hosts[id].context.thread_pointer, || {
                next!(pthread_setcancelstate(0, &raw mut state) -> i32);
                next!(pthread_setcancelstate(state, &raw mut unused) -> i32);
                next!(pthread_setcanceltype(0, &raw mut kind) -> i32);
                next!(pthread_setcanceltype(kind, &raw mut unused) -> i32);
            });
        }
        state == 0 && (at_cancellation_point || kind != 0)
    }

    pub fn release_spare_lenders(&mut self) {
        self.spare.iter().for_each(|(_, lender)| lender.exit(0));
        while let Some((_, lender)) = self.spare.pop() {
            // SAFETY: the thread is joinable, and the program has given up its handle.
            unsafe { next!(pthread_join(lender.handle, 0) -> i32) };
        }
    }
}

/// The attributes to start a lender with, whether the thread is detached, and its stack size if
/// nothing else about it is special.
unsafe fn study(given: *const libc::pthread_attr_t) -> (libc::pthread_attr_t, bool, Option<usize>) {
    // SAFETY: `given` is null or valid. The copy is only read, and `plain` owns no memory.
    unsafe {
        let mut plain: libc::pthread_attr_t = zeroed();
        libc::pthread_attr_init(&raw mut plain);
        let mut attributes = if given.is_null() { plain } else { *given };
        let (mut detached, mut base, mut size) = (0, std::ptr::null_mut(), 0);
        next!(pthread_attr_getdetachstate(&raw const attributes, &raw mut detached) -> i32);
        libc::pthread_attr_setdetachstate(&raw mut attributes, libc::PTHREAD_CREATE_JOINABLE);
        libc::pthread_attr_getstack(&raw const attributes, &raw mut base, &raw mut size);
        if (base as usize).wrapping_add(size) == 0 {
            libc::pthread_attr_getstacksize(&raw const attributes, &raw mut size);
            size = size.saturating_add(EXTRA_STACK);
            libc::pthread_attr_setstacksize(&raw mut attributes, size);
            libc::pthread_attr_setstacksize(&raw mut plain, size);
        }
        let bytes = |attributes| {
            std::mem::transmute::<libc::pthread_attr_t, [u8; size_of::<libc::pthread_attr_t>()]>(
                attributes,
            )
        };
        let is_plain = bytes(attributes) == bytes(plain);
        (attributes, detached == libc::PTHREAD_CREATE_DETACHED, is_plain.then_some(size))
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
        let (attributes, is_detached, reusable) = unsafe { study(attributes) };
        let spare = self.threads.spare.iter().rposition(|&(size, _)| Some(size) == reusable);
        let lender = match spare {
            Some(index) => self.threads.spare.remove(index as u32).1,
            // SAFETY: `study` made the attributes joinable.
            None => unsafe { Lender::start(&raw const attributes) }?,
        };
        let (id, context) = (self.model.spawn(), lender.context(begin));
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
                    if reusable.is_none() {
                        lender.await_exit();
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

    /// Hands every thread but the root to its lender. One that has not ended lives on there.
    pub(super) fn evict_all(&mut self) {
        for &id in self.model.threads.indices().iter().skip(1) {
            if self.model.threads[id].state != State::Ended {
                self.model.interrupt(id, Waker::Signal);
                self.errand = Errand::Evict;
                self.carrier.call_attention();
                self.switch(id);
                self.errand = Errand::None;
            }
            let host = &mut self.threads.hosts[id];
            if host.is_detached {
                // SAFETY: the thread is still joinable, and the program has given up its handle.
                unsafe { next!(pthread_detach(host.handle) -> i32) };
            }
            match (host.lender.take(), self.model.threads[id].state) {
                (Some(lender), State::Ended) => lender.exit(host.result),
                (Some(lender), _) => lender.take_over(host.context.stack_pointer),
                (None, _) => {}
            }
        }
    }

    /// The last thing that a leftover does in the bubble. It returns on its lender.
    pub(super) fn move_out(&mut self) {
        let id = self.model.current;
        let own = self.world.signals.threads[id];
        let name = self.threads.hosts[id].short_name;
        let from = &raw mut self.threads.hosts[id].context.stack_pointer;
        let root = self.threads.hosts[ROOT].context;
        self.model.current = ROOT;
        // SAFETY: the root is stopped in `evict_all`. The engine is not used after the switch. The
        // alternate stack is the one that this thread set, and the name ends in NUL.
        unsafe {
            arch::set_thread_pointer(root.thread_pointer);
            arch::switch_stacks(from, root.stack_pointer, std::ptr::from_mut(self).cast());
            kernel::swap_alternate_stack(Some(&own.alternate_stack));
            if name[0] != 0 {
                raw!(SYS_prctl, libc::PR_SET_NAME, name.as_ptr());
            }
        }
        kernel::swap_mask(Some(own.saved_mask.unwrap_or(own.mask)));
    }
}

/// glibc's `_pthread_cleanup_buffer`, with what the routine needs after it.
#[repr(C)]
struct Cleanup {
    buffer: [usize; 4],
    lender: Lender,
}

thread_local! {
    /// What the calling thread gave to `pthread_exit`.
    static EXIT_RESULT: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// The first frame of every thread but the root.
extern "C" fn begin() -> ! {
    let carrier = super::Carrier::current().expect("`spawn` set the slot");
    // SAFETY: this thread has just been switched to, with the gate closed.
    let engine = unsafe { carrier.engine() };
    let host = &mut engine.threads.hosts[engine.model.current];
    let (Some((routine, argument)), Some(lender)) = (host.start.take(), host.lender) else {
        unreachable!("`spawn` set both")
    };
    let is_reused = host.is_reused;
    carrier.gate.store(1, SeqCst);
    if is_reused {
        objects::reset_thread_locals();
        lender::reset_libc_state();
    }
    // SAFETY: the buffer stays in this frame, which is never left. The program gave this routine
    // for this argument.
    unsafe {
        with_engine(|_| ());
        let mut cleanup = Cleanup { buffer: [0; 4], lender };
        next!(_pthread_cleanup_push(&raw mut cleanup, unwound as *const (), &raw const cleanup) -> ());
        let result = call(routine, argument);
        next!(_pthread_cleanup_pop(&raw mut cleanup, 0) -> ());
        finish(lender, result)
    }
}

/// Calls the routine from a frame that `pthread_exit` may unwind through, up to the buffer.
#[inline(never)]
unsafe fn call(routine: Routine, argument: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { routine(argument) }
}

/// `pthread_exit` has unwound the thread. Left to itself it would jump into the parked lender.
unsafe extern "C" fn unwound(cleanup: *const Cleanup) {
    // glibc has marked the thread as exiting, so it cannot serve again.
    with_engine(|engine| engine.threads.hosts[engine.model.current].reusable = None);
    // SAFETY: the unwinder runs on top of the frames that it has passed, so `begin`'s is intact.
    unsafe { finish((*cleanup).lender, EXIT_RESULT.get()) }
}

unsafe fn finish(lender: Lender, result: usize) -> ! {
    // SAFETY: the thread's routine has ended, and its lender has it if the bubble does not.
    unsafe {
        destructors::run();
        match enter() {
            Some(engine) => engine.end_thread(result),
            None => lender.go_home(result),
        }
    }
}

/// `pthread_exit`, for any thread.
pub fn exit_thread(result: usize) -> ! {
    EXIT_RESULT.set(result);
    // The root is on the carrier's own stack. Its real exit would end all the others, so it waits.
    while let Some(engine) = enter() {
        let has_company = engine.model.current == ROOT && engine.await_last_thread();
        if engine.model.current == ROOT && !has_company {
            engine.carrier.set_gate(true);
            std::process::exit(0);
        }
        leave(engine);
        if !has_company {
            break;
        }
    }
    // SAFETY: no frame of the engine is on this stack but those without destructors.
    unsafe { next!(pthread_exit(result) -> ()) };
    unreachable!("pthread_exit does not return")
}

impl Engine {
    /// Blocks until some other thread ends. Returns false if there is none.
    fn await_last_thread(&mut self) -> bool {
        let living = self
            .model
            .threads
            .iter()
            .find(|(id, thread)| *id != ROOT && thread.state != State::Ended);
        let Some((id, number)) = living.map(|(id, thread)| (id, thread.number)) else {
            return false;
        };
        self.block(&crate::model::Block::new(
            Wait::Join(number),
            crate::model::Key::end_of(id),
            crate::model::Deadline::NONE,
        ));
        true
    }
}
