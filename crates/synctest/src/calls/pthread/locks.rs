//! Mutexes, read-write locks, semaphores and their kin: try glibc's, block here, try again.

use super::{Limit, field};
use crate::calls::waiting::interrupted;
use crate::calls::{FORWARD, RESTART};
use crate::engine::Handle;
use crate::engine::running::wait_on;
use crate::engine::running::wake_on;
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key, NEVER, Stamp, Turn};
use crate::sys::kernel;
use crate::sys::next::next;
use libc::{EBUSY, EDEADLK, EINVAL, ETIMEDOUT};

/// Offsets and bits from glibc's `struct_mutex.h`, `struct_rwlock.h`, `pthreadP.h` and `internaltypes.h`.
const MUTEX_OWNER: usize = 8;
const MUTEX_KIND: usize = 16;
const MUTEX_ROBUST: i32 = 16;
const MUTEX_SHARED: i32 = 128;
const RWLOCK_SHARED: usize = 28;
const RWLOCK_KIND: usize = 48;
const RWLOCK_PREFERS_WRITERS: i32 = 2;
const SEMAPHORE_SHARED: usize = 8;
const BARRIER_COUNT: usize = 8;
const BARRIER_SHARED: usize = 12;
const ONCE_STATE: i32 = 3;
const ONCE_IN_PROGRESS: i32 = 1;

/// Waits until `attempt` gives something other than `EBUSY`. `is_unseen` says that the object may
/// be released by a route that passes no symbol here.
unsafe fn acquire(
    engine: &mut Handle,
    wait: Wait,
    object: usize,
    limit: Limit,
    is_unseen: impl Fn(&mut Handle) -> bool,
    attempt: impl Fn() -> i32,
) -> isize {
    // SAFETY: the caller's promise.
    let Some(deadline) = (unsafe { limit.deadline(engine) }) else { return EINVAL as isize };
    if deadline.at <= engine.model.now() {
        let result = attempt();
        engine.turn(Turn::Poll);
        return if result == EBUSY { ETIMEDOUT } else { result } as isize;
    }
    let mut result = EBUSY;
    loop {
        let block = Block::new(wait, Key(object as u64), deadline).rechecked(is_unseen(engine));
        let waker = wait_on(engine, &block, || {
            result = attempt();
            result == EBUSY
        });
        match waker {
            _ if result != EBUSY => return result as isize,
            Some(Waker::Deadline) => {
                return Some(attempt()).filter(|&last| last != EBUSY).unwrap_or(ETIMEDOUT) as isize;
            }
            Some(Waker::Signal) if wait == Wait::Semaphore => {
                return Some(crate::calls::untyped(interrupted(engine, deadline.at == NEVER)))
                    .filter(|&result| result == RESTART)
                    .unwrap_or(libc::EINTR as isize);
            }
            Some(Waker::Signal) => return RESTART,
            _ => {}
        }
    }
}

/// Called once glibc has released the object, which has woken any real thread that waits.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn released(engine: &mut Handle, object: usize, most: u32) {
    if wake_on(engine, object, !0, most, |_| 0) != 0 {
        engine.after_wake();
    }
}

/// Called for a mutex that was found busy.
///
/// # Safety
/// The arguments are those of `pthread_mutex_clocklock`.
pub unsafe fn lock_mutex(engine: &mut Handle, mutex: usize, limit: Limit) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let kind = field(mutex, MUTEX_KIND);
        let is_owner = field(mutex, MUTEX_OWNER) == engine.threads[engine.model.current].thread_id;
        if kind & 3 == libc::PTHREAD_MUTEX_ERRORCHECK && is_owner {
            return EDEADLK as isize;
        }
        // A condition wait outside the bubble releases its mutex without passing a symbol.
        let is_unseen = |engine: &mut Handle| {
            kind & (MUTEX_ROBUST | MUTEX_SHARED) != 0
                || engine.threads().find_by_thread_id(field(mutex, MUTEX_OWNER)).is_none()
        };
        acquire(
            engine,
            Wait::Mutex,
            mutex,
            limit,
            is_unseen,
            || next!(pthread_mutex_trylock(mutex) -> i32),
        )
    }
}

