//! Tells the threads that Rust's standard library starts from all others.
//!
//! Each of those maps an alternate stack for itself, unless it finds that it has one. That would be
//! most of the cost of a thread in a bubble, so the engine gives them one. All other threads start
//! with none, as sigaltstack(2) says.

use super::tls;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The routine with which std starts each of its threads, or zero until that has been asked.
static ROUTINE: AtomicUsize = AtomicUsize::new(0);

/// Finds the routine, if it is not known yet. It is called outside the engine, since std allocates.
#[inline(always)]
pub fn learn() {
    if ROUTINE.load(Relaxed) == 0 {
        ask();
    }
}

/// Has std try to start a thread, which [`refuses`] then prevents.
#[cold]
fn ask() {
    tls::slots().asks_for_routine.set(true);
    // With no size, std would read `RUST_MIN_STACK` now, and keep the value for good.
    drop(std::thread::Builder::new().stack_size(1).spawn(|| ()));
    tls::slots().asks_for_routine.set(false);
}

/// Called by `pthread_create`. Returns whether the call is the one that [`learn`] makes, and must fail.
pub fn refuses(routine: usize) -> bool {
    let is_asked = tls::slots().asks_for_routine.get();
    if is_asked {
        ROUTINE.store(routine, Relaxed);
    }
    is_asked
}

pub fn is_routine(routine: usize) -> bool {
    ROUTINE.load(Relaxed) == routine
}
