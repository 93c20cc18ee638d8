//! Condition variables. A bubble's waiters queue here, and glibc never learns of them.

use super::{deadline, from_errno, locks};
use crate::calls::Reply;
use crate::calls::Stop::Failed;
use crate::calls::args::In;
use crate::engine::Handle;
use crate::engine::running::{wait_on, wait_on_shared, wake_on};
use crate::event::{Wait, Waker};
use crate::model::{Block, Key, Stamp, Turn};
use crate::sys::pthread::{Condition, Mutex};
use libc::{ETIMEDOUT, clockid_t};

/// Unlocks the mutex and waits. After a success or `ETIMEDOUT`, the caller locks it again.
pub fn wait(
    handle: &mut Handle,
    condition: Condition,
    mutex: Mutex,
    clock: clockid_t,
    time: In<Stamp>,
) -> Reply {
    let mut deadline = deadline(handle, clock, time)?;
    let has_expired = handle.threads().has_expired(&mut deadline);
    // A signal from outside must find this thread counted as soon as the mutex is free.
    handle.outside().expect_wake(condition.address());
    let inherits_priority = mutex.inherits_priority();
    from_errno(mutex.unlock())?;
    if inherits_priority {
        locks::check_handed_over(handle, mutex.address());
    }
    wake_on(handle, mutex.address(), !0, 1, |_| 0);
    if has_expired {
        handle.turn(Turn::Poll);
        return Err(Failed(ETIMEDOUT));
    }
    // The signal of a child that is outside cannot be seen, so any look may be the wake.
    let block = Block::new(Wait::Condition, Key(condition.address() as u64), deadline)
        .rechecked(condition.is_shared() && handle.outside().has_outside_children());
    let mut is_first_look = true;
    let must_wait = || std::mem::take(&mut is_first_look);
    let waker = match condition.is_shared() {
        true => wait_on_shared(handle, &block, must_wait),
        false => wait_on(handle, &block, must_wait),
    };
    match waker {
        Some(Waker::Deadline) => Err(Failed(ETIMEDOUT)),
        _ => Ok(0),
    }
}

/// `pthread_cond_signal` and `pthread_cond_broadcast`. `real` is glibc's.
pub fn signal(handle: &mut Handle, condition: usize, most: u32, real: impl Fn()) -> Reply {
    if most != 1 || handle.model().waiters(Key(condition as u64)).next().is_none() {
        real();
    }
    locks::released(handle, condition, most);
    Ok(0)
}
