//! What may act and is not in the bubble: other processes, other threads and the kernel.
//!
//! Each of them is a *hold*: a reason why the clock may not jump. A hold can end just after its last
//! act, so the rule then [collects once more](Outside::take_change) before it jumps.

mod account;
mod children;
mod helpers;
mod patience;
mod rest;
mod sharing;

pub use account::Account;
pub use helpers::{clean_up_at_exit, forget_threads, note_libc_thread, start_outside};

use super::carrier::Carrier;
use super::carrier::waiters::{Interest, OtherWaiters};
use super::io::Descriptors;
use crate::config::Config;
use crate::event::Hold;
use crate::heap::List;
use crate::model::{Id, Model};
use crate::sys::kernel;
use children::Children;
use patience::{ANSWER_TIME, Patience, is_answer_due};
use sharing::Sharing;

/// Whether a bubble has its process to itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Process {
    /// Other tests may run beside it. Leftovers are a failure, and live on outside.
    #[default]
    Shared,
    /// Leftovers stay blocked until the process ends.
    Own,
    /// The process is a descendant of the one that started the bubble.
    Child,
}

/// A hold that a blocked thread has declared, and the real time at which it did.
struct Declared(Id, Hold, u64);

pub struct Outside {
    children: Children,
    sharing: Sharing,
    patience: Patience,
    interest: Interest,
    declared: List<Declared>,
    /// The threads of the bubble that a thread outside has joined or detached.
    joined: List<libc::pthread_t>,
    /// Set when a hold has ended since the last collection.
    has_changed: bool,
    is_child: bool,
}

impl Outside {
    pub(super) fn new(carrier: &'static Carrier) -> Self {
        Self {
            children: Children::default(),
            sharing: Sharing::new(carrier),
            patience: Patience::default(),
            interest: Interest::default(),
            declared: List::new(),
            joined: List::new(),
            has_changed: false,
            is_child: false,
        }
    }

    pub(super) fn restart(&mut self, config: &Config, process: Process) {
        self.declared.clear();
        self.joined.clear();
        self.patience = Patience::new(config);
        self.sharing.restart(process == Process::Shared);
        self.children.restart(process);
        self.is_child = process == Process::Child;
    }

    pub(super) fn retune(&mut self, config: &Config) {
        self.patience = Patience::new(config);
    }

    pub(super) fn release(&mut self) {
        self.interest.withdraw();
        self.sharing.end_stall();
        self.children.release();
    }

    /// Whether other tests may run in this process.
    #[inline(always)]
    pub fn is_process_shared(&self) -> bool {
        self.sharing.is_shared()
    }

    /// Whether a thread that the root started before the bubble is alive.
    pub fn has_helpers(&self) -> bool {
        self.sharing.has_helpers()
    }

    /// Whether a child or another descendant may be alive.
    pub fn has_children(&mut self) -> bool {
        self.children.is_in_tree(0) || self.is_child || self.has_outside_children()
    }

    /// Whether one that is outside may be.
    pub fn has_outside_children(&mut self) -> bool {
        self.children.may_live() && self.children.hold().is_some()
    }

    pub(super) fn join_tree(&mut self, page: &'static super::tree::Page) {
        self.children.join_tree(page);
    }

    /// Whether the bubble hears of the end of that child with no hold. Zero stands for any.
    pub fn is_in_tree(&self, child: i32) -> bool {
        self.children.is_in_tree(child)
    }

    /// A descendant may have left the tree, or been orphaned.
    pub(super) fn look_for_children(&mut self) {
        self.children.look_again();
    }

    /// Notes that the outside has been spoken to or heard from, which renews the patience.
    pub fn note_contact(&mut self) {
        self.patience.renew();
    }

