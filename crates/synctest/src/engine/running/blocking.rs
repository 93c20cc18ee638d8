//! The one way to block, and the places where another thread may run instead.

use crate::engine::core::{Engine, Handle, baton, real_time};
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Deadline, Key, NEVER, Point, Recheck, Surroundings, WORD};
use crate::sys::kernel;

impl Handle {
    /// Blocks the current thread, and returns what woke it. `None` comes only with a recheck, and
    /// means that it is to look again. After [`Waker::Signal`] it must leave the engine.
    pub fn block(&mut self, block: &Block) -> Option<Waker> {
        let engine = &mut **self;
        if engine.carrier.needs_attention() && must_leave(engine, block.wait) {
            return Some(Waker::Signal);
        }
        engine.model.block(block);
        if !matches!(block.recheck, Recheck::Again) {
            engine.carrier.note_progress();
            if engine.model.has_runnable() {
                self.count_hand_off();
            }
        }
        self.schedule();
        let model = &mut self.model;
        model.finish_look(word_around);
        model.resume(block)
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

    /// Blocks the current thread until `deadline`, and returns whether that is what woke it.
    #[inline(always)]
    pub fn sleep(&mut self, deadline: Deadline) -> bool {
        self.review_if_due();
        let engine = &mut **self;
        if engine.model.decide_for_sleep(deadline.at, &mut engine.world) {
            engine.carrier.note_progress();
            return true;
        }
        !matches!(self.block(&Block::new(Wait::Sleep, Key::NONE, deadline)), Some(Waker::Signal))
    }

    /// Lets a seed other than 0 choose another thread here.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn offer_switch(&mut self) {
        if self.model.is_seeded() {
            self.offer_switch_at(Point::CALL);
        }
    }

    /// Called once the current thread has released a lock or the like, and has woken its waiters.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn after_wake(&mut self) {
        let model = &mut self.model;
        if model.must_give_way(word_around) {
            self.step_aside();
        } else if model.is_seeded() {
            self.offer_switch_at(Point::WAKE);
        }
    }

    /// [`Self::offer_switch`] for a bubble that is known to be seeded.
    pub fn offer_switch_at(&mut self, point: Point) {
        let_seed_choose(self, point);
    }
}

/// The aligned word, which also has the state that a read-write lock keeps beside its futex.
fn word_around(address: usize) -> Option<u64> {
    kernel::read_word(address / WORD * WORD)
}

#[cold]
fn must_leave(engine: &mut Engine, wait: Wait) -> bool {
    let id = engine.model.current;
    engine.world.signals.collect(&mut engine.model);
    engine.is_evicting()
        || engine.world.signals.is_deliverable(id)
        || engine.threads.is_cancelling(id, wait)
}

#[inline(never)]
fn let_seed_choose(handle: &mut Handle, point: Point) {
    let engine = &mut **handle;
    if !engine.may_switch() || super::points::is_in_loader(engine) {
        return;
    }
    if engine.world.descriptors.may_wake_a_waiter() {
        // What has arrived by now must not depend on the kernel's speed, or the seed would not replay.
        while !engine.world.descriptors.settle() {
            real_time::pause(engine, Hold::Traffic, NEVER);
        }
        engine.world.collect(&mut engine.model);
    }
    if engine.model.pauses_at(&point) {
        handle.schedule();
    }
    if matches!(handle.world.tree, Some(_)) {
        baton::give_way(handle, Some(point));
    }
}
