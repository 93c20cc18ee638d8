//! Notes each switch for the search that has started this run.
//!
//! A note is written at once, since the run may end in a crash. The file is opened for each, so that
//! the program's descriptors get the numbers that they have in any other run.

use super::state::Engine;
use crate::model::{MILLISECOND, SECOND, State, Taken};
use crate::report::switches::describe;
use crate::sys::kernel::{self, Output, raw};
use std::backtrace::Backtrace;
use std::ffi::CStr;
use std::io::Write;

/// Reading the debug info takes long, so only this many switches get a line.
const MOST_LINES: u64 = 10;
/// How long that may take. It never ends if a paused thread holds a lock that it needs.
const LINE_LIMIT: u64 = 10 * SECOND;

#[cold]
pub fn note_switch(engine: &mut Engine) {
    let (Some(taken), Some(journal)) = (engine.model.taken.take(), engine.config.steering.journal)
    else {
        return;
    };
    if !journal.describes {
        let mut line = std::io::Cursor::new([0; 32]);
        let _ = writeln!(line, "{}", taken.switch);
        return append(journal.path, &line.get_ref()[..line.position() as usize]);
    }
    let has_stack = taken.from.0 == engine.model.current && taken.state != State::Ended;
    let write = |with_line| append(journal.path, description(engine, &taken, with_line).as_bytes());
    engine.carrier.while_waiting(|| {
        let _ = has_stack && taken.count <= MOST_LINES && in_fork(|| write(true))
            || in_fork(|| write(false));
    });
}

fn description(engine: &Engine, taken: &Taken, with_line: bool) -> String {
    let stack = if with_line { Backtrace::force_capture().to_string() } else { String::new() };
    let names = [taken.from.0, taken.to].map(|id| engine.threads.name(id));
    describe(taken, engine.model.now(), names, &stack) + "\0"
}

fn append(path: &CStr, bytes: &[u8]) {
    let flags = libc::O_WRONLY | libc::O_APPEND | libc::O_CLOEXEC;
    // SAFETY: the path ends in NUL, and the descriptor is this function's own.
    unsafe {
        let fd = raw!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) as i32;
        // Without the note the schedule is not shrunk, and the search says so.
        let _ = Output(fd).write_all(bytes);
        kernel::close(fd);
    }
}

/// Runs `work` in a copy of the process, where what it allocates and locks changes nothing in the run.
/// Returns whether it finished.
fn in_fork(work: impl FnOnce()) -> bool {
    // SAFETY: the copy only reads and allocates. With no signal for its exit, the program cannot see it.
    unsafe {
        let (fork, began, mut status) = (raw!(SYS_clone), kernel::real_now(), 1);
        if fork == 0 {
            raw!(SYS_close, libc::STDERR_FILENO);
            let is_done = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_ok();
            raw!(SYS_exit_group, !is_done);
        }
        while fork > 0 && raw!(SYS_wait4, fork, &raw mut status, libc::__WALL | libc::WNOHANG) == 0
        {
            if kernel::real_now() - began > LINE_LIMIT {
                raw!(SYS_kill, fork, libc::SIGKILL);
            }
            kernel::poll_one(-1, 0, MILLISECOND);
        }
        status == 0
    }
}
