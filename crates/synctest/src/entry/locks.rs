//! The locks, conditions and semaphores of `<pthread.h>`, `<semaphore.h>` and `<stdio.h>`.

use super::{is_in_bubble, replace, to_libc, to_pthread};
use crate::calls::args::{Arg, decode};
use crate::calls::pthread::{conditions, from_errno, locks};
use crate::calls::{Reply, Stop, serve};
use crate::engine::carrier::waiters::wait_for_work;
use crate::engine::{at_lock, carrier::waiters, with_engine};
use crate::model::{Point, Turn};
use crate::sys::next::next;
use crate::sys::pthread::{Condition, Mutex, Once};
use libc::{CLOCK_REALTIME, EBUSY, ETIMEDOUT};

/// A clock, and null or a pointer to a time on it.
type Limit = (i32, usize);

const NO_LIMIT: Limit = (CLOCK_REALTIME, 0);

/// Gives the result of `$operation` on `$object`. A seed may switch threads before it and after it.
macro_rules! between_points {
    ($site:ident, $object:expr, $operation:expr) => {{
        at_lock(Point::$site, $object);
        let result = $operation;
        at_lock(Point::$site | Point::AFTER, $object);
        result
    }};
}

/// A mutex that is free is taken without entering the engine.
///
/// # Safety
/// The arguments are those of `pthread_mutex_clocklock`.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn lock_mutex(mutex: usize, (clock, time): Limit) -> Reply {
    if !is_in_bubble() {
        return Err(Stop::Forward);
    }
    // SAFETY: the caller's promise.
    unsafe {
        between_points!(
            LOCK,
            mutex,
            match Mutex::at(mutex).try_lock() {
                EBUSY =>
                    serve(false, |handle| decode!(locks::lock_mutex(handle, mutex, clock, time))),
                errno => from_errno(errno),
            }
        )
    }
}

/// # Safety
/// The arguments are those of `pthread_rwlock_clockwrlock`.
unsafe fn lock_rwlock(address: usize, is_writer: bool, (clock, time): Limit) -> Reply {
    // SAFETY: the caller's promise.
    let (lock, time) = unsafe { (Arg::decode(address), Arg::decode(time)) };
    let take = |handle: &mut _| locks::lock_rwlock(handle, lock, is_writer, clock, time);
    between_points!(LOCK, address, serve(false, take))
}

/// # Safety
/// The arguments are those of `sem_clockwait`.
unsafe fn take_semaphore(semaphore: usize, (clock, time): Limit) -> Reply {
    // SAFETY: the caller's promise.
    let take =
        |handle: &mut _| unsafe { decode!(locks::take_semaphore(handle, semaphore, clock, time)) };
    between_points!(LOCK, semaphore, serve(true, take))
}

/// A cancellation acts with the mutex held, whether it came before the wait or during it.
///
/// # Safety
/// The arguments are those of `pthread_cond_clockwait`.
unsafe fn await_condition(condition: usize, mutex: usize, (clock, time): Limit) -> Reply {
    at_lock(Point::UNLOCK, condition);
    // SAFETY: the caller's promise.
    unsafe {
        let reply =
            serve(true, |handle| decode!(conditions::wait(handle, condition, mutex, clock, time)));
        if !matches!(reply, Ok(_) | Err(Stop::Failed(ETIMEDOUT))) {
            return reply;
        }
        let relocked = pthread_mutex_lock(mutex) as i32;
        _ = serve(true, |_| Ok(0));
        if relocked == 0 { reply } else { from_errno(relocked) }
    }
}

/// Tells the waiters in every bubble that `object` has been released.
#[cfg_attr(not(debug_assertions), inline(always))]
fn released(object: usize, most: u32, result: isize) -> isize {
    if result as i32 == 0 && with_engine(|handle| locks::released(handle, object, most)).is_none() {
        waiters::wake_bubbles(object, None);
    }
    result
}

fn signal(condition: usize, most: u32, real: impl Fn() -> isize) -> isize {
    let signal = |handle: &mut _| conditions::signal(handle, condition, most, || _ = real());
    let reply = between_points!(UNLOCK, condition, serve(false, signal));
    to_pthread!(reply, released(condition, most, real()))
}

/// A try that fails may be a turn of a busy loop.
#[cfg_attr(not(debug_assertions), inline(always))]
fn tried(result: isize) -> isize {
    if result as i32 != 0 {
        with_engine(|handle| handle.turn(Turn::Poll));
    }
    result
}

/// For a lock whose release passes no symbol.
fn lock_unseen(object: usize, try_lock: impl Fn() -> bool) -> Reply {
    let wait = |handle: &mut _| locks::lock_unseen(handle, object, &try_lock);
    between_points!(LOCK, object, if try_lock() { Ok(0) } else { serve(false, wait) })
}

