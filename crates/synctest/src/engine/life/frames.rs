//! The first and last frames of a bubble's thread.

use super::gate::{EXIT_RESULT, enter, with_engine};
use crate::engine::carrier::Carrier;
use crate::engine::core::{Errand, Handle};
use crate::sys::destructors;
use crate::sys::lender::Home;
use crate::sys::next::next;

/// glibc's `_pthread_cleanup_buffer`, with what the routine needs after it.
#[repr(C)]
struct Cleanup {
    buffer: [usize; 4],
    home: Home,
}

/// The first frame of every thread but the root.
pub(super) extern "C" fn begin() -> ! {
    let carrier = Carrier::current().expect("`spawn` set the slot");
    // SAFETY: this thread has just been switched to, with the gate closed.
    let mut handle = unsafe { Handle::of(carrier) };
    let (start, home) = handle.threads().begin();
    handle.open_gate();
    // SAFETY: this is the new thread, and it has run none of the program's code. The buffer stays in
    // this frame, which is never left.
    unsafe {
        home.move_in();
        with_engine(|_| ());
        let mut cleanup = Cleanup { buffer: [0; 4], home };
        next!(_pthread_cleanup_push(&raw mut cleanup, unwound as *const (), &raw const cleanup) -> ());
        let result = start.call();
        next!(_pthread_cleanup_pop(&raw mut cleanup, 0) -> ());
        finish(home, result, true)
    }
}

/// `pthread_exit` has unwound the thread. Left to itself it would jump into the parked lender. glibc
/// has marked the thread as exiting, so the lender cannot serve again.
unsafe extern "C" fn unwound(cleanup: *const Cleanup) {
    // SAFETY: the unwinder runs on top of the frames that it has passed, so `begin`'s is intact.
    unsafe { finish((*cleanup).home, EXIT_RESULT.get(), false) }
}

/// # Safety
/// The calling thread's routine has ended, and `home` is its own.
unsafe fn finish(home: Home, result: usize, may_serve_again: bool) -> ! {
    // SAFETY: the caller's promise. If the bubble does not have the thread, its lender does.
    unsafe {
        let is_clean = destructors::run();
        match enter() {
            // The thread has forked, and is the main one of the child.
            Some(handle) if handle.model.current == crate::model::ROOT => {
                super::gate::leave(handle);
                super::gate::exit_thread(result)
            }
            Some(handle) => end_thread(handle, result, may_serve_again && is_clean),
            None => home.go(result),
        }
    }
}

fn end_thread(mut handle: Handle, result: usize, may_serve_again: bool) -> ! {
    let id = handle.model.current;
    if !may_serve_again {
        handle.threads.retire_lender(id);
    }
    if !handle.world.alarms.is_empty() {
        handle.alarms().forget_thread(id);
    }
    let must_reap = handle.threads().end(result);
    handle.signals().end_thread();
    handle.carrier.note_progress();
    if must_reap {
        handle.errand = Errand::Reap(id);
        handle.switch(handle.runner);
    } else {
        handle.schedule();
    }
    unreachable!("nothing switches back to an ended thread")
}