    /// Notes that a thread outside the bubble may have been given work.
    pub fn note_work_sent(&mut self) {
        self.patience.renew();
        // A child finds all that it inherits, and has no threads but those that it has been seen to start.
        let is_alone = self.is_child && !helpers::has_process_other_threads();
        if !self.sharing.has_helpers() && !is_alone {
            self.sharing.note_work_outside();
        }
    }

    /// Notes that glibc may have work for threads of its own.
    pub fn note_libc_work(&mut self) {
        self.patience.renew();
        self.sharing.note_libc_threads();
    }

    /// The current thread is about to start a child. [`Self::note_child`] must follow.
    pub fn expect_child(&mut self) {
        self.children.note_starting();
    }

    /// Gives the id of the child that the current thread was starting, if it was and there is one.
    pub fn note_child(&mut self, child: Option<i32>) {
        self.children.note_started(child);
    }

    /// The current thread waits for this child. That is how the bubble learns which one `system` has
    /// started.
    pub fn note_awaited_child(&mut self, child: i32) {
        self.children.note_awaited(child);
    }

    /// From now on, a wake for `address` from outside reaches this bubble.
    #[inline(always)]
    pub fn expect_wake(&mut self, address: usize) {
        self.interest.add(address);
    }

    #[inline(always)]
    pub(super) fn other_waiters(&self, address: usize) -> OtherWaiters {
        self.interest.others(address)
    }

    pub(super) fn add_ambient_helpers(&mut self) {
        self.sharing.add_ambient_helpers();
    }

    /// Whether the root had helpers when the bubble started. They explain any wake from outside.
    pub(super) fn had_helpers(&self) -> bool {
        self.sharing.had_helpers()
    }

    pub(super) fn may_helpers_be_exiting(&mut self) -> bool {
        self.sharing.may_helpers_be_exiting()
    }

    /// A thread is about to block on something outside that only it knows of.
    pub(super) fn declare(&mut self, id: Id, hold: Hold) {
        self.declared.push(Declared(id, hold, kernel::real_now()));
        self.patience.renew();
    }

    pub(super) fn retract(&mut self, id: Id) {
        self.declared.retain(|declared| declared.0 != id);
        self.sharing.end_stall();
        self.children.look_again();
    }

    /// A thread is about to wait for a lock that a thread outside may hold.
    #[inline(always)]
    pub(super) fn begin_lock_wait(&mut self, id: Id, now: u64) {
        self.sharing.begin_lock_wait(id, now);
    }

    #[inline(always)]
    pub(super) fn end_lock_wait(&mut self, id: Id) {
        self.sharing.end_lock_wait(id);
    }

    /// Wakes the threads that have been woken from outside.
    #[cold]
    pub(super) fn deliver(&mut self, carrier: &Carrier, model: &mut Model) {
        self.sharing.end_stall();
        carrier.inbox.deliver(model, &mut self.joined);
    }

    /// A thread of the bubble that a thread outside has joined or detached.
    pub(super) fn take_joined(&mut self) -> Option<libc::pthread_t> {
        self.joined.pop()
    }