replace! {
    fn pthread_mutex_lock(mutex) { to_pthread!(lock_mutex(mutex, NO_LIMIT), real!()) }
    fn pthread_mutex_timedlock(mutex, time) { to_pthread!(lock_mutex(mutex, (CLOCK_REALTIME, time)), real!()) }
    fn pthread_mutex_clocklock(mutex, clock, time) { to_pthread!(lock_mutex(mutex, (clock as i32, time)), real!()) }
    fn pthread_mutex_trylock(mutex) { between_points!(LOCK, mutex, tried(real!())) }
    fn pthread_mutex_unlock(mutex) {
        between_points!(UNLOCK, mutex, {
            let inherits_priority = Mutex::at(mutex).inherits_priority();
            let result = real!();
            if inherits_priority {
                with_engine(|handle| locks::check_handed_over(handle, mutex));
            }
            released(mutex, 1, result)
        })
    }

    fn pthread_rwlock_rdlock(lock) { to_pthread!(lock_rwlock(lock, false, NO_LIMIT), real!()) }
    fn pthread_rwlock_wrlock(lock) { to_pthread!(lock_rwlock(lock, true, NO_LIMIT), real!()) }
    fn pthread_rwlock_timedrdlock(lock, time) { to_pthread!(lock_rwlock(lock, false, (CLOCK_REALTIME, time)), real!()) }
    fn pthread_rwlock_timedwrlock(lock, time) { to_pthread!(lock_rwlock(lock, true, (CLOCK_REALTIME, time)), real!()) }
    fn pthread_rwlock_clockrdlock(lock, clock, time) { to_pthread!(lock_rwlock(lock, false, (clock as i32, time)), real!()) }
    fn pthread_rwlock_clockwrlock(lock, clock, time) { to_pthread!(lock_rwlock(lock, true, (clock as i32, time)), real!()) }
    fn pthread_rwlock_tryrdlock(lock) {
        between_points!(LOCK, lock, {
            let must_queue = with_engine(|handle| decode!(locks::must_readers_queue(handle, lock)));
            tried(if must_queue == Some(true) { EBUSY as isize } else { real!() })
        })
    }
    fn pthread_rwlock_trywrlock(lock) { between_points!(LOCK, lock, tried(real!())) }
    fn pthread_rwlock_unlock(lock) { between_points!(UNLOCK, lock, released(lock, u32::MAX, real!())) }

    fn pthread_cond_wait(condition, mutex) { to_pthread!(await_condition(condition, mutex, NO_LIMIT), wait_for_work(condition, || real!())) }
    fn pthread_cond_timedwait(condition, mutex, time) {
        to_pthread!(await_condition(condition, mutex, (Condition::at(condition).clock(), time)), wait_for_work(condition, || real!()))
    }
    fn pthread_cond_clockwait(condition, mutex, clock, time) {
        to_pthread!(await_condition(condition, mutex, (clock as i32, time)), wait_for_work(condition, || real!()))
    }
    fn pthread_cond_signal(condition) { signal(condition, 1, || real!()) }
    fn pthread_cond_broadcast(condition) { signal(condition, u32::MAX, || real!()) }

    fn sem_wait(semaphore) { to_libc!(take_semaphore(semaphore, NO_LIMIT), wait_for_work(semaphore, || real!())) }
    fn sem_timedwait(semaphore, time) { to_libc!(take_semaphore(semaphore, (CLOCK_REALTIME, time)), wait_for_work(semaphore, || real!())) }
    fn sem_clockwait(semaphore, clock, time) { to_libc!(take_semaphore(semaphore, (clock as i32, time)), wait_for_work(semaphore, || real!())) }
    fn sem_trywait(semaphore) { between_points!(LOCK, semaphore, tried(real!())) }
    fn sem_post(semaphore) { between_points!(UNLOCK, semaphore, released(semaphore, 1, real!())) }

    fn pthread_barrier_wait(barrier) {
        at_lock(Point::LOCK, barrier);
        to_pthread!(serve(false, |handle| decode!(locks::await_barrier(handle, barrier))), real!())
    }
    // `__pthread_once` is left to the watchdog, because before glibc 2.34 `dlsym` itself calls it.
    fn pthread_once(once, routine) {
        if Once::at(once).is_in_progress() {
            _ = serve(false, |handle| decode!(locks::await_once(handle, once)));
        }
        real!()
    }
    fn pthread_spin_lock(lock) { to_pthread!(lock_unseen(lock, || next!(pthread_spin_trylock(lock) -> i32) == 0), real!()) }
    fn pthread_spin_trylock(lock) { between_points!(LOCK, lock, tried(real!())) }
    fn flockfile(stream) { to_pthread!(lock_unseen(stream, || next!(ftrylockfile(stream) -> i32) == 0), real!()) }
    fn ftrylockfile(stream) { between_points!(LOCK, stream, tried(real!())) }
}

// The names that older programs use.
replace! {
    fn __pthread_mutex_lock(mutex) { pthread_mutex_lock(mutex) }
    fn __pthread_mutex_trylock(mutex) { pthread_mutex_trylock(mutex) }
    fn __pthread_mutex_unlock(mutex) { pthread_mutex_unlock(mutex) }
    fn __pthread_rwlock_rdlock(lock) { pthread_rwlock_rdlock(lock) }
    fn __pthread_rwlock_wrlock(lock) { pthread_rwlock_wrlock(lock) }
    fn __pthread_rwlock_tryrdlock(lock) { pthread_rwlock_tryrdlock(lock) }
    fn __pthread_rwlock_trywrlock(lock) { pthread_rwlock_trywrlock(lock) }
    fn __pthread_rwlock_unlock(lock) { pthread_rwlock_unlock(lock) }
    fn _IO_flockfile(stream) { flockfile(stream) }
    fn _IO_ftrylockfile(stream) { ftrylockfile(stream) }
}