/// Whether the lock prefers writers and has threads waiting, of which the first is then a writer.
///
/// # Safety
/// `lock` is a `pthread_rwlock_t`.
pub unsafe fn must_readers_queue(engine: &Handle, lock: usize) -> bool {
    // SAFETY: the caller's promise.
    let kind = unsafe { field(lock, RWLOCK_KIND) };
    kind == RWLOCK_PREFERS_WRITERS && engine.model.waiters(Key(lock as u64)).next().is_some()
}

/// # Safety
/// The arguments are those of `pthread_rwlock_clockwrlock`.
pub unsafe fn lock_rwlock(
    engine: &mut Handle,
    lock: usize,
    limit: Limit,
    is_writer: bool,
) -> isize {
    let long_ago = &Stamp::default() as *const Stamp;
    // SAFETY: the caller's promise. Unlike a try, a timed lock reports a thread's wait for itself.
    unsafe {
        let attempt = || match is_writer {
            true => next!(pthread_rwlock_trywrlock(lock) -> i32),
            false => next!(pthread_rwlock_tryrdlock(lock) -> i32),
        };
        let must_queue = std::cell::Cell::new(!is_writer && must_readers_queue(engine, lock));
        let attempt = || if must_queue.take() { EBUSY } else { attempt() };
        if !must_queue.get() {
            match attempt() {
                EBUSY => {}
                result => return result as isize,
            }
        }
        let is_shared = field(lock, RWLOCK_SHARED) != 0;
        match next!(pthread_rwlock_timedrdlock(lock, long_ago) -> i32) {
            EDEADLK => return EDEADLK as isize,
            0 => _ = next!(pthread_rwlock_unlock(lock) -> i32),
            _ => {}
        }
        acquire(engine, Wait::RwLock, lock, limit, |_| is_shared, attempt)
    }
}

/// # Safety
/// The arguments are those of `sem_clockwait`.
pub unsafe fn take_semaphore(engine: &mut Handle, semaphore: usize, limit: Limit) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let attempt = || match (next!(sem_trywait(semaphore) -> i32), kernel::errno()) {
            (0, _) => 0,
            (_, libc::EAGAIN) => EBUSY,
            (_, errno) => errno,
        };
        let is_shared = field(semaphore, SEMAPHORE_SHARED) != 0;
        acquire(engine, Wait::Semaphore, semaphore, limit, |_| is_shared, attempt)
    }
}

/// Waits for a lock whose release passes no symbol: a spin lock or a stream's.
pub fn lock_unseen(engine: &mut Handle, object: usize, is_locked: impl Fn() -> bool) -> isize {
    // SAFETY: there is no time to read.
    unsafe {
        acquire(
            engine,
            Wait::Mutex,
            object,
            Limit::NONE,
            |_| true,
            || if is_locked() { 0 } else { EBUSY },
        )
    }
}

/// Whether some thread is inside this `pthread_once`.
///
/// # Safety
/// `once` is a `pthread_once_t`.
#[inline(always)]
pub unsafe fn is_in_progress(once: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { field(once, 0) & ONCE_STATE == ONCE_IN_PROGRESS }
}

/// # Safety
/// `once` is a `pthread_once_t`.
pub unsafe fn await_once(engine: &mut Handle, once: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        acquire(
            engine,
            Wait::Once,
            once,
            Limit::NONE,
            |_| true,
            || {
                if is_in_progress(once) { EBUSY } else { 0 }
            },
        )
    }
}

/// A barrier that threads outside may use too is left to glibc, and so to the watchdog.
///
/// # Safety
/// `barrier` is a `pthread_barrier_t`.
pub unsafe fn await_barrier(engine: &mut Handle, barrier: usize) -> isize {
    // SAFETY: the caller's promise.
    let (count, is_shared) =
        unsafe { (field(barrier, BARRIER_COUNT), field(barrier, BARRIER_SHARED) != 0) };
    let key = Key(barrier as u64);
    let waiting = engine.model.waiters(key).count();
    if waiting == 0 && (is_shared || engine.world.outside.sharing.has_helpers()) {
        return FORWARD;
    }
    if waiting + 1 >= count as usize {
        released(engine, barrier, u32::MAX);
        return libc::PTHREAD_BARRIER_SERIAL_THREAD as isize;
    }
    match engine.block(&Block::new(Wait::Barrier, key, Deadline::NONE)) {
        Some(Waker::Thread(_)) => 0,
        _ => RESTART,
    }
}
