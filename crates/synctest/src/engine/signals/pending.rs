//! Signals that have been sent and not yet taken, and which thread each is for.

use super::Signals;
use crate::engine::{Part, orphans};
use crate::event::Waker;
use crate::model::{Id, Model, State};
use crate::sys::actions::{self, Action, OWN_FAULT, bit};
use crate::sys::signals;
use libc::siginfo_t;

/// From this one on, signals of one number queue up instead of merging.
pub(super) const FIRST_REAL_TIME_SIGNAL: i32 = 32;
/// The `si_errno` of a signal that has found its thread.
pub(super) const ROUTED: i32 = 0x5379;

/// Whether the engine has raised this signal, for a thread that was leaving it.
pub fn is_routed(info: &siginfo_t) -> bool {
    info.si_errno == ROUTED
}

#[derive(Clone, Copy)]
pub(super) struct Pending {
    /// `None` if it is for the whole process.
    pub target: Option<Id>,
    pub info: siginfo_t,
}

impl Signals {
    /// Routes the signals that came while the engine was running.
    #[cold]
    pub fn collect(&mut self, model: &mut Model) {
        while let Some(info) = self.carrier.take_caught() {
            self.route(model, info);
        }
        if self.readable != 0 {
            self.renew_loan(model);
        }
    }

    /// Routes a signal that the kernel gave to the carrier.
    pub(super) fn route(&mut self, model: &mut Model, mut info: siginfo_t) {
        if !is_routed(&info) && !orphans::screen_signal(&mut info) {
            return;
        }
        let is_own = is_routed(&info)
            || info.si_code == libc::SI_TKILL
            || OWN_FAULT & bit(info.si_signo) != 0;
        info.si_errno = 0;
        let is_alive = model.threads[model.current].state != State::Ended;
        self.post(model, (is_own && is_alive).then_some(model.current), info);
    }

    /// Routes a `SIGCHLD` that the kernel holds because every thread blocks it, since it may be an
    /// orphan's. Returns whether there was one.
    pub(super) fn route_child_signal(&mut self, model: &mut Model) -> bool {
        let held = self.common_mask & !self.lent_set() & bit(libc::SIGCHLD);
        let info = if held != 0 && orphans::may_exist() { signals::take(held) } else { None };
        info.map(|info| self.route(model, info)).is_some()
    }

    /// Sends a signal to one thread, or to the first that takes it.
    pub fn post(&mut self, model: &mut Model, target: Option<Id>, info: siginfo_t) {
        if !self.lent.is_empty() {
            self.take_back();
        }
        let signal = info.si_signo;
        let takes =
            |&id: &Id| (!self.threads[id].mask | self.threads[id].awaited) & bit(signal) != 0;
        let receiver = match target {
            Some(id) => Some(id).filter(takes),
            None => (0..self.threads.len()).find(takes),
        };
        if receiver.is_some_and(|id| self.threads[id].awaited & bit(signal) == 0) {
            let action = Action::of(signal);
            if !action.is_handled() && !actions::is_always_caught(signal) {
                // Only the kernel knows how to stop or end the process, or that nothing is to happen.
                signals::queue(self.carrier.thread_id(), &info);
                return;
            } else if action.handler == libc::SIG_IGN {
                return;
            }
        }
        self.keep(Pending { target: receiver.or(target), info });
        match receiver {
            Some(id) => model.interrupt(id, Waker::Signal),
            None => self.wake_readers(model, target, signal),
        }
    }

    pub(super) fn keep(&mut self, new: Pending) {
        let signal = new.info.si_signo;
        let is_same = |old: &Pending| old.target == new.target && old.info.si_signo == signal;
        if signal >= FIRST_REAL_TIME_SIGNAL || !self.pending.iter().any(is_same) {
            self.pending.push(new);
        }
        self.carrier.call_attention();
    }

    /// Whether the signal of the timer with this value has been sent and not yet taken.
    pub fn has_timer_pending(&mut self, signal: i32, value: usize) -> bool {
        self.take_back();
        self.pending.iter().any(|Pending { info, .. }| {
            (info.si_signo, info.si_code) == (signal, libc::SI_TIMER)
                && signals::value_of(info) == value
        })
    }

    /// Drops a signal wherever it is pending, as to ignore it does.
    pub fn discard(&mut self, signal: i32) {
        self.take_back();
        self.pending.retain(|pending| pending.info.si_signo != signal);
    }

    /// Whether there is anything for a thread to look at when it leaves the engine.
    pub(in crate::engine) fn has_pending(&self) -> bool {
        !self.pending.is_empty() || !self.lent.is_empty()
    }

    /// The pending signals in `set` that thread `id` could take, with their places.
    fn matching(&self, id: Id, set: u64) -> impl Iterator<Item = (u32, i32)> {
        let is_for = move |pending: &Pending| pending.target.is_none_or(|target| target == id);
        let all = (0..).zip(self.pending.iter()).filter(move |(_, pending)| is_for(pending));
        all.map(|(index, pending)| (index, pending.info.si_signo))
            .filter(move |&(_, signal)| set & bit(signal) != 0)
    }

    fn pending_for(&self, id: Id) -> u64 {
        self.matching(id, !0).fold(0, |set, (_, signal)| set | bit(signal))
    }

    /// Whether thread `id` has a signal to handle, or one that it waits for.
    pub fn is_deliverable(&self, id: Id) -> bool {
        self.pending_for(id) & (!self.threads[id].mask | self.threads[id].awaited) != 0
    }

    /// Takes the lowest signal in `set` that is pending for thread `id`.
    pub(super) fn take(&mut self, id: Id, set: u64) -> Option<Pending> {
        let (index, _) = self.matching(id, set).min_by_key(|&(_, signal)| signal)?;
        Some(self.pending.remove(index))
    }
}

impl Part<'_, Signals> {
    /// Sends a signal to one thread, or to the first that takes it. One for an ended thread is lost.
    pub fn send(&mut self, target: Option<Id>, info: siginfo_t) {
        if target.is_none_or(|id| self.model.threads[id].state != State::Ended) {
            self.state.post(self.model, target, info);
        }
    }

    /// The signals that are pending for the current thread because it blocks them.
    pub fn blocked_and_pending(&mut self) -> u64 {
        self.state.route_child_signal(self.model);
        (signals::pending() | self.pending_for(self.model.current)) & self.mask()
    }

    /// Whether the signals that the current thread is about to handle make its call fail. With
    /// `may_restart`, those whose handlers have `SA_RESTART` do not.
    pub fn fails_call(&self, may_restart: bool) -> bool {
        self.matching(self.model.current, !self.mask())
            .any(|(_, signal)| !may_restart || Action::of(signal).flags & libc::SA_RESTART == 0)
    }

    /// Has the signals in `set` wake the current thread although it blocks them, as in `sigwait`.
    pub fn set_awaited(&mut self, set: u64) {
        self.state.threads[self.model.current].awaited = set;
    }

    /// Takes one of the signals in `set` for the current thread, without running its handler.
    pub fn accept(&mut self, set: u64) -> Option<siginfo_t> {
        self.state.collect(self.model);
        self.state.take_back();
        let own = self.state.take(self.model.current, set);
        own.map(|pending| pending.info).or_else(|| {
            std::iter::from_fn(|| signals::take(set & !actions::UNBLOCKABLE))
                .find_map(|mut info| orphans::screen_signal(&mut info).then_some(info))
        })
    }
}
