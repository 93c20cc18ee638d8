//! Python's lines for the threads of a child process, which is asked for them inside the engine.

use super::state::Engine;
use super::survey::living;
use crate::engine::python::{Description, describe};
use crate::event::ThreadNumber;
use crate::model::{Id, State};
use crate::sys::{arch, python};

/// The number and the `pthread_t` of each thread that has not ended.
pub fn pthreads(engine: &Engine) -> Vec<(ThreadNumber, libc::pthread_t)> {
    let pair = |id: Id| (engine.model.threads[id].number, engine.threads.pthread(id));
    living(engine).map(pair).collect()
}

/// No other thread can run meanwhile. So this asks only if each is blocked without the interpreter's
/// lock, when the interpreter is as ready for a call as it is in any callback from C.
pub fn describe_if_idle(engine: &Engine) -> Option<Description> {
    let is_idle = |id: Id| {
        engine.model.threads[id].state == State::Blocked
            // SAFETY: the thread is the caller or is stopped, and only its thread-locals are read.
            && !unsafe { arch::as_thread(engine.threads.thread_pointer(id), python::has_lock) }
    };
    let is_alive = engine.model.threads[engine.model.current].state != State::Ended;
    (is_alive && python::is_running() && living(engine).all(is_idle)).then(describe)?
}
