//! Each thread's signal state, and which thread gets a signal.
//!
//! The kernel sees one thread, so its mask blocks only what every thread blocks. The engine picks
//! the receiver of a signal, and raises it again when that thread next leaves the engine.

use crate::engine::Part;
use crate::engine::carrier::Carrier;
use crate::event::Waker;
use crate::heap::List;
use crate::model::{Id, Model, ROOT, State};
use crate::sys::actions::{Action, RESERVED, bit};
use crate::sys::kernel::{self, zeroed};
use crate::sys::next::next;
use crate::sys::traps;
use libc::siginfo_t;

/// The `si_errno` of a signal that has found its thread.
pub const DELIVERY: i32 = 0x5379;
/// A handler's calls go through the engine, so on a smaller stack it gets the carrier's instead.
const SMALLEST_ALTERNATE_STACK: usize = 64 << 10;
const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP) | bit(32) | bit(33);
const FIRST_REAL_TIME_SIGNAL: i32 = 32;

#[derive(Clone, Copy)]
pub struct ThreadSignals {
    pub mask: u64,
    /// The mask to go back to once a call that replaced it has had its signal handled.
    pub saved_mask: Option<u64>,
    /// What it waits for in `sigwait`.
    pub awaited: u64,
    pub alternate_stack: libc::stack_t,
    /// How many handlers it is inside.
    pub handlers: u32,
}

impl ThreadSignals {
    const fn with(mask: u64) -> Self {
        let alternate_stack =
            libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        Self { mask, saved_mask: None, awaited: 0, alternate_stack, handlers: 0 }
    }
}

struct Pending {
    /// `None` if it is for the whole process.
    target: Option<Id>,
    info: siginfo_t,
}

/// A signal for the calling thread, to be raised once the gate is open.
pub struct Delivery {
    info: siginfo_t,
    carrier: i32,
    process: i32,
    alternate_stack: Option<libc::stack_t>,
}

impl Delivery {
    /// Makes its calls from libc, where they do not trap.
    pub fn run(mut self) {
        self.info.si_errno = DELIVERY;
        let (info, errno) = (&raw const self.info, kernel::errno());
        // SAFETY: the details are whole, and the alternate stack is the one that this thread set.
        unsafe {
            let mut carriers: libc::stack_t = zeroed();
            let swapped = self.alternate_stack.as_ref().is_some_and(|own| {
                next!(syscall(libc::SYS_sigaltstack, std::ptr::from_ref(own), &raw mut carriers) -> isize) == 0
            });
            next!(syscall(libc::SYS_rt_tgsigqueueinfo, self.process, self.carrier, self.info.si_signo, info) -> isize);
            if swapped && Carrier::current().is_some() {
                next!(syscall(libc::SYS_sigaltstack, &raw const carriers, 0) -> isize);
            }
        }
        kernel::set_errno(errno);
    }
}

pub struct Signals {
    carrier: &'static Carrier,
    /// By [`Id`].
    pub threads: List<ThreadSignals>,
    pending: List<Pending>,
    /// Once there is a `signalfd`, blocked signals wait in the kernel, where it reads them.
    has_reader: bool,
    /// Where to start looking for a thread that blocks nothing: the last one found.
    cursor: Id,
}

impl Signals {
    pub fn new(carrier: &'static Carrier) -> Self {
        Self {
            carrier,
            threads: List::new(),
            pending: List::new(),
            has_reader: false,
            cursor: ROOT,
        }
    }

    pub fn restart(&mut self) {
        let mask = kernel::swap_mask(None);
        self.carrier.note_kernel_mask(mask);
        self.threads.clear();
        self.threads.push(ThreadSignals::with(mask));
        (self.has_reader, self.cursor) = (false, ROOT);
        self.set_kernel_mask(mask & !RESERVED);
    }

    /// Gives the root its own mask, and the signals that are still its.
    pub fn release(&mut self) {
        let mask = self.threads[ROOT].mask;
        if mask & RESERVED != 0 {
            traps::release_counter();
        }
        self.set_kernel_mask(mask);
        while let Some(Pending { target, info }) = self.pending.pop() {
            if target.is_none_or(|id| id == ROOT) && mask & bit(info.si_signo) != 0 {
                kernel::queue_signal(self.carrier.thread_id(), &info);
            }
        }
    }

    pub fn inherit(&mut self, parent: Id, child: Id) {
        let state = ThreadSignals::with(self.threads[parent].mask);
        if self.threads.len() == child {
            self.threads.push(state)
        } else {
            self.threads[child] = state
        }
    }

    pub fn forget(&mut self, model: &Model, id: Id) {
        self.pending.retain(|pending| pending.target != Some(id));
        self.set_mask(model, !0);
    }

    /// Sets the current thread's mask.
    pub fn set_mask(&mut self, model: &Model, mask: u64) {
        self.threads[model.current].mask = mask & !UNBLOCKABLE;
        let (mut common, count) = (!RESERVED, self.threads.len());
        for _ in 0..count {
            common &= self.threads[self.cursor].mask;
            if common == 0 {
                break;
            }
            self.cursor = (self.cursor + 1) % count;
        }
        self.set_kernel_mask(common);
    }

    /// Leaves the program's signals with the kernel, until the next [`Self::set_mask`].
    pub fn hold_back(&mut self) {
        self.set_kernel_mask(!RESERVED & !UNBLOCKABLE);
    }

    #[inline(always)]
    fn set_kernel_mask(&mut self, mask: u64) {
        if self.carrier.kernel_mask() != mask {
            self.carrier.note_kernel_mask(mask);
            kernel::swap_mask(Some(mask));
        }
    }

