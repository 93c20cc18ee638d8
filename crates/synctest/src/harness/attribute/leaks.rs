//! Keeps a check for leaks true in the forks of a search.
//!
//! A fork has lost libtest's main thread, and with it the only pointers to what that allocated. The
//! sanitizer does not recognise the thread that is left, either.

use crate::harness::environment;
use crate::harness::protocol::{Body, Orders, Work};
use crate::sys::sanitizer::ThreadMemory;

// SAFETY: this matches `sanitizer/lsan_interface.h`, and has no precondition.
unsafe extern "C" {
    /// What the calling thread allocates from now on is never a leak.
    safe fn __lsan_disable();
}

/// Called by the thread that is going to fork. It runs none of the test's own code.
pub fn before_forks() {
    __lsan_disable();
    std::mem::forget(ThreadMemory::register());
}

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    if let Some(Orders { work: Work::Body(Body { server: Some(_), .. }), .. }) =
        environment::orders()
    {
        __lsan_disable();
    }
}
