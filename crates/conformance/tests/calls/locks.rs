//! Mutexes, read-write locks and spin locks.

use crate::handlers::*;
use crate::tools::*;

cases!(
    normal_mutex,
    adaptive_mutex,
    recursive_mutex,
    error_checking_mutex,
    inheriting_mutex,
    shared_mutex,
    robust_mutex,
    signals_do_not_end_a_lock_wait,
    read_write_lock,
    writer_preference,
    spin_lock,
);

type Time = *const timespec;

// SAFETY: these are glibc's declarations.
unsafe extern "C" {
    fn pthread_mutex_clocklock(mutex: *mut pthread_mutex_t, clock: clockid_t, end: Time) -> c_int;
    fn pthread_rwlock_timedrdlock(lock: *mut pthread_rwlock_t, end: Time) -> c_int;
    fn pthread_rwlock_timedwrlock(lock: *mut pthread_rwlock_t, end: Time) -> c_int;
    fn pthread_rwlock_clockrdlock(lock: *mut pthread_rwlock_t, clock: c_int, end: Time) -> c_int;
    fn pthread_rwlock_clockwrlock(lock: *mut pthread_rwlock_t, clock: c_int, end: Time) -> c_int;
}

type Setter = unsafe extern "C" fn(*mut pthread_mutexattr_t, c_int) -> c_int;

unsafe fn mutex_with(set: Setter, value: c_int) -> *mut pthread_mutex_t {
    let (mutex, attributes) = (new(), new());
    call!(pthread_mutexattr_init(attributes), set(attributes, value));
    call!(pthread_mutex_init(mutex, attributes));
    mutex
}

unsafe fn contend(mutex: *mut pthread_mutex_t) {
    contend_on(mutex, &[CLOCK_MONOTONIC, CLOCK_REALTIME]);
}

unsafe fn contend_on(mutex: *mut pthread_mutex_t, clocks: &'static [clockid_t]) {
    call!(pthread_mutex_timedlock(mutex, &ZERO));
    elsewhere(|| {
        call!(pthread_mutex_trylock(mutex), pthread_mutex_timedlock(mutex, &ZERO));
        call!(pthread_mutex_timedlock(mutex, &INVALID));
        call!(pthread_mutex_clocklock(mutex, CLOCK_BOOTTIME, &ZERO));
        expires!(pthread_mutex_timedlock(mutex, &deadline(CLOCK_REALTIME, BRIEF)));
        for &clock in clocks {
            expires!(pthread_mutex_clocklock(mutex, clock, &deadline(clock, BRIEF)));
        }
    });
    let rivals =
        [(); 3].map(|()| blocked(move || (pthread_mutex_lock(mutex), pthread_mutex_unlock(mutex))));
    see!(rivals.iter().any(|rival| rival.is_finished()));
    call!(pthread_mutex_unlock(mutex));
    see!(rivals.map(|rival| rival.join().unwrap()));
    call!(pthread_mutex_destroy(mutex));
}

unsafe fn normal_mutex() {
    let mutex = mutex_with(pthread_mutexattr_settype, PTHREAD_MUTEX_NORMAL);
    call!(pthread_mutex_lock(mutex), pthread_mutex_trylock(mutex), pthread_mutex_destroy(mutex));
    woken!(pthread_mutex_lock(mutex), pthread_mutex_unlock(mutex));
    call!(pthread_mutex_unlock(mutex));
    contend(mutex);
}

unsafe fn adaptive_mutex() {
    contend(mutex_with(pthread_mutexattr_settype, PTHREAD_MUTEX_ADAPTIVE_NP));
}

unsafe fn recursive_mutex() {
    let mutex = mutex_with(pthread_mutexattr_settype, PTHREAD_MUTEX_RECURSIVE);
    call!(pthread_mutex_lock(mutex), pthread_mutex_lock(mutex), pthread_mutex_trylock(mutex));
    see!(elsewhere(|| pthread_mutex_unlock(mutex)));
    for _ in 0..4 {
        call!(pthread_mutex_unlock(mutex));
    }
    contend(mutex);
}

