//! The running thread's way to the engine, and the only code that switches threads.
//!
//! Every thread that is stopped inside the engine keeps a handle, so a handle cannot be a reference.
//! It lends one out instead. Whatever may run another thread takes the handle itself, so the compiler
//! ends each borrow of the engine before a switch.

use super::state::Engine;
use crate::engine::carrier::Carrier;
use crate::model::Id;
use crate::sys::arch;
use std::ops::{Deref, DerefMut};

/// A thread has one while the gate is closed for it. Dropping it leaves the gate closed.
pub struct Handle(*mut Engine);

impl Handle {
    /// # Safety
    /// The caller runs on this carrier, which has an engine. The gate is closed, and no frame of the
    /// calling thread borrows the engine while the handle lives.
    #[inline(always)]
    pub(in crate::engine) unsafe fn of(carrier: &Carrier) -> Self {
        Self(carrier.engine() as *mut Engine)
    }

    /// Closes the gate. `None` outside a bubble, and for calls that the engine itself makes.
    #[inline(always)]
    pub(in crate::engine) fn enter() -> Option<Self> {
        let Some(carrier) = Carrier::current() else { return None };
        if !carrier.is_gate_open() {
            return None;
        }
        // SAFETY: a thread in a bubble runs on its carrier. Only a handle opens the gate, and that
        // ends the thread's borrows.
        unsafe {
            carrier.set_gate(false);
            carrier.dodge_poke();
            Some(Self::of(carrier))
        }
    }

    #[inline(always)]
    pub(in crate::engine) fn open_gate(self) {
        // SAFETY: the handle is used up, so nothing borrows from it.
        unsafe { self.carrier.set_gate(true) };
    }

    /// Runs `code` with the gate open, as if it were the program's.
    pub(in crate::engine) fn call_out<T>(&mut self, code: impl FnOnce() -> T) -> T {
        let carrier = self.carrier;
        // SAFETY: the handle is borrowed until the gate is closed again.
        unsafe { carrier.set_gate(true) };
        let result = code();
        // SAFETY: to close the gate is always sound on the carrier.
        unsafe { carrier.set_gate(false) };
        result
    }

    /// Stops the current thread and runs `to`, which must be stopped and not have ended. Returns when
    /// some thread switches back.
    #[inline(always)]
    pub(in crate::engine) fn switch(&mut self, to: Id) {
        let engine = self.0;
        // SAFETY: the handle is borrowed, so nothing else refers to the engine, and no reference to it
        // lasts into the switch. Every thread but the current one is stopped at its saved context.
        unsafe {
            if (*engine).world.signals.has_readers() {
                (*engine).world.signals.lend(to);
            }
            if (*engine).world.cpu_clocks.is_exact() {
                (*engine).world.cpu_clocks.count((*engine).model.current);
            }
            (*engine).model.show_calendar(to);
            let (threads, current) = (&mut (*engine).threads, &mut (*engine).model.current);
            let context = threads[to].context;
            let from = &raw mut threads[*current].context.stack_pointer;
            *current = to;
            arch::set_thread_pointer(context.thread_pointer);
            arch::switch_stacks(from, context.stack_pointer);
        }
    }
}

impl Deref for Handle {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        // SAFETY: only the running thread borrows the engine, and it cannot switch meanwhile.
        unsafe { &*self.0 }
    }
}

impl DerefMut for Handle {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.0 }
    }
}
