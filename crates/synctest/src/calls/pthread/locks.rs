//! Mutexes, read-write locks, semaphores and their kin: try glibc's, block here, try again.

use super::{deadline, from_errno};
use crate::calls::Reply;
use crate::calls::Stop::{Failed, Forward, Restart};
use crate::calls::args::In;
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::engine::running::{wait_on, wait_on_shared, wake_on, wake_shared};
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key, NEVER, Stamp, Turn};
use crate::report::Cause;
use crate::sys::pthread::{Barrier, Mutex, Once, RwLock, Semaphore};
use libc::{EBUSY, EDEADLK, ETIMEDOUT, clockid_t};
use std::cell::Cell;

/// Waits until `attempt` gives something other than `EBUSY`. `is_unseen` says that the object may
/// be released by a route that passes no symbol here.
fn acquire(
    handle: &mut Handle,
    wait: Wait,
    object: usize,
    deadline: Deadline,
    is_unseen: impl Fn(&mut Handle) -> bool,
    attempt: impl Fn() -> i32,
) -> Reply {
    let last_attempt = || match attempt() {
        EBUSY => Err(Failed(ETIMEDOUT)),
        errno => from_errno(errno),
    };
    if deadline.at <= handle.model().now() {
        let reply = last_attempt();
        handle.turn(Turn::Poll);
        return reply;
    }
    let mut errno = EBUSY;
    loop {
        let block = Block::new(wait, Key(object as u64), deadline).rechecked(is_unseen(handle));
        let must_wait = || {
            errno = attempt();
            errno == EBUSY
        };
        let waker = match wait == Wait::Semaphore && is_unseen(handle) {
            true => wait_on_shared(handle, &block, must_wait),
            false => wait_on(handle, &block, must_wait),
        };
        match waker {
            _ if errno != EBUSY => return from_errno(errno),
            Some(Waker::Deadline) => return last_attempt(),
            Some(Waker::Signal) if wait == Wait::Semaphore => {
                return interrupted(handle, deadline.at == NEVER);
            }
            Some(Waker::Signal) => return Err(Restart),
            _ => {}
        }
    }
}

/// Called once glibc has released the object, which has woken any real thread that waits.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn released(handle: &mut Handle, object: usize, most: u32) {
    wake_shared(handle, object);
    if wake_on(handle, object, !0, most, |_| 0) != 0 {
        handle.after_wake();
    }
}

/// Called for a mutex that was found busy.
pub fn lock_mutex(handle: &mut Handle, mutex: Mutex, clock: clockid_t, time: In<Stamp>) -> Reply {
    if mutex.checks_errors() && mutex.owner() == handle.threads().own_thread_id() {
        return Err(Failed(EDEADLK));
    }
    // A condition wait outside the bubble releases its mutex without passing a symbol.
    let is_unseen = |handle: &mut Handle| {
        mutex.is_robust_or_shared() || handle.threads().find_by_thread_id(mutex.owner()).is_none()
    };
    let deadline = deadline(handle, clock, time)?;
    acquire(handle, Wait::Mutex, mutex.address(), deadline, is_unseen, || mutex.try_lock())
}

/// Whether the lock prefers writers and has threads waiting, of which the first is then a writer.
pub fn must_readers_queue(handle: &mut Handle, lock: RwLock) -> bool {
    lock.prefers_writers() && handle.model().waiters(Key(lock.address() as u64)).next().is_some()
}

pub fn lock_rwlock(
    handle: &mut Handle,
    lock: RwLock,
    is_writer: bool,
    clock: clockid_t,
    time: In<Stamp>,
) -> Reply {
    let must_queue = Cell::new(!is_writer && must_readers_queue(handle, lock));
    if !must_queue.get() {
        match lock.try_lock(is_writer) {
            EBUSY => {}
            errno => return from_errno(errno),
        }
    }
    if lock.is_own() {
        return Err(Failed(EDEADLK));
    }
    let attempt = || if must_queue.take() { EBUSY } else { lock.try_lock(is_writer) };
    let deadline = deadline(handle, clock, time)?;
    acquire(handle, Wait::RwLock, lock.address(), deadline, |_| lock.is_shared(), attempt)
}

pub fn take_semaphore(
    handle: &mut Handle,
    semaphore: Semaphore,
    clock: clockid_t,
    time: In<Stamp>,
) -> Reply {
    let (deadline, is_shared) = (deadline(handle, clock, time)?, semaphore.is_shared());
    let attempt = || semaphore.try_take();
    acquire(handle, Wait::Semaphore, semaphore.address(), deadline, |_| is_shared, attempt)
}

/// Waits for an object whose release passes no symbol.
fn acquire_unseen(
    handle: &mut Handle,
    wait: Wait,
    object: usize,
    has_it: impl Fn() -> bool,
) -> Reply {
    acquire(handle, wait, object, Deadline::NONE, |_| true, || if has_it() { 0 } else { EBUSY })
}

/// Waits for a spin lock or a stream's lock.
pub fn lock_unseen(handle: &mut Handle, object: usize, try_lock: impl Fn() -> bool) -> Reply {
    acquire_unseen(handle, Wait::Mutex, object, try_lock)
}

pub fn await_once(handle: &mut Handle, once: Once) -> Reply {
    acquire_unseen(handle, Wait::Once, once.address(), || !once.is_in_progress())
}

/// A barrier that threads outside may use too is left to glibc, and so to the watchdog.
pub fn await_barrier(handle: &mut Handle, barrier: Barrier) -> Reply {
    let key = Key(barrier.address() as u64);
    let waiting = handle.model().waiters(key).count();
    if waiting == 0 && (barrier.is_shared() || handle.outside().has_helpers()) {
        return Err(Forward);
    }
    if waiting + 1 >= barrier.count() {
        released(handle, barrier.address(), u32::MAX);
        return Ok(libc::PTHREAD_BARRIER_SERIAL_THREAD as usize);
    }
    match handle.block(&Block::new(Wait::Barrier, key, Deadline::NONE)) {
        Some(Waker::Thread(_)) => Ok(0),
        _ => Err(Restart),
    }
}

/// Called after the unlock of a priority-inheritance mutex. The kernel hands one to a waiter outside
/// only for the kernel thread that its word names, and glibc ignores a refusal.
#[cold]
pub fn check_handed_over(handle: &mut Handle, mutex: usize) {
    if Mutex::is_stuck(mutex, handle.threads().own_thread_id()) {
        handle.fail(Cause::NotAlone(handle.model().number(), "FUTEX_UNLOCK_PI"));
    }
}