unsafe fn error_checking_mutex() {
    let mutex = mutex_with(pthread_mutexattr_settype, PTHREAD_MUTEX_ERRORCHECK);
    call!(pthread_mutex_lock(mutex), pthread_mutex_lock(mutex), pthread_mutex_trylock(mutex));
    call!(pthread_mutex_timedlock(mutex, &deadline(CLOCK_REALTIME, HOUR)));
    see!(elsewhere(|| pthread_mutex_unlock(mutex)));
    call!(pthread_mutex_unlock(mutex), pthread_mutex_unlock(mutex));
    contend(mutex);
}

/// Before glibc 2.35 or Linux 5.14, such a mutex cannot wait on the monotonic clock.
unsafe fn inheriting_mutex() {
    contend_on(mutex_with(pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT), &[CLOCK_REALTIME]);
}

unsafe fn shared_mutex() {
    contend(mutex_with(pthread_mutexattr_setpshared, PTHREAD_PROCESS_SHARED));
}

unsafe fn robust_mutex() {
    let mutex = mutex_with(pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
    see!(elsewhere(|| pthread_mutex_lock(mutex)));
    call!(pthread_mutex_lock(mutex), pthread_mutex_consistent(mutex), pthread_mutex_unlock(mutex));
    contend(mutex);
}

unsafe fn signals_do_not_end_a_lock_wait() {
    let (mutex, interrupt) = (new(), interrupter(0));
    pthread_mutex_lock(mutex);
    woken!(pthread_mutex_lock(mutex), (interrupt(), settle(), pthread_mutex_unlock(mutex)));
    see!(caught());
}

unsafe fn read_write_lock() {
    let lock = new();
    call!(pthread_rwlock_init(lock, null()), pthread_rwlock_rdlock(lock));
    elsewhere(|| {
        call!(pthread_rwlock_tryrdlock(lock), pthread_rwlock_unlock(lock));
        call!(pthread_rwlock_trywrlock(lock), pthread_rwlock_timedwrlock(lock, &INVALID));
        expires!(pthread_rwlock_timedwrlock(lock, &deadline(CLOCK_REALTIME, BRIEF)));
        let end = || deadline(CLOCK_MONOTONIC, BRIEF);
        expires!(pthread_rwlock_clockwrlock(lock, CLOCK_MONOTONIC, &end()));
    });
    call!(pthread_rwlock_unlock(lock), pthread_rwlock_wrlock(lock));
    call!(pthread_rwlock_wrlock(lock), pthread_rwlock_rdlock(lock));
    elsewhere(|| {
        expires!(pthread_rwlock_timedrdlock(lock, &deadline(CLOCK_REALTIME, BRIEF)));
        let end = || deadline(CLOCK_MONOTONIC, BRIEF);
        expires!(pthread_rwlock_clockrdlock(lock, CLOCK_MONOTONIC, &end()));
    });
    let readers = [(); 3].map(|()| blocked(move || pthread_rwlock_rdlock(lock)));
    call!(pthread_rwlock_unlock(lock));
    see!(readers.map(|reader| reader.join().unwrap()));
}

/// A waiting writer keeps new readers out only in a lock that prefers writers.
unsafe fn writer_preference() {
    const PREFER_READER: c_int = 0;
    const PREFER_WRITER_NONRECURSIVE: c_int = 2;
    for kind in [PREFER_READER, PREFER_WRITER_NONRECURSIVE] {
        let (lock, attributes) = (new(), new());
        pthread_rwlockattr_setkind_np(attributes, kind);
        call!(pthread_rwlock_init(lock, attributes), pthread_rwlock_rdlock(lock));
        let writer = blocked(|| (pthread_rwlock_wrlock(lock), pthread_rwlock_unlock(lock)));
        see!(elsewhere(|| pthread_rwlock_tryrdlock(lock) == 0 && pthread_rwlock_unlock(lock) == 0));
        call!(pthread_rwlock_unlock(lock));
        see!(writer.join().unwrap());
    }
}

unsafe fn spin_lock() {
    let lock = new();
    call!(pthread_spin_init(lock, 0), pthread_spin_lock(lock), pthread_spin_trylock(lock));
    let rival = start(|| (pthread_spin_lock(lock), pthread_spin_unlock(lock)));
    expires!(nanosleep(&spec(BRIEF), null_mut()));
    see!(rival.is_finished());
    call!(pthread_spin_unlock(lock));
    see!(rival.join().unwrap());
}
