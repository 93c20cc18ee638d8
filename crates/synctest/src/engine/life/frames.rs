//! The first and last frames of a bubble's thread.

use super::gate::{EXIT_RESULT, enter, with_engine};
use crate::engine::carrier::Carrier;
use crate::engine::core::{Errand, Handle};
use crate::engine::threads::Routine;
use crate::sys::lender::{self, Lender};
use crate::sys::next::next;
use crate::sys::{destructors, objects};

/// glibc's `_pthread_cleanup_buffer`, with what the routine needs after it.
#[repr(C)]
struct Cleanup {
    buffer: [usize; 4],
    lender: Lender,
}

/// The first frame of every thread but the root.
pub(super) extern "C" fn begin() -> ! {
    let carrier = Carrier::current().expect("`spawn` set the slot");
    // SAFETY: this thread has just been switched to, with the gate closed.
    let mut handle = unsafe { Handle::of(carrier) };
    let engine = &mut *handle;
    let thread = &mut engine.threads[engine.model.current];
    let (Some((routine, argument)), Some(lender)) = (thread.start.take(), thread.lender) else {
        unreachable!("`spawn` set both")
    };
    let is_reused = thread.is_reused;
    handle.open_gate();
    if is_reused {
        // SAFETY: none of the program's code has run on this thread yet.
        unsafe { objects::reset_thread_locals() };
        lender::reset_libc_state();
    }
    // SAFETY: the buffer stays in this frame, which is never left. The program gave this routine
    // for this argument.
    unsafe {
        with_engine(|_| ());
        let mut cleanup = Cleanup { buffer: [0; 4], lender };
        next!(_pthread_cleanup_push(&raw mut cleanup, unwound as *const (), &raw const cleanup) -> ());
        let result = call(routine, argument);
        next!(_pthread_cleanup_pop(&raw mut cleanup, 0) -> ());
        finish(lender, result)
    }
}

/// Calls the routine from a frame that `pthread_exit` may unwind through, up to the buffer.
#[inline(never)]
unsafe fn call(routine: Routine, argument: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { routine(argument) }
}

/// `pthread_exit` has unwound the thread. Left to itself it would jump into the parked lender.
unsafe extern "C" fn unwound(cleanup: *const Cleanup) {
    // glibc has marked the thread as exiting, so it cannot serve again.
    with_engine(|handle| {
        let id = handle.model.current;
        handle.threads[id].reusable = None;
    });
    // SAFETY: the unwinder runs on top of the frames that it has passed, so `begin`'s is intact.
    unsafe { finish((*cleanup).lender, EXIT_RESULT.get()) }
}

unsafe fn finish(lender: Lender, result: usize) -> ! {
    // SAFETY: the thread's routine has ended, and its lender has it if the bubble does not.
    unsafe {
        destructors::run();
        match enter() {
            Some(handle) => end_thread(handle, result),
            None => lender.go_home(result),
        }
    }
}

fn end_thread(mut handle: Handle, result: usize) -> ! {
    let must_reap = handle.threads().end(result);
    let (id, engine) = (handle.model.current, &mut *handle);
    engine.world.signals.forget(&engine.model, id);
    engine.carrier.note_progress();
    if must_reap {
        engine.errand = Errand::Reap(id);
        handle.switch(handle.runner);
    } else {
        handle.schedule();
    }
    unreachable!("nothing switches back to an ended thread")
}
