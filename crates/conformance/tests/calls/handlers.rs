//! A signal handler that counts, and signal masks.

use crate::tools::*;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

thread_local!(static CAUGHT: AtomicU32 = const { AtomicU32::new(0) });

extern "C" fn count(_: c_int) {
    CAUGHT.with(|count| count.fetch_add(1, SeqCst));
}

/// How many signals the calling thread has handled since it last asked.
pub fn caught() -> u32 {
    CAUGHT.with(|count| count.swap(0, SeqCst))
}

/// Counts `signal` in the thread that handles it.
pub unsafe fn catch(signal: c_int, flags: c_int) {
    handle(signal, flags, count as *const ());
}

pub unsafe fn handle(signal: c_int, flags: c_int, handler: *const ()) {
    let action = sigaction { sa_sigaction: handler as usize, sa_flags: flags, ..*new() };
    assert_eq!(sigaction(signal, &action, null_mut()), 0);
}

pub unsafe fn set_of(signals: &[c_int]) -> *mut sigset_t {
    let set = new();
    for &signal in signals {
        sigaddset(set, signal);
    }
    set
}

pub unsafe fn mask(how: c_int, signals: &[c_int]) {
    assert_eq!(pthread_sigmask(how, set_of(signals), null_mut()), 0);
}

pub unsafe fn is_masked(signal: c_int) -> bool {
    let set = new();
    pthread_sigmask(SIG_BLOCK, null(), set);
    sigismember(set, signal) == 1
}

pub unsafe fn is_pending(signal: c_int) -> bool {
    let set = new();
    sigpending(set);
    sigismember(set, signal) == 1
}

/// Returns a function that runs a handler, installed with `flags`, on the calling thread.
pub unsafe fn interrupter(flags: c_int) -> impl Fn() + Copy {
    catch(SIGUSR1, flags);
    let thread = pthread_self();
    move || assert_eq!(pthread_kill(thread, SIGUSR1), 0)
}
