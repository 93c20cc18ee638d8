//! Python's lines for a notice or a child process, which are asked for inside the engine.

use super::state::Engine;
use super::survey::living;
use crate::engine::python::{Description, describe};
use crate::event::ThreadNumber;
use crate::model::{Id, State};
use crate::report::Failure;
use crate::sys::{arch, python};

/// The number and the `pthread_t` of each thread that has not ended.
pub fn pthreads(engine: &Engine) -> Vec<(ThreadNumber, libc::pthread_t)> {
    let pair = |id: Id| (engine.model.threads[id].number, engine.threads.pthread(id));
    living(engine).map(pair).collect()
}

pub fn add_lines_if_idle(engine: &Engine, failure: &mut Failure) {
    describe_if_idle(engine).inspect(|found| found.add_to(failure, &pthreads(engine)));
}

/// No other thread can run meanwhile. So this asks only if each waits without the interpreter's
/// lock, when the interpreter is as ready for a call as it is in any callback from C.
pub fn describe_if_idle(engine: &Engine) -> Option<Description> {
    let has_lock = |id: Id| {
        // SAFETY: the thread is the caller or is stopped, and only its thread-locals are read.
        unsafe { arch::as_thread(engine.threads.thread_pointer(id), python::has_lock) }
    };
    let model = &engine.model;
    let is_idle = !model.has_runnable() && model.threads[model.current].state != State::Ended;
    (is_idle && python::is_running() && !living(engine).any(has_lock)).then(describe)?
}