    /// Routes the signals that came while the engine was running.
    #[cold]
    pub fn collect(&mut self, model: &mut Model) {
        while let Some(info) = self.carrier.caught.pop() {
            self.route(model, info);
        }
    }

    /// Routes a signal that the kernel gave to the carrier.
    pub fn route(&mut self, model: &mut Model, mut info: siginfo_t) {
        let was_routed = info.si_errno == DELIVERY;
        let is_own = was_routed
            || info.si_code == libc::SI_TKILL
            || matches!(info.si_signo, libc::SIGPIPE | libc::SIGXFSZ);
        info.si_errno = 0;
        let is_alive = model.threads[model.current].state != State::Ended;
        self.post(model, (is_own && is_alive).then_some(model.current), info);
    }

    /// Sends a signal to one thread, or to the first that takes it.
    pub fn post(&mut self, model: &mut Model, target: Option<Id>, info: siginfo_t) {
        let signal = info.si_signo;
        let takes =
            |&id: &Id| (!self.threads[id].mask | self.threads[id].awaited) & bit(signal) != 0;
        let receiver = match target {
            Some(id) => Some(id).filter(takes),
            None => (0..self.threads.len()).find(takes),
        };
        let is_for_kernel = match receiver {
            Some(id) => {
                self.threads[id].awaited & bit(signal) == 0 && !Action::of(signal).is_handled()
            }
            None => self.has_reader && self.carrier.kernel_mask() & bit(signal) != 0,
        };
        if is_for_kernel {
            if receiver.is_none() || RESERVED & bit(signal) == 0 {
                return kernel::queue_signal(self.carrier.thread_id(), &info);
            } else if signal == libc::SIGURG || Action::of(signal).handler == libc::SIG_IGN {
                return;
            }
        }
        let target = receiver.or(target);
        let is_same =
            |pending: &Pending| pending.target == target && pending.info.si_signo == signal;
        if signal >= FIRST_REAL_TIME_SIGNAL || !self.pending.iter().any(is_same) {
            self.pending.push(Pending { target, info });
        }
        self.carrier.call_attention();
        if let Some(id) = receiver {
            model.interrupt(id, Waker::Signal);
        }
    }

    /// A `signalfd` has been made.
    pub fn note_reader(&mut self) {
        self.has_reader = true;
        let (mask, carrier) = (self.carrier.kernel_mask(), self.carrier.thread_id());
        self.pending.retain(|Pending { info, .. }| {
            let is_blocked = mask & bit(info.si_signo) != 0;
            if is_blocked {
                kernel::queue_signal(carrier, info);
            }
            !is_blocked
        });
    }

    pub fn has_timer_pending(&self, signal: i32, value: usize) -> bool {
        // SAFETY: a timer's details have a value.
        let has_value = |info: &siginfo_t| unsafe { info.si_value() }.sival_ptr as usize == value;
        self.pending.iter().any(|Pending { info, .. }| {
            (info.si_signo, info.si_code) == (signal, libc::SI_TIMER) && has_value(info)
        })
    }

    pub fn discard(&mut self, signal: i32) {
        self.pending.retain(|pending| pending.info.si_signo != signal);
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// The pending signals in `set` that thread `id` could take, with their places.
    fn matching(&self, id: Id, set: u64) -> impl Iterator<Item = (u32, i32)> {
        let is_for = move |pending: &Pending| pending.target.is_none_or(|target| target == id);
        let all = (0..).zip(self.pending.iter()).filter(move |(_, pending)| is_for(pending));
        all.map(|(index, pending)| (index, pending.info.si_signo))
            .filter(move |&(_, signal)| set & bit(signal) != 0)
    }

    pub fn pending_for(&self, id: Id) -> u64 {
        self.matching(id, !0).fold(0, |set, (_, signal)| set | bit(signal))
    }

    pub fn is_deliverable(&self, id: Id) -> bool {
        self.pending_for(id) & (!self.threads[id].mask | self.threads[id].awaited) != 0
    }

    /// Whether every signal that the thread is about to handle asks for calls to be restarted.
    pub fn restarts_calls(&self, id: Id) -> bool {
        self.matching(id, !self.threads[id].mask)
            .all(|(_, signal)| Action::of(signal).flags & libc::SA_RESTART != 0)
    }

    pub fn take(&mut self, id: Id, set: u64) -> Option<siginfo_t> {
        let (index, _) = self.matching(id, set).min_by_key(|&(_, signal)| signal)?;
        Some(self.pending.remove(index).info)
    }

    pub fn take_if_receiver(&mut self, id: Id, signal: i32) -> Option<siginfo_t> {
        self.take(id, bit(signal) & !self.threads[id].mask)
    }

    pub fn take_delivery(&mut self, id: Id) -> Option<Delivery> {
        let info = self.take(id, !self.threads[id].mask)?;
        let own = self.threads[id].alternate_stack;
        let uses_own = Action::of(info.si_signo).flags & libc::SA_ONSTACK != 0
            && own.ss_flags & libc::SS_DISABLE == 0
            && own.ss_size >= SMALLEST_ALTERNATE_STACK;
        let (carrier, process) = (self.carrier.thread_id(), kernel::process_id());
        Some(Delivery { info, carrier, process, alternate_stack: uses_own.then_some(own) })
    }
}

impl Part<'_, Signals> {
    /// Sets the current thread's mask.
    pub fn set_own_mask(&mut self, mask: u64) {
        self.state.set_mask(self.model, mask);
    }
}
