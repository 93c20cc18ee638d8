//! How the watchdog interrupts a carrier without cutting any call short.
//!
//! A carrier that is working is poked by a timer on its CPU clock, which no call notices. One that
//! is waiting must be sent the signal, and may wake just then and start a long call. So the watchdog
//! *aims* before it looks, and a carrier that enters the engine first cancels the aim, or lets the
//! signal land if it is too late for that.
//!
//! ```text
//! CALM -- watchdog --> AIMED -- watchdog --> SENDING -- watchdog --> SENT -- carrier --> CALM
//!                        '------ either ---> CALM
//! ```

use super::{Carrier, MISSED_POKE};
use crate::sys::actions::POKE;
use crate::sys::arch::SystemCall;
use crate::sys::{kernel, signals};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};

/// The `si_code` of a poke that was sent. The kernel lets a process use any negative one on itself.
const SENT_CODE: i32 = -0x5E;

const CALM: u8 = 0;
const AIMED: u8 = 1;
const SENDING: u8 = 2;
const SENT: u8 = 3;

/// A wait in which the watchdog found a carrier.
#[derive(Clone, Copy, Default)]
pub struct Blocked {
    /// `None` if the watchdog may not see it.
    pub call: Option<SystemCall>,
    /// How long the carrier has waited since it last made progress.
    pub waited: u64,
}

/// Why the signal has come.
pub enum Poke {
    /// The carrier has made no progress, and is running.
    Running,
    /// It was waiting when the watchdog looked.
    Blocked(Blocked),
}

#[derive(Default)]
pub struct Pokes {
    aim: AtomicU8,
    /// Written by the watchdog while it has aimed, and read by the handler of the signal that it sends.
    blocked: Cell<Blocked>,
    /// Set from when the timer is started until its signal is handled.
    is_timer_due: AtomicBool,
    /// Set when the engine wants a poke at the next tick, to move the clock or let others run.
    is_wanted: AtomicBool,
}

/// The watchdog's side.
impl Pokes {
    /// Returns false if the last signal has yet to land.
    pub(super) fn aim(&self) -> bool {
        self.aim.compare_exchange(CALM, AIMED, SeqCst, SeqCst).is_ok()
    }

    pub(super) fn cancel_aim(&self) {
        let _ = self.aim.compare_exchange(AIMED, CALM, SeqCst, SeqCst);
    }

    /// Sends the signal, unless the carrier has entered the engine since the watchdog aimed.
    pub(super) fn send(&self, thread: i32, blocked: Blocked) {
        self.blocked.set(blocked);
        if self.aim.compare_exchange(AIMED, SENDING, SeqCst, SeqCst).is_ok() {
            signals::queue(thread, &kernel::signal_info(POKE, SENT_CODE, 0));
            let _ = self.aim.compare_exchange(SENDING, SENT, SeqCst, SeqCst);
        }
    }

    pub(super) fn is_timer_due(&self) -> bool {
        self.is_timer_due.load(SeqCst)
    }

    pub(super) fn set_timer_due(&self, is_due: bool) {
        self.is_timer_due.store(is_due, SeqCst);
    }

    pub(super) fn take_want(&self) -> bool {
        self.is_wanted.swap(false, Relaxed)
    }
}

/// The carrier's side.
impl Carrier {
    /// After this, no signal of the watchdog's can interrupt the caller unless it waits again.
    #[inline(always)]
    pub(in crate::engine) fn dodge_poke(&self) {
        // SAFETY: a byte is read whole. The kernel orders the read after a wait in which the watchdog
        // saw this thread, and an atomic load would be a call in a debug build.
        if unsafe { *(&raw const self.pokes.aim as *const u8) } != CALM {
            self.settle_aim();
        }
    }

    #[cold]
    #[inline(never)]
    fn settle_aim(&self) {
        let aim = &self.pokes.aim;
        while let Err(state @ (SENDING | SENT)) = aim.compare_exchange(AIMED, CALM, SeqCst, SeqCst)
        {
            // The signal lands on the way back from any call, unless a handler has it blocked.
            kernel::give_way();
            if state == SENT {
                return;
            }
        }
    }

    /// Called by the handler of a poke with this `si_code`.
    pub fn take_poke(&self, code: i32) -> Option<Poke> {
        let pokes = &self.pokes;
        match code {
            libc::SI_TIMER => pokes.is_timer_due.swap(false, SeqCst).then_some(Poke::Running),
            SENT_CODE => {
                let blocked = pokes.blocked.get();
                pokes.aim.store(CALM, SeqCst);
                Some(Poke::Blocked(blocked))
            }
            _ => None,
        }
    }

    /// Asks for a poke at the watchdog's next tick.
    pub(in crate::engine) fn want_poke(&self) {
        self.pokes.is_wanted.store(true, Relaxed);
    }

    /// A poke has found the gate closed, so the thread acts on it when it leaves the engine.
    pub fn miss_poke(&self) {
        self.attention.fetch_or(MISSED_POKE, SeqCst);
    }

    /// Drops any poke that is on its way, at the end of a bubble.
    pub(super) fn forget_pokes(&self) {
        if self.pokes.aim.load(SeqCst) != CALM {
            self.settle_aim();
            self.pokes.aim.store(CALM, SeqCst);
        }
        self.pokes.is_timer_due.store(false, Relaxed);
    }
}
