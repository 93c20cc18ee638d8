//! Which thread runs next, and the errands that come out of turn.

use super::handle::Handle;
use super::state::Errand;
use super::{baton, failure, real_time, review};
use crate::model::Step;
use crate::report::Cause;

/// About as many threads as keep their stacks in the CPU's caches.
const THREADS_IN_CACHE: u32 = 256;

impl Handle {
    /// Runs other threads until it is the current one's turn again.
    #[inline(always)]
    pub(in crate::engine) fn schedule(&mut self) {
        loop {
            if !self.model.has_runnable() {
                let step = decide(self);
                if !matches!(step, Step::Run) && !await_runnable(self, step) {
                    return;
                }
            }
            let next = self.model.pick();
            if matches!(self.model.taken, Some(_)) {
                super::journal::note_switch(self);
            }
            if next == self.model.current {
                return;
            }
            self.switch(next);
            if matches!(self.errand, Errand::None) || !run_errands(self) {
                return;
            }
        }
    }

    /// Lets the other runnable threads go first.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::engine) fn step_aside(&mut self) {
        if matches!(self.world.tree, Some(_)) && self.may_switch() {
            baton::give_way(self, None);
        }
        if self.model.has_runnable() && self.may_switch() {
            self.model.step_aside();
            self.schedule();
        }
    }

    /// [`Self::fail`] for a deadlock or a limit. Returns true if the bubble goes on instead.
    #[cold]
    pub fn fail_unless_rescued(&mut self, cause: Cause) -> bool {
        let is_rescued = self.rescue.is_some_and(|rescue| rescue(self, &cause));
        if !is_rescued {
            self.fail(cause);
        }
        is_rescued
    }

    /// Ends the bubble. Returns only to a root that supervises.
    #[cold]
    pub fn fail(&mut self, cause: Cause) {
        if self.is_child() {
            failure::in_child(self, cause);
        }
        if self.model.current == self.runner {
            return failure::conclude(self, cause);
        }
        self.send_runner(Errand::Fail(cause));
        unreachable!("the threads of a failed bubble never run again");
    }

    /// Has the runner, which is another thread, do an errand that takes a survey.
    pub(super) fn send_runner(&mut self, errand: Errand) {
        self.errand = errand;
        self.switch(self.runner);
        run_errands(self);
    }
}

#[inline(never)]
fn decide(handle: &mut Handle) -> Step {
    handle.review_if_due();
    let engine = &mut **handle;
    let step = engine.model.decide(&mut engine.world);
    if let Some(next) = engine.model.next_sleeper_of_more_than(THREADS_IN_CACHE) {
        engine.threads[next].context.prefetch();
    }
    step
}

/// Follows the rule until a thread can run. Returns false only to a root whose bubble has failed.
#[cold]
fn await_runnable(handle: &mut Handle, mut step: Step) -> bool {
    while !matches!(step, Step::Run) {
        if !matches!(step, Step::Again) && !baton::take(handle, step) {
            honour_claims(handle);
            if let Err(cause) = real_time::take(handle, step)
                && !handle.fail_unless_rescued(cause)
            {
                return false;
            }
        }
        step = decide(handle);
    }
    if matches!(handle.world.tree, Some(_)) {
        baton::resume(handle);
    }
    true
}

/// Lets go of the threads that have been joined or detached from outside the bubble.
#[cold]
fn honour_claims(handle: &mut Handle) {
    while let Some(claimed) = handle.outside().take_joined() {
        match handle.threads().claim(claimed) {
            // A thread cannot give back the stack that it is on.
            Some(ended) if ended == handle.model.current => {
                handle.errand = Errand::Reap(ended);
                handle.switch(handle.runner);
            }
            Some(ended) => handle.threads().reap(ended),
            None => {}
        }
    }
}

/// Returns whether the thread is still to wait for its turn.
#[cold]
fn run_errands(handle: &mut Handle) -> bool {
    loop {
        match std::mem::take(&mut handle.errand) {
            Errand::None => return false,
            Errand::Reap(id) => {
                handle.threads().reap(id);
                return true;
            }
            Errand::Fail(cause) => {
                failure::conclude(handle, cause);
                return false;
            }
            Errand::Review(sender) => {
                review::tell_ticks(handle);
                handle.switch(sender);
            }
            Errand::Describe(_) => {
                handle.errand = Errand::Describe(Some(std::backtrace::Backtrace::force_capture()));
                handle.switch(handle.runner);
            }
            Errand::Evict => {
                handle.errand = Errand::Evict;
                return false;
            }
        }
    }
}