    /// Something outside that may yet act, however long it has been silent.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn any(&mut self, descriptors: &mut Descriptors, model: &Model) -> Option<Hold> {
        let may_hold = self.children.may_live()
            || !self.declared.is_empty()
            || descriptors.has_outside()
            || self.sharing.may_hold();
        if may_hold { self.find_hold(descriptors, model) } else { None }
    }

    #[inline(never)]
    fn find_hold(&mut self, descriptors: &mut Descriptors, model: &Model) -> Option<Hold> {
        let mut hold = if self.children.may_live() { self.child_hold() } else { None };
        if hold.is_none() && descriptors.has_outside() {
            hold = descriptors.hold(&mut self.has_changed);
        }
        if hold.is_none() && !self.declared.is_empty() {
            let mut holds = self.declared.iter().map(|declared| declared.1);
            hold = holds.find(|&hold| hold != Hold::Helper);
            if hold.is_none() {
                self.sharing.wait_in_join(model);
                return Some(Hold::Thread);
            }
        }
        if hold.is_some() {
            self.sharing.wait_on_real_time();
        } else if self.sharing.may_hold() {
            let has_changed;
            (hold, has_changed) = self.sharing.hold(model);
            if has_changed {
                self.has_changed = true;
                self.children.look_again();
            }
        }
        hold
    }

    #[cold]
    fn child_hold(&mut self) -> Option<Hold> {
        // The signals for these exits have been collected only if their change has been taken.
        if !self.has_changed && self.children.take_stray_signal() {
            self.sharing.note_work_outside();
        }
        let hold = self.children.hold();
        if self.children.take_change() {
            self.has_changed = true;
            self.patience.renew();
        } else if hold.is_none() && !self.has_changed {
            self.children.release();
        }
        hold
    }

    /// Whether a hold has ended since this was last asked.
    #[inline(always)]
    pub(super) fn take_change(&mut self) -> bool {
        let has_changed = self.has_changed;
        self.has_changed = false;
        has_changed
    }

    /// Notes that something may have reached the bubble since the last collection.
    #[inline(always)]
    pub(super) fn note_change(&mut self) {
        self.has_changed = true;
    }

    #[inline(always)]
    pub(super) fn has_lock_waits(&self) -> bool {
        self.sharing.has_lock_waits()
    }

    /// Whether the clock must stay still because a thread outside may hold a lock that one here waits
    /// for. While it follows real time for another reason, it need not.
    #[cold]
    pub(super) fn must_await_locks(
        &mut self,
        descriptors: &mut Descriptors,
        model: &Model,
    ) -> bool {
        if self.any(descriptors, model).is_some() && !self.is_silent(descriptors, 0) {
            return false;
        }
        let (must_wait, has_changed) = self.sharing.check_lock_waits(model);
        self.has_changed |= has_changed;
        must_wait
    }

    /// Whether those locks may be released only if the clock follows real time.
    #[inline(always)]
    pub(super) fn do_locks_need_time(&self) -> bool {
        self.sharing.do_locks_need_time()
    }

    /// Whether the process's other threads are at rest, and have been since the last collection.
    pub(super) fn are_others_at_rest(&mut self, model: &Model) -> bool {
        let (is_at_rest, has_changed) = self.sharing.check_rest(model);
        is_at_rest && !has_changed
    }

    /// A socket or pipe on which a request has gone unanswered for less than [`ANSWER_TIME`].
    pub(super) fn is_answer_due(&self, descriptors: &Descriptors) -> bool {
        let is_connecting = |&Declared(_, hold, since): &Declared| {
            matches!(hold, Hold::Socket(_)) && is_answer_due(Some(since))
        };
        is_answer_due(descriptors.unanswered_since()) || self.declared.iter().any(is_connecting)
    }

    /// Whether the outside has been silent for so long that it no longer holds the clock.
    pub(super) fn is_silent(&mut self, descriptors: &Descriptors, least: u64) -> bool {
        self.patience.renew_at(descriptors.last_contact());
        self.patience.has_run_out(least) && !self.is_answer_due(descriptors)
    }

    /// As [`Self::is_silent`], for a bubble that would otherwise be in deadlock. Nothing is gained by
    /// haste there, so a child gets as long as a request does, and a thread that waits for one thing
    /// in particular, such as a child's exit, goes on waiting.
    pub(super) fn is_silent_for_good(&mut self, descriptors: &Descriptors) -> bool {
        let least = if self.children.may_live() { ANSWER_TIME } else { 0 };
        self.declared.is_empty() && self.is_silent(descriptors, least)
    }

    /// Notes that the bubble goes on although this hold has not ended.
    pub(super) fn overrule(&mut self, hold: Hold) {
        self.patience.overrule(hold);
    }

    /// The first hold that `outside_patience` ended.
    pub(super) fn overruled(&self) -> Option<Hold> {
        self.patience.overruled()
    }
}
