//! When a thread acts on a cancellation: pthread_cancel(3). glibc keeps its state and type.

use super::Threads;
use crate::engine::Part;
use crate::engine::carrier::Carrier;
use crate::event::{Wait, Waker};
use crate::model::Id;
use crate::sys::arch;
use crate::sys::next::next;

/// `PTHREAD_CANCELED`.
pub const CANCELLED: usize = usize::MAX;

impl Threads {
    /// Whether any thread has a cancellation pending.
    #[inline(always)]
    pub fn has_cancellations(&self) -> bool {
        self.cancellations != 0
    }

    /// Whether the current thread, `id`, is to act on a cancellation now.
    pub fn take_cancellation(&mut self, id: Id, at_cancellation_point: bool) -> bool {
        let is_due = self.all[id].is_cancelled && self.is_cancellable(id, at_cancellation_point);
        if is_due {
            self.drop_cancellation(id);
        }
        is_due
    }

    #[inline(always)]
    pub(super) fn drop_cancellation(&mut self, id: Id) {
        self.cancellations -= self.all[id].is_cancelled as u32;
        self.all[id].is_cancelled = false;
    }

    /// Whether a cancellation must end this wait of thread `id`.
    pub fn is_cancelling(&self, id: Id, wait: Wait) -> bool {
        use Wait::{Barrier, Bubble, Futex, Idle, Mutex, Once, RwLock, Spin};
        let is_cancellation_point =
            !matches!(wait, Futex | Mutex | RwLock | Barrier | Once | Idle | Spin | Bubble);
        self.all[id].is_cancelled
            && wait != Bubble
            && self.is_cancellable(id, is_cancellation_point)
    }

    fn is_cancellable(&self, id: Id, at_cancellation_point: bool) -> bool {
        let (mut state, mut kind, mut unused) = (0, 0, 0);
        // SAFETY: the thread is the caller or is stopped. Each setting is put back as it was.
        unsafe {
            arch::as_thread(self.all[id].context.thread_pointer, || {
                next!(pthread_setcancelstate(0, &raw mut state) -> i32);
                next!(pthread_setcancelstate(state, &raw mut unused) -> i32);
                next!(pthread_setcanceltype(0, &raw mut kind) -> i32);
                next!(pthread_setcanceltype(kind, &raw mut unused) -> i32);
            });
        }
        state == 0 && (at_cancellation_point || kind != 0)
    }
}

impl Part<'_, Threads> {
    /// Whether the current thread, which is at a cancellation point, is to act on a cancellation now.
    #[inline(always)]
    pub fn take_cancellation_at_point(&mut self) -> bool {
        self.state.has_cancellations() && self.state.take_cancellation(self.model.current, true)
    }

    /// Asks the thread to end, and wakes it if it waits where it can act on that.
    pub fn cancel(&mut self, id: Id) {
        if self.has_ended(id) || std::mem::replace(&mut self.all[id].is_cancelled, true) {
            return;
        }
        self.cancellations += 1;
        Carrier::current().into_iter().for_each(Carrier::call_attention);
        if self.is_cancelling(id, self.model.threads[id].wait) {
            self.model.interrupt(id, Waker::Signal);
        }
    }

    /// Whether the current thread's last wait ended because it was cancelled.
    pub fn was_cancelled(&self) -> bool {
        self.is_cancelling(self.model.current, self.model.threads[self.model.current].wait)
    }
}
