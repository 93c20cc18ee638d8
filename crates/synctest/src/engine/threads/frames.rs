//! The first and last frames of a bubble's thread, and `pthread_exit`.

use super::Routine;
use crate::engine::{Carrier, Engine, enter, leave, with_engine};
use crate::event::Wait;
use crate::model::{Block, Deadline, Key, ROOT, State};
use crate::sys::lender::{self, Lender};
use crate::sys::next::next;
use crate::sys::{destructors, objects};

/// glibc's `_pthread_cleanup_buffer`, with what the routine needs after it.
#[repr(C)]
struct Cleanup {
    buffer: [usize; 4],
    lender: Lender,
}

thread_local! {
    /// What the calling thread gave to `pthread_exit`.
    static EXIT_RESULT: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// The first frame of every thread but the root.
pub extern "C" fn begin() -> ! {
    let carrier = Carrier::current().expect("`spawn` set the slot");
    // SAFETY: this thread has just been switched to, with the gate closed.
    let engine = unsafe { carrier.engine() };
    let host = &mut engine.threads.hosts[engine.model.current];
    let (Some((routine, argument)), Some(lender)) = (host.start.take(), host.lender) else {
        unreachable!("`spawn` set both")
    };
    let is_reused = host.is_reused;
    carrier.set_gate(true);
    if is_reused {
        objects::reset_thread_locals();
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
    with_engine(|engine| engine.threads.hosts[engine.model.current].reusable = None);
    // SAFETY: the unwinder runs on top of the frames that it has passed, so `begin`'s is intact.
    unsafe { finish((*cleanup).lender, EXIT_RESULT.get()) }
}

unsafe fn finish(lender: Lender, result: usize) -> ! {
    // SAFETY: the thread's routine has ended, and its lender has it if the bubble does not.
    unsafe {
        destructors::run();
        match enter() {
            Some(engine) => engine.end_thread(result),
            None => lender.go_home(result),
        }
    }
}

/// `pthread_exit`, for any thread.
pub fn exit_thread(result: usize) -> ! {
    EXIT_RESULT.set(result);
    // A program's main thread is on the carrier's own stack. Its real exit would end all the others,
    // so it waits for them.
    while let Some(engine) = enter() {
        let is_main = engine.model.current == ROOT && engine.is_ambient;
        let has_company = is_main && engine.await_last_thread();
        leave(engine);
        match (is_main, has_company) {
            (false, _) => break,
            (true, false) => std::process::exit(0),
            (true, true) => {}
        }
    }
    // SAFETY: no frame of the engine is on this stack but those without destructors.
    unsafe { next!(pthread_exit(result) -> ()) };
    unreachable!("pthread_exit does not return")
}

impl Engine {
    /// Blocks until some other thread ends. Returns false if there is none.
    fn await_last_thread(&mut self) -> bool {
        let living = self
            .model
            .threads
            .iter()
            .find(|(id, thread)| *id != ROOT && thread.state != State::Ended);
        let Some((id, number)) = living.map(|(id, thread)| (id, thread.number)) else {
            return false;
        };
        self.block(&Block::new(Wait::Join(number), Key::end_of(id), Deadline::NONE));
        true
    }
}
