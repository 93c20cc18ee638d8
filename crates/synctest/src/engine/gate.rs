//! The way into the engine from the program's code, and the way back.

use super::block::Errand;
use super::carrier::Carrier;
use super::state::Engine;

use super::threads::{CANCELLED, exit_thread};
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key};
use crate::sys::tls;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, SystemTime};

impl Carrier {
    /// Only this kernel thread and its signal handlers use the gate, so a barrier to the compiler
    /// is all the order that it needs.
    #[inline(always)]
    pub(super) fn set_gate(&self, open: bool) {
        // SAFETY: the assembly is empty, and no other kernel thread touches the byte.
        unsafe {
            std::arch::asm!("", options(nostack, preserves_flags));
            *(&raw const self.gate as *mut u8) = open as u8;
            std::arch::asm!("", options(nostack, preserves_flags));
        }
    }

    /// # Safety
    /// The caller is this carrier's kernel thread, and the gate is closed.
    #[inline(always)]
    pub(super) unsafe fn engine(&self) -> &'static mut Engine {
        // SAFETY: the pointer is set once, before the carrier is shared; the caller's promise.
        unsafe { &mut **(&raw const self.engine as *const *mut Engine) }
    }

    /// Turns a probe's breakpoint on or off, if the calling thread is in a bubble.
    #[inline(always)]
    pub fn set_breakpoint_enabled(is_enabled: bool) {
        if let Some(carrier) = Self::current() {
            crate::sys::breakpoint::set_enabled(is_enabled, &raw const carrier.gate as *mut u8);
        }
    }

    /// Whether `leave` has more to do than open the gate.
    #[inline(always)]
    pub(super) fn needs_attention(&self) -> bool {
        // SAFETY: only this kernel thread and its signal handlers touch the flag.
        unsafe { *(&raw const self.attention as *const bool) }
    }
}

/// Closes the gate. `None` outside a bubble, and for calls that the engine itself makes.
#[inline(always)]
pub fn enter() -> Option<&'static mut Engine> {
    let Some(carrier) = Carrier::current() else { return None };
    // SAFETY: a thread in a bubble runs on its carrier, which alone touches the gate. While the
    // gate is open no frame of the running thread uses the engine.
    unsafe {
        if *(&raw const carrier.gate as *const u8) == 0 {
            return None;
        }
        carrier.set_gate(false);
        Some(carrier.engine())
    }
}

/// Opens the gate. The thread may run signal handlers, end, or come back outside the bubble.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn leave(engine: &'static mut Engine) {
    let carrier = engine.carrier;
    carrier.set_gate(true);
    if carrier.needs_attention() {
        attend();
    }
}

/// Opens the gate and does nothing else, for a thread that was interrupted inside libc.
pub fn leave_at_once(engine: &'static mut Engine) {
    engine.carrier.set_gate(true);
}

#[cold]
fn attend() {
    let mut saved_mask = None;
    while let Some(engine) = enter() {
        let (carrier, id) = (engine.carrier, engine.model.current);
        carrier.attention.store(false, SeqCst);
        if carrier.missed_poke.swap(false, Relaxed) {
            engine.poked_late();
        }
        if matches!(engine.errand, Errand::Evict) {
            return engine.move_out();
        }
        if engine.threads.take_cancellation(id, false) {
            carrier.set_gate(true);
            exit_thread(CANCELLED);
        }
        let signals = &mut engine.world.signals;
        signals.collect(&mut engine.model);
        saved_mask = saved_mask.or(signals.threads[id].saved_mask.take());
        let delivery = signals.take_delivery(id);
        if let (None, Some(mask)) = (&delivery, saved_mask) {
            signals.set_mask(&engine.model, mask);
        }
        if signals.has_pending() || engine.threads.cancellations != 0 {
            carrier.call_attention();
        }
        carrier.set_gate(true);
        match delivery {
            Some(delivery) => delivery.run(),
            None if carrier.caught.is_empty() => return,
            None => {}
        }
    }
}

/// Runs `action` inside the engine, if the calling thread is in a bubble.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn with_engine<T>(action: impl FnOnce(&mut Engine) -> T) -> Option<T> {
    let Some(engine) = enter() else { return None };
    let result = action(engine);
    leave(engine);
    Some(result)
}

/// Where the calling thread is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In no bubble.
    Outside,
    /// In the bubble that a command put around the whole program. It may start one of its own.
    Ambient,
    /// In a bubble that the program started.
    Bubble,
}

/// Where the calling thread is.
pub fn place() -> Place {
    if tls::slots().bubble == 0 {
        return Place::Outside;
    }
    if with_engine(|engine| engine.is_ambient) == Some(true) {
        Place::Ambient
    } else {
        Place::Bubble
    }
}

/// Virtual time since the start of the calling thread's bubble. It counts as a reading, so that a
/// loop that waits for it ends.
pub fn elapsed() -> Option<Duration> {
    with_engine(|engine| {
        engine.turn(crate::model::Turn::Read);
        Duration::from_nanos(engine.model.time.now)
    })
}

/// Returns once every other thread is blocked. `None` outside a bubble.
pub fn wait() -> Option<()> {
    const IDLE: Block = Block::new(Wait::Idle, Key::IDLE, Deadline::NONE);
    let mut waker = with_engine(|engine| engine.block(&IDLE))?;
    while matches!(waker, Some(Waker::Signal)) {
        waker = with_engine(|engine| engine.block(&IDLE)).flatten();
    }
    Some(())
}

/// Steps the calendar. `None` outside a bubble.
pub fn set_system_time(time: SystemTime) -> Option<()> {
    with_engine(|engine| engine.step_calendar(time.into()))
}
