//! Each thread's signal state, and which thread gets a signal.
//!
//! The kernel sees one thread, so its mask blocks only what every thread blocks. The engine picks
//! the receiver of a signal, and raises it again when that thread next leaves the engine.

mod delivery;
mod masks;
mod pending;
mod readers;

use crate::engine::Part;
use crate::engine::carrier::Carrier;
use crate::heap::List;
use crate::model::{Id, ROOT};
use crate::sys::actions::{RESERVED, bit};
use crate::sys::{kernel, signals, traps};
use libc::stack_t;
use pending::Pending;
pub use pending::is_routed;

#[derive(Clone, Copy)]
struct ThreadSignals {
    mask: u64,
    /// The mask to go back to once a call that replaced it has had its signal handled.
    saved_mask: Option<u64>,
    /// What it waits for in `sigwait`.
    awaited: u64,
    alternate_stack: stack_t,
}

impl ThreadSignals {
    const fn with(mask: u64) -> Self {
        Self { mask, saved_mask: None, awaited: 0, alternate_stack: signals::NO_ALTERNATE_STACK }
    }
}

pub struct Signals {
    carrier: &'static Carrier,
    /// By [`Id`].
    threads: List<ThreadSignals>,
    pending: List<Pending>,
    /// The signals that some `signalfd` reads.
    readable: u64,
    /// The current thread's pending signals that are with the kernel, for a `signalfd` to read.
    lent: List<Pending>,
    /// The signals that every thread blocks.
    common_mask: u64,
    /// Where to start looking for a thread that blocks nothing: the last one found.
    cursor: Id,
}

impl Signals {
    pub fn new(carrier: &'static Carrier) -> Self {
        Self {
            carrier,
            threads: List::new(),
            pending: List::new(),
            readable: 0,
            lent: List::new(),
            common_mask: 0,
            cursor: ROOT,
        }
    }

    pub fn restart(&mut self) {
        let mask = kernel::swap_mask(None);
        self.carrier.note_kernel_mask(mask);
        self.threads.clear();
        self.threads.push(ThreadSignals::with(mask));
        (self.readable, self.cursor, self.common_mask) = (0, ROOT, mask & !RESERVED);
        self.set_kernel_mask(self.common_mask);
    }

    /// Gives the root its own mask, and the signals that are still its.
    pub fn release(&mut self) {
        if !self.lent.is_empty() {
            self.take_back();
        }
        let mask = self.threads[ROOT].mask;
        if mask & RESERVED != 0 {
            traps::release_counter();
        }
        self.set_kernel_mask(mask);
        while !self.pending.is_empty() {
            let Pending { target, info } = self.pending.remove(0);
            if target.is_none_or(|id| id == ROOT) && mask & bit(info.si_signo) != 0 {
                signals::queue(self.carrier.thread_id(), &info);
            }
        }
    }
}

impl Part<'_, Signals> {
    /// Adds a new thread. With no `mask` of its own, it has the current thread's.
    pub(in crate::engine) fn admit(&mut self, id: Id, mask: Option<u64>, alternate_stack: stack_t) {
        let state = ThreadSignals { alternate_stack, ..ThreadSignals::with(self.mask()) };
        let threads = &mut self.state.threads;
        if threads.len() == id {
            threads.push(state)
        } else {
            threads[id] = state
        }
        if let Some(mask) = mask {
            self.state.set_mask_of(id, mask);
        }
    }

    /// The current thread has ended. It takes no more signals, and those that were for it are lost.
    pub fn end_thread(&mut self) {
        self.set_own_mask(!0);
        let id = self.model.current;
        self.state.pending.retain(|pending| pending.target != Some(id));
    }

    /// The mask and the alternate stack that the current thread is to have outside the bubble.
    pub fn for_moving_out(&self) -> (u64, stack_t) {
        let own = &self.threads[self.model.current];
        (own.saved_mask.unwrap_or(own.mask), own.alternate_stack)
    }

    /// The current thread's alternate stack. The kernel is told of it only for a delivery.
    pub fn alternate_stack(&self) -> stack_t {
        self.threads[self.model.current].alternate_stack
    }

    /// # Safety
    /// The stack is disabled, or stays mapped for as long as it is set.
    pub unsafe fn set_alternate_stack(&mut self, stack: stack_t) {
        self.state.threads[self.model.current].alternate_stack = stack;
    }
}
