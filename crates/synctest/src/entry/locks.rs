//! The locks, conditions and semaphores of `<pthread.h>`, `<semaphore.h>` and `<stdio.h>`.

use super::{is_in_bubble, or_real, replace, with_errno};
use crate::calls::pthread::{Limit, conditions, locks};
use crate::calls::{FORWARD, in_bubble};
use crate::engine::{carrier::waiters, with_engine};
use crate::model::Turn;
use crate::sys::next::next;
use libc::{CLOCK_REALTIME, EBUSY, ETIMEDOUT};

/// A mutex that is free is taken without entering the engine.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn lock_mutex(mutex: usize, limit: Limit) -> isize {
    if !is_in_bubble() {
        return FORWARD;
    }
    // SAFETY: the program has made this call, and answers for its arguments.
    unsafe {
        match next!(pthread_mutex_trylock(mutex) -> i32) {
            EBUSY => in_bubble(false, |engine| locks::lock_mutex(engine, mutex, limit)),
            result => result as isize,
        }
    }
}

unsafe fn lock_rwlock(lock: usize, limit: Limit, is_writer: bool) -> isize {
    // SAFETY: the program has made this call, and answers for its arguments.
    in_bubble(false, |engine| unsafe { locks::lock_rwlock(engine, lock, limit, is_writer) })
}

unsafe fn take_semaphore(semaphore: usize, limit: Limit) -> isize {
    // SAFETY: the program has made this call, and answers for its arguments.
    match in_bubble(true, |engine| unsafe { locks::take_semaphore(engine, semaphore, limit) }) {
        FORWARD => FORWARD,
        errno => with_errno(-errno),
    }
}

/// A cancellation acts with the mutex held, whether it came before the wait or during it.
unsafe fn await_condition(
    condition: usize,
    mutex: usize,
    limit: Limit,
    real: impl FnOnce() -> isize,
) -> isize {
    // SAFETY: the program has made this call, and answers for its arguments.
    unsafe {
        let result = in_bubble(true, |engine| conditions::wait(engine, condition, mutex, limit));
        match result as i32 {
            _ if result == FORWARD => real(),
            0 | ETIMEDOUT => {
                let relocked = pthread_mutex_lock(mutex) as i32;
                in_bubble(true, |_| 0);
                if relocked == 0 { result } else { relocked as isize }
            }
            _ => result,
        }
    }
}

/// Tells the waiters in every bubble that `object` has been released.
#[cfg_attr(not(debug_assertions), inline(always))]
fn released(object: usize, most: u32, result: isize) -> isize {
    if result as i32 == 0 && with_engine(|engine| locks::released(engine, object, most)).is_none() {
        waiters::wake_bubbles(object, None);
    }
    result
}

fn signal(condition: usize, most: u32, real: impl Fn() -> isize) -> isize {
    let result =
        in_bubble(false, |engine| conditions::signal(engine, condition, most, || real() as i32));
    or_real!(result, released(condition, most, real()))
}

/// A try that fails may be a turn of a busy loop.
#[cfg_attr(not(debug_assertions), inline(always))]
fn tried(result: isize) -> isize {
    if result as i32 != 0 {
        with_engine(|engine| engine.turn(Turn::Poll));
    }
    result
}

replace! {
    fn pthread_mutex_lock(mutex) { or_real!(lock_mutex(mutex, Limit::NONE), real!()) }
    fn pthread_mutex_timedlock(mutex, time) { or_real!(lock_mutex(mutex, Limit(CLOCK_REALTIME, time)), real!()) }
    fn pthread_mutex_clocklock(mutex, clock, time) { or_real!(lock_mutex(mutex, Limit(clock as i32, time)), real!()) }
    fn pthread_mutex_trylock(mutex) { tried(real!()) }
    fn pthread_mutex_unlock(mutex) { released(mutex, 1, real!()) }

    fn pthread_rwlock_rdlock(lock) { or_real!(lock_rwlock(lock, Limit::NONE, false), real!()) }
    fn pthread_rwlock_wrlock(lock) { or_real!(lock_rwlock(lock, Limit::NONE, true), real!()) }
    fn pthread_rwlock_timedrdlock(lock, time) { or_real!(lock_rwlock(lock, Limit(CLOCK_REALTIME, time), false), real!()) }
    fn pthread_rwlock_timedwrlock(lock, time) { or_real!(lock_rwlock(lock, Limit(CLOCK_REALTIME, time), true), real!()) }
    fn pthread_rwlock_clockrdlock(lock, clock, time) { or_real!(lock_rwlock(lock, Limit(clock as i32, time), false), real!()) }
    fn pthread_rwlock_clockwrlock(lock, clock, time) { or_real!(lock_rwlock(lock, Limit(clock as i32, time), true), real!()) }
    fn pthread_rwlock_tryrdlock(lock) {
        let must_queue = with_engine(|engine| locks::must_readers_queue(engine, lock));
        tried(if must_queue == Some(true) { EBUSY as isize } else { real!() })
    }
    fn pthread_rwlock_trywrlock(lock) { tried(real!()) }
    fn pthread_rwlock_unlock(lock) { released(lock, u32::MAX, real!()) }

    fn pthread_cond_wait(condition, mutex) { await_condition(condition, mutex, Limit::NONE, || real!()) }
    fn pthread_cond_timedwait(condition, mutex, time) {
        await_condition(condition, mutex, Limit(conditions::clock_of(condition), time), || real!())
    }
    fn pthread_cond_clockwait(condition, mutex, clock, time) { await_condition(condition, mutex, Limit(clock as i32, time), || real!()) }
    fn pthread_cond_signal(condition) { signal(condition, 1, || real!()) }
    fn pthread_cond_broadcast(condition) { signal(condition, u32::MAX, || real!()) }

    fn sem_wait(semaphore) { or_real!(take_semaphore(semaphore, Limit::NONE), real!()) }
    fn sem_timedwait(semaphore, time) { or_real!(take_semaphore(semaphore, Limit(CLOCK_REALTIME, time)), real!()) }
    fn sem_clockwait(semaphore, clock, time) { or_real!(take_semaphore(semaphore, Limit(clock as i32, time)), real!()) }
    fn sem_trywait(semaphore) { tried(real!()) }
    fn sem_post(semaphore) { released(semaphore, 1, real!()) }

    fn pthread_barrier_wait(barrier) { or_real!(in_bubble(false, |engine| locks::await_barrier(engine, barrier)), real!()) }
    fn pthread_once(once, routine) {
        if locks::is_in_progress(once) {
            in_bubble(false, |engine| locks::await_once(engine, once));
        }
        real!()
    }
    fn pthread_spin_lock(lock) {
        let is_locked = || libc::pthread_spin_trylock(lock as *mut _) == 0;
        if is_locked() { 0 } else { or_real!(in_bubble(false, |engine| locks::lock_unseen(engine, lock, is_locked)), real!()) }
    }
    fn flockfile(stream) {
        let is_locked = || next!(ftrylockfile(stream) -> i32) == 0;
        if is_locked() { 0 } else { or_real!(in_bubble(false, |engine| locks::lock_unseen(engine, stream, is_locked)), real!()) }
    }
}
