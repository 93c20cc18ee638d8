//! `<threads.h>`. glibc builds it on its private copies of the pthread functions, so it is built
//! here once more on the public ones.

use super::clocks::{clock_nanosleep, sched_yield};
use super::locks::*;
use super::replace;
use super::threads::*;

/// From an error number to `thrd_success`, `thrd_busy`, `thrd_error`, `thrd_nomem` or `thrd_timedout`.
fn status(result: isize) -> isize {
    match result as i32 {
        0 => 0,
        libc::EBUSY => 1,
        libc::ENOMEM => 3,
        libc::ETIMEDOUT => 4,
        _ => 2,
    }
}

replace! {
    fn thrd_create(pthread, routine, argument) { status(pthread_create(pthread, 0, routine, argument)) }
    fn thrd_detach(pthread) { status(pthread_detach(pthread)) }
    fn thrd_exit(result) { pthread_exit(result) }
    fn thrd_join(pthread, result) {
        let mut word = 0_usize;
        let status = status(pthread_join(pthread, &raw mut word as usize));
        if let Some(result) = (result as *mut i32).as_mut() {
            *result = word as i32;
        }
        status
    }
    fn thrd_sleep(request, remainder) {
        match clock_nanosleep(libc::CLOCK_REALTIME as usize, 0, request, remainder) as i32 {
            0 => 0,
            libc::EINTR => -1,
            _ => -2,
        }
    }
    fn thrd_yield() { sched_yield() }
    fn call_once(once, routine) { pthread_once(once, routine) }
    fn tss_create(key, destructor) { status(pthread_key_create(key, destructor)) }
    fn tss_delete(key) { pthread_key_delete(key) }
    fn mtx_lock(mutex) { status(pthread_mutex_lock(mutex)) }
    fn mtx_timedlock(mutex, time) { status(pthread_mutex_timedlock(mutex, time)) }
    fn mtx_trylock(mutex) { status(pthread_mutex_trylock(mutex)) }
    fn mtx_unlock(mutex) { status(pthread_mutex_unlock(mutex)) }
    fn cnd_wait(condition, mutex) { status(pthread_cond_wait(condition, mutex)) }
    fn cnd_timedwait(condition, mutex, time) { status(pthread_cond_timedwait(condition, mutex, time)) }
    fn cnd_signal(condition) { status(pthread_cond_signal(condition)) }
    fn cnd_broadcast(condition) { status(pthread_cond_broadcast(condition)) }
}
