//! Getting a signal to its handler, on the thread that it is for.

use super::Signals;
use super::pending::{ROUTED, is_routed};
use crate::engine::Part;
use crate::engine::carrier::Carrier;
use crate::sys::actions::{Action, bit};
use crate::sys::kernel;
use crate::sys::next::next;
use crate::sys::signals::{NO_ALTERNATE_STACK, SS_AUTODISARM};
use libc::{siginfo_t, stack_t};

/// A handler's calls go through the engine, so on a smaller stack it gets the carrier's instead.
const SMALLEST_ALTERNATE_STACK: usize = 64 << 10;

/// A signal for the calling thread, to be raised once the gate is open.
pub struct Delivery {
    info: siginfo_t,
    carrier: i32,
    process: i32,
    alternate_stack: Option<stack_t>,
}

impl Delivery {
    /// Makes its calls from libc, where they do not trap.
    pub fn run(mut self) {
        self.info.si_errno = ROUTED;
        let (info, errno) = (&raw const self.info, kernel::errno());
        let mut carriers = NO_ALTERNATE_STACK;
        // SAFETY: the details are whole, and the alternate stack is the one that this thread set.
        unsafe {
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

impl Part<'_, Signals> {
    /// Takes the next signal that the current thread is to handle.
    pub(in crate::engine) fn take_delivery(&mut self) -> Option<Delivery> {
        self.state.collect(self.model);
        let (id, mask) = (self.model.current, self.mask());
        let info = self.state.take(id, !mask)?.info;
        let own = self.alternate_stack();
        let uses_own = Action::of(info.si_signo).flags & libc::SA_ONSTACK != 0
            && own.ss_flags & libc::SS_DISABLE == 0
            && own.ss_size >= SMALLEST_ALTERNATE_STACK;
        let own = stack_t { ss_flags: SS_AUTODISARM, ..own };
        let (carrier, process) = (self.carrier.thread_id(), kernel::process_id());
        Some(Delivery { info, carrier, process, alternate_stack: uses_own.then_some(own) })
    }

    /// The kernel has given the carrier a signal. Returns it if the current thread is to handle it
    /// now, and otherwise leaves it for its receiver.
    pub fn receive(&mut self, mut info: siginfo_t) -> Option<siginfo_t> {
        let unblocked = bit(info.si_signo) & !self.mask();
        if is_routed(&info) && unblocked != 0 {
            info.si_errno = 0;
            return Some(info);
        }
        self.state.route(self.model, info);
        self.state.take(self.model.current, unblocked).map(|pending| pending.info)
    }

    /// The current thread is about to run the program's handler. Blocks what that asked to have
    /// blocked, for this thread alone, and returns the mask from before.
    pub fn begin_handler(&mut self, signal: i32) -> u64 {
        let before = self.mask();
        self.set_own_mask(before | Action::of(signal).blocks(signal));
        // The kernel has added to its own mask too, which would hold up other threads' signals.
        kernel::swap_mask(Some(self.carrier.kernel_mask()));
        // Other threads' traps must not land on this one's stack, and the handler may never return.
        if self.alternate_stack().ss_size >= SMALLEST_ALTERNATE_STACK {
            self.carrier.use_alternate_stack();
        }
        before
    }

    /// The handler has returned, to a context with this mask.
    pub fn end_handler(&mut self, mask: u64) {
        // It may have changed what a spin waits for.
        self.model.stir();
        self.set_own_mask(mask);
    }
}
