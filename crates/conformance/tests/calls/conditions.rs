//! Condition variables, barriers, once and semaphores.

use crate::handlers::*;
use crate::tools::*;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread::JoinHandle;

cases!(
    condition_timeouts,
    signal_and_broadcast,
    a_timed_out_wait_takes_the_mutex_again,
    barrier,
    once,
    semaphore,
    named_semaphore,
    semaphore_shared_with_a_child,
    condition_shared_with_a_child,
);

// SAFETY: these are glibc's declarations.
unsafe extern "C" {
    fn pthread_cond_clockwait(
        condition: *mut pthread_cond_t,
        mutex: *mut pthread_mutex_t,
        clock: clockid_t,
        end: *const timespec,
    ) -> c_int;
    fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, end: *const timespec) -> c_int;
}

fn checked_mutex() -> *mut pthread_mutex_t {
    Box::into_raw(Box::new(PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP))
}

unsafe fn condition_timeouts() {
    for clock in [CLOCK_REALTIME, CLOCK_MONOTONIC] {
        let (condition, attributes, mutex) = (new(), new(), checked_mutex());
        pthread_condattr_setclock(attributes, clock);
        call!(pthread_cond_init(condition, attributes), pthread_cond_wait(condition, mutex));
        call!(pthread_cond_signal(condition), pthread_mutex_lock(mutex));
        expires!(pthread_cond_timedwait(condition, mutex, &deadline(clock, BRIEF)));
        for other in [CLOCK_REALTIME, CLOCK_MONOTONIC] {
            expires!(pthread_cond_clockwait(condition, mutex, other, &deadline(other, BRIEF)));
        }
        call!(
            pthread_cond_timedwait(condition, mutex, &ZERO),
            pthread_cond_timedwait(condition, mutex, &timespec { tv_sec: -1, tv_nsec: 0 }),
            pthread_cond_timedwait(condition, mutex, &INVALID),
            pthread_cond_clockwait(condition, mutex, CLOCK_BOOTTIME, &ZERO),
            pthread_mutex_unlock(mutex),
            pthread_cond_destroy(condition),
        );
    }
}

unsafe fn signal_and_broadcast() {
    let (condition, mutex) = (new(), checked_mutex());
    let waiters = [(); 4].map(|()| {
        blocked(move || {
            pthread_mutex_lock(mutex);
            (pthread_cond_wait(condition, mutex), pthread_mutex_unlock(mutex))
        })
    });
    call!(pthread_cond_signal(condition));
    settle();
    see!(waiters.iter().filter(|waiter| waiter.is_finished()).count());
    call!(pthread_cond_broadcast(condition), pthread_cond_destroy(condition));
    see!(waiters.map(|waiter| waiter.join().unwrap()));
}

unsafe fn a_timed_out_wait_takes_the_mutex_again() {
    let (condition, mutex, released) = (new(), checked_mutex(), new::<bool>());
    pthread_mutex_lock(mutex);
    let holder = blocked(|| {
        pthread_mutex_lock(mutex);
        nanosleep(&spec(BRIEF * 2), null_mut());
        *released = true;
        pthread_mutex_unlock(mutex)
    });
    while !released.read() {
        let end = deadline(CLOCK_REALTIME, BRIEF);
        assert_eq!(pthread_cond_timedwait(condition, mutex, &end), ETIMEDOUT);
    }
    see!(pthread_mutex_unlock(mutex), holder.join().unwrap());
}

unsafe fn barrier() {
    let barrier = new();
    call!(pthread_barrier_init(barrier, null(), 0), pthread_barrier_init(barrier, null(), 4));
    for _ in 0..3 {
        let others = [(); 3].map(|()| blocked(move || pthread_barrier_wait(barrier)));
        see!(others.iter().any(JoinHandle::is_finished));
        let own = pthread_barrier_wait(barrier);
        see!(own + others.map(|other| other.join().unwrap()).iter().sum::<c_int>());
    }
    call!(pthread_barrier_destroy(barrier));
}

unsafe fn once() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn initialise() {
        std::thread::sleep(BRIEF);
        RUNS.fetch_add(1, SeqCst);
    }
    let control = new();
    let run = move || (pthread_once(control, initialise), RUNS.load(SeqCst));
    see!([(); 3].map(|()| start(run)).map(|caller| caller.join().unwrap()), run());
}

unsafe fn exercise(semaphore: *mut sem_t) {
    call!(sem_trywait(semaphore), sem_trywait(semaphore));
    call!(sem_timedwait(semaphore, &ZERO), sem_timedwait(semaphore, &INVALID));
    expires!(sem_timedwait(semaphore, &deadline(CLOCK_REALTIME, BRIEF)));
    expires!(sem_clockwait(semaphore, CLOCK_MONOTONIC, &deadline(CLOCK_MONOTONIC, BRIEF)));
    call!(sem_clockwait(semaphore, CLOCK_BOOTTIME, &ZERO));
    woken!(sem_wait(semaphore), sem_post(semaphore));
    let interrupt = interrupter(0);
    woken!(sem_wait(semaphore), interrupt());
    let interrupt = interrupter(SA_RESTART);
    woken!(sem_wait(semaphore), (interrupt(), settle(), sem_post(semaphore)));
    let value = new();
    call!(sem_post(semaphore), sem_post(semaphore), sem_getvalue(semaphore, value), *value);
}

unsafe fn semaphore() {
    let semaphore = new();
    call!(sem_init(semaphore, 0, c_int::MAX as u32), sem_post(semaphore));
    call!(sem_init(semaphore, 0, 1));
    exercise(semaphore);
}

unsafe fn named_semaphore() {
    let name = std::ffi::CString::new(format!("/conformance-{}", getpid())).unwrap();
    let semaphore = sem_open(name.as_ptr(), O_CREAT | O_EXCL, 0o600, 1);
    call!(sem_unlink(name.as_ptr()));
    exercise(semaphore);
}

/// A zeroed `T` that a forked child shares.
unsafe fn shared<T>() -> *mut T {
    let (access, kind) = (PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS);
    mmap(null_mut(), size_of::<T>(), access, kind, -1, 0).cast()
}

unsafe fn semaphore_shared_with_a_child() {
    let (ping, pong) = (shared(), shared());
    call!(sem_init(ping, 1, 0), sem_init(pong, 1, 0));
    let child = forked(|| sem_wait(ping) + usleep(20_000) + sem_post(pong) + sem_wait(ping));
    usleep(20_000);
    call!(sem_post(ping), sem_timedwait(pong, &deadline(CLOCK_REALTIME, HOUR)), sem_post(ping));
    see!(status_of(child));
}

unsafe fn condition_shared_with_a_child() {
    let (mutex, condition, turn) = (shared(), shared(), shared::<u32>());
    let (for_mutex, for_condition) = (new(), new());
    pthread_mutexattr_setpshared(for_mutex, PTHREAD_PROCESS_SHARED);
    pthread_condattr_setpshared(for_condition, PTHREAD_PROCESS_SHARED);
    call!(pthread_mutex_init(mutex, for_mutex), pthread_cond_init(condition, for_condition));
    let play = |parity| {
        let mut failures = pthread_mutex_lock(mutex);
        for _ in 0..3 {
            while turn.read() % 2 != parity {
                failures += pthread_cond_wait(condition, mutex);
            }
            *turn += 1;
            failures += usleep(2000) + pthread_cond_signal(condition);
        }
        failures + pthread_mutex_unlock(mutex)
    };
    let child = forked(|| play(0));
    see!(play(1), status_of(child), *turn);
}
