//! When a thread acts on a cancellation: pthread_cancel(3). glibc keeps its state and type.

use super::Threads;
use crate::event::Wait;
use crate::model::Id;
use crate::sys::arch;
use crate::sys::next::next;

/// `PTHREAD_CANCELED`.
pub const CANCELLED: usize = usize::MAX;

impl Threads {
    /// Whether the current thread, `id`, is to act on a cancellation now.
    pub fn take_cancellation(&mut self, id: Id, at_cancellation_point: bool) -> bool {
        let is_due = self.all[id].is_cancelled && self.is_cancellable(id, at_cancellation_point);
        if is_due {
            self.all[id].is_cancelled = false;
            self.cancellations -= 1;
        }
        is_due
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
