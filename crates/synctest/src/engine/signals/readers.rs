//! Pending signals as a `signalfd` sees them: signalfd(2).
//!
//! It reads the signals of the thread that reads it, and the kernel takes the carrier for that
//! thread. So the current thread's blocked signals are *lent* to the kernel, and those that have not
//! been read are taken back before another thread runs. Reads and polls then need no help.

use super::Signals;
use super::pending::FIRST_REAL_TIME_SIGNAL;
use crate::engine::{Part, orphans};
use crate::event::{Wait, Waker};
use crate::model::{Id, Model};
use crate::sys::actions::{RESERVED, UNBLOCKABLE, bit};
use crate::sys::signals;

impl Signals {
    /// Whether a switch must call [`Self::lend`].
    #[inline(always)]
    pub(in crate::engine) fn has_readers(&self) -> bool {
        self.readable != 0
    }

    pub(super) fn lent_set(&self) -> u64 {
        self.lent.iter().fold(0, |set, pending| set | bit(pending.info.si_signo))
    }

    /// Has the kernel hold the signals that thread `id` could read, and no other thread's.
    #[cold]
    pub(in crate::engine) fn lend(&mut self, id: Id) {
        self.lend_from(id, self.readable & !self.threads[id].awaited);
    }

    /// Has the kernel hold the signals in `set` that are pending for thread `id` and that it blocks.
    fn lend_from(&mut self, id: Id, set: u64) {
        self.take_back();
        let mut wanted = set & self.threads[id].mask;
        while let Some(pending) = self.take(id, wanted) {
            // The kernel would merge a second one with it.
            if pending.info.si_signo < FIRST_REAL_TIME_SIGNAL {
                wanted &= !bit(pending.info.si_signo);
            }
            self.lent.push(pending);
        }
        if !self.lent.is_empty() {
            self.stop_holding_back();
            let carrier = self.carrier.thread_id();
            for pending in self.lent.iter() {
                signals::queue(carrier, &pending.info);
            }
        }
    }

    /// The signals that some `signalfd` reads.
    pub fn readable(&self) -> u64 {
        self.readable
    }

    /// Called when this process gets the baton. Another has looked at its epoll instances through the
    /// tree's, and to that one a `signalfd` is never ready, so the kernel may have dropped its event.
    pub(in crate::engine) fn remind_readers(&self) {
        if self.carrier.kernel_mask() != 0 && signals::pending() != 0 {
            signals::recheck_signalfds();
        }
    }

    /// Takes an orphan's `SIGCHLD` from the kernel, where a `signalfd` would read it.
    #[cold]
    pub(in crate::engine) fn screen_for_readers(&mut self, model: &mut Model) {
        if self.readable & bit(libc::SIGCHLD) == 0 || !orphans::may_exist() {
            return;
        }
        if self.route_child_signal(model) {
            self.lend(model.current);
        } else {
            orphans::note_signal_read();
        }
    }

    /// Makes the lent signals that have not been read pending again.
    pub(super) fn take_back(&mut self) {
        if self.lent.is_empty() {
            return;
        }
        let set = self.lent_set();
        while let Some(info) = signals::take(set) {
            let facts = |info: &libc::siginfo_t| {
                (info.si_signo, info.si_code, signals::sender_of(info), signals::value_of(info))
            };
            match self.lent.iter().position(|lent| facts(&lent.info) == facts(&info)) {
                Some(index) => {
                    let unread = self.lent.remove(index as u32);
                    self.keep(unread);
                }
                // It came from outside while the kernel blocked its number for the loan.
                None => self.carrier.catch(&info),
            }
        }
        self.lent.clear();
        self.stop_holding_back();
    }

    /// Brings the loan up to date, and routes any signal from outside that it has held up.
    pub(super) fn renew_loan(&mut self, model: &mut Model) {
        let lent = self.lent_set();
        // To lend a signal again is a new event for an edge-triggered epoll.
        if lent != 0 && lent & self.common_mask & signals::pending() == lent {
            return;
        }
        self.take_back();
        while let Some(info) = self.carrier.take_caught() {
            self.route(model, info);
        }
        self.lend(model.current);
    }

    /// A blocked signal has become pending for `target`, or for every thread. The kernel cannot tell
    /// which of them wait for it on a `signalfd`, so each that may do so looks again.
    pub(super) fn wake_readers(&self, model: &mut Model, target: Option<Id>, signal: i32) {
        if self.readable & bit(signal) == 0 {
            return;
        }
        for &id in model.threads.indices().iter() {
            let may_read = matches!(model.threads[id].wait, Wait::Read(_) | Wait::Poll);
            if may_read && target.is_none_or(|target| target == id) {
                model.interrupt(id, Waker::Io);
            }
        }
    }
}

impl Part<'_, Signals> {
    /// Lends all of the current thread's blocked signals, since they stay pending across an exec.
    pub(in crate::engine) fn lend_for_exec(&mut self) {
        self.state.collect(self.model);
        self.state.lend_from(self.model.current, !RESERVED);
    }

    /// Undoes that, because the exec has failed.
    pub(in crate::engine) fn end_loan_for_exec(&mut self) {
        self.state.lend(self.model.current);
    }

    /// A `signalfd` reads the signals in `set` from now on.
    pub fn note_reader(&mut self, set: u64) {
        self.state.readable |= set & !RESERVED & !UNBLOCKABLE;
        self.state.lend(self.model.current);
    }
}
