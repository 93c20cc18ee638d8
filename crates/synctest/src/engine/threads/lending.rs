//! Which lender a thread gets, and what becomes of the lender afterwards.

use super::Threads;
use crate::engine::Part;
use crate::engine::carrier::watchdog::{LOCK_LIMIT, give_up};
use crate::model::Id;
use crate::sys::attributes::{Attributes, Fit};
use crate::sys::lender::Lender;
use crate::sys::next::next;
use crate::sys::settings;

/// Starting a real thread takes twenty times as long as using one again.
const MOST_SPARE_LENDERS: u32 = 128;

impl Threads {
    /// A parked lender that can serve a thread with these attributes.
    pub(in crate::engine) fn take_spare_lender(&mut self, fit: Option<Fit>) -> Option<Lender> {
        let Some(fit) = fit else { return None };
        let mut index = self.spare.len();
        while index != 0 {
            index -= 1;
            if self.spare[index].0.is_older_than(fit) {
                let (_, stale) = self.spare.remove(index);
                // SAFETY: no thread is on a spare lender, and the program has given up its handle.
                unsafe { stale.exit_detached() };
            } else if self.spare[index].0 == fit {
                return Some(self.spare.remove(index).1);
            }
        }
        None
    }

    /// Adds a lender that no thread has used yet.
    #[cfg(target_arch = "x86_64")]
    pub(in crate::engine) fn add_spare_lender(&mut self, fit: Fit, lender: Lender) {
        self.spare.push((fit, lender));
    }

    /// Ends the spare lenders, and waits until they are gone.
    pub fn release_spare_lenders(&mut self) {
        let mut exiting = crate::heap::List::new();
        while let Some((_, lender)) = self.spare.pop() {
            // SAFETY: no thread is on a spare lender.
            exiting.push(unsafe { lender.exit(0) });
        }
        while let Some(lender) = exiting.pop() {
            // SAFETY: the lender is joinable, and the program has given up its handle.
            unsafe { next!(pthread_join(lender.pthread(), 0) -> i32) };
        }
    }

    /// Has the thread's lender really exit when the thread ends.
    pub(in crate::engine) fn retire_lender(&mut self, id: Id) {
        self.all[id].fit = None;
    }

    /// Notes that the thread's affinity, priority or the like is changing. Its lender keeps those.
    pub fn note_own_settings(&mut self, id: Id) {
        self.has_own_settings = true;
        self.retire_lender(id);
    }

    /// Gives a new thread its creator's settings. Its lender has the carrier's, or an earlier thread's.
    #[cold]
    pub(super) fn pass_on_settings(&mut self, creator: Id, id: Id, attributes: &Attributes) {
        self.note_own_settings(id);
        settings::pass_on(self.all[creator].thread_id, self.all[id].thread_id, attributes);
    }
}

impl Part<'_, Threads> {
    /// Gives back the lender of a thread that has ended, and forgets the thread unless a join is still
    /// to come for it.
    pub(in crate::engine) fn reap(&mut self, id: Id) {
        assert!(self.has_ended(id) && id != self.model.current);
        let thread = &mut self.state.all[id];
        if let Some(lender) = thread.lender.take() {
            match thread.fit {
                Some(fit) if !thread.is_claimed && self.state.spare.len() < MOST_SPARE_LENDERS => {
                    self.state.spare.push((fit, lender));
                }
                Some(_) if thread.is_detached && !thread.is_claimed => {
                    // SAFETY: the thread has ended, and the program has given up its handle.
                    unsafe { lender.exit_detached() };
                }
                fit => {
                    // SAFETY: the thread has ended, and the caller is on another stack.
                    let exiting = unsafe { lender.exit(thread.result) };
                    // Its stack may be the program's, and its robust mutexes are released last.
                    if fit.is_none() && !exiting.await_exit(LOCK_LIMIT) {
                        give_up(false);
                    }
                    thread.fit = None;
                }
            }
        }
        if !thread.is_detached && !thread.is_claimed {
            return;
        }
        if thread.fit.is_none() && !thread.is_claimed {
            // SAFETY: the lender is still joinable, and the program has given up its handle.
            unsafe { next!(pthread_detach(thread.pthread) -> i32) };
        }
        let number = self.model.threads.remove(id).number;
        self.state.past_names.keep(number, &mut thread.name, self.model.log.capacity);
    }

    /// Hands a thread to its lender for good. If it has not ended, it goes on there.
    ///
    /// # Safety
    /// The thread has ended, or has stopped where it moves out. Nothing switches to it again.
    pub(in crate::engine) unsafe fn hand_over(&mut self, id: Id) {
        let has_ended = self.has_ended(id);
        let thread = &mut self.state.all[id];
        // SAFETY: the caller's promise. The lender is still joinable, even if the thread is detached.
        unsafe {
            if thread.is_detached {
                next!(pthread_detach(thread.pthread) -> i32);
            }
            match thread.lender.take() {
                Some(lender) if has_ended => _ = lender.exit(thread.result),
                Some(lender) => lender.carry_on(thread.context.stack_pointer),
                None => {}
            }
        }
    }
}
