//! Blocking, and the switch from one thread to the next.

use super::state::Engine;
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Deadline, Id, Key, NEVER, Recheck, Step, Surroundings, Turn};
use crate::report::Cause;
use crate::sys::arch;

/// Why a thread has been switched to out of turn.
#[derive(Default)]
pub enum Errand {
    #[default]
    None,
    /// To give back the stack of that thread, which has ended.
    Reap(Id),
    /// To report this failure.
    Fail(Cause),
    /// To capture its own stack for a report.
    Describe(Option<std::backtrace::Backtrace>),
    /// To finish its call and go on outside the bubble.
    Evict,
}

impl Engine {
    /// Blocks the current thread, and returns what woke it. `None` comes only with a recheck, and
    /// means that it is to look again. After [`Waker::Signal`] it must leave the engine.
    pub fn block(&mut self, block: &Block) -> Option<Waker> {
        if self.carrier.needs_attention() && self.must_leave(block.wait) {
            return Some(Waker::Signal);
        }
        self.model.block(block);
        if !matches!(block.recheck, Recheck::Again) {
            self.carrier.note_progress();
            if self.model.has_runnable() {
                self.turn(Turn::HandOff);
            }
        }
        self.schedule();
        self.model.resume(block)
    }

    /// Blocks the current thread until `deadline`, and returns whether that is what woke it.
    #[inline(always)]
    pub fn sleep(&mut self, deadline: Deadline) -> bool {
        if self.model.sleep_alone(deadline.at, &mut self.world) {
            self.carrier.note_progress();
            return true;
        }
        !matches!(self.block(&Block::new(Wait::Sleep, Key::NONE, deadline)), Some(Waker::Signal))
    }

    #[cold]
    fn must_leave(&mut self, wait: Wait) -> bool {
        let id = self.model.current;
        self.world.signals.collect(&mut self.model);
        self.is_evicting()
            || self.world.signals.is_deliverable(id)
            || self.threads.is_cancelling(id, wait)
    }

    #[inline(always)]
    pub fn is_evicting(&self) -> bool {
        matches!(self.errand, Errand::Evict)
    }

    /// Blocks until `is_over`, or until something wakes the thread. `None` means the former.
    /// `is_over` is asked only if the block has a recheck.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn block_until(
        &mut self,
        block: &Block,
        mut is_over: impl FnMut(&mut Self) -> bool,
    ) -> Option<Waker> {
        let mut waker = self.block(block);
        while matches!(waker, None) && !is_over(self) {
            waker = self.block(&Block { recheck: Recheck::Again, ..*block });
        }
        waker
    }

    /// Runs `wait` with the clock held for something outside that only this thread knows of.
    pub fn holding<T>(&mut self, hold: Option<Hold>, wait: impl FnOnce(&mut Self) -> T) -> T {
        let id = self.model.current;
        if let Some(hold) = hold {
            self.world.holds.push((id, hold));
            self.world.heard = true;
        }
        let result = wait(self);
        self.world.holds.retain(|&(holder, _)| holder != id);
        result
    }

    /// Lets a seed other than 0 choose another thread here.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn offer_switch(&mut self) {
        if self.model.is_seeded() {
            self.let_seed_choose();
        }
    }

    #[inline(never)]
    fn let_seed_choose(&mut self) {
        if !self.may_switch() {
            return;
        }
        if self.world.descriptors.may_wake_a_waiter() {
            // What has arrived by now must not depend on the kernel's speed, or the seed would not replay.
            while self.world.descriptors.traffic.is_unsettled() && !self.world.descriptors.settle()
            {
                self.pause(Hold::Traffic, NEVER);
            }
            self.world.collect(&mut self.model);
        }
        if self.model.offers_switch() {
            self.schedule();
        }
    }

    /// A signal handler may be on the alternate stack, which all the threads share.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn may_switch(&self) -> bool {
        let here = 0_u8;
        !self.is_evicting() && !self.carrier.is_alternate_stack(&raw const here as usize)
    }

    /// Lets the other runnable threads go first.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn step_aside(&mut self) {
        if self.model.has_runnable() && self.may_switch() {
            self.model.step_aside();
            self.schedule();
        }
    }

    /// Runs other threads until it is the current one's turn again.
    #[inline(always)]
    pub(super) fn schedule(&mut self) {
        loop {
            if !self.model.has_runnable() && !self.await_runnable() {
                return;
            }
            let next = self.model.pick();
            if next == self.model.current {
                return;
            }
            self.switch(next);
            if matches!(self.errand, Errand::None) || !self.run_errands() {
                return;
            }
        }
    }

    /// Follows the rule until a thread can run. Returns false only to a root whose bubble has failed.
    #[inline(never)]
    fn await_runnable(&mut self) -> bool {
        loop {
            let step = self.model.decide(&mut self.world);
            if matches!(step, Step::Run) {
                return true;
            }
            if let Err(cause) = self.take_real_time(step) {
                self.fail(cause);
                return false;
            }
        }
    }

    /// Returns whether the thread is still to wait for its turn.
    #[cold]
    pub(super) fn run_errands(&mut self) -> bool {
        loop {
            match std::mem::take(&mut self.errand) {
                Errand::None => return false,
                Errand::Reap(id) => {
                    self.reap(id);
                    return true;
                }
                Errand::Fail(cause) => {
                    self.conclude(cause);
                    return false;
                }
                Errand::Describe(_) => {
                    self.errand =
                        Errand::Describe(Some(std::backtrace::Backtrace::force_capture()));
                    self.switch(self.runner);
                }
                Errand::Evict => {
                    self.errand = Errand::Evict;
                    return false;
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn switch(&mut self, to: Id) {
        let from = &raw mut self.threads.hosts[self.model.current].context.stack_pointer;
        let context = self.threads.hosts[to].context;
        self.model.current = to;
        // SAFETY: every thread but the current one is stopped at its saved context.
        unsafe {
            arch::set_thread_pointer(context.thread_pointer);
            arch::switch_stacks(from, context.stack_pointer, self as *mut Self as *mut ());
        }
    }

    /// Ends the bubble. Returns only to a root that supervises.
    #[cold]
    pub fn fail(&mut self, cause: Cause) {
        if self.model.current == self.runner {
            return self.conclude(cause);
        }
        self.errand = Errand::Fail(cause);
        self.switch(self.runner);
        self.run_errands();
        unreachable!("the threads of a failed bubble never run again");
    }
}
