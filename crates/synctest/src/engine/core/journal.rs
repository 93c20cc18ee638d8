//! Notes each switch for the search that has started this run.
//!
//! A note is written at once, since the run may end in a crash. The file is opened for each, so that
//! the program's descriptors get the numbers that they have in any other run.

use super::handle::Handle;
use super::survey::stack_of;
use crate::model::{MILLISECOND, SECOND, Taken};
use crate::report::switches::describe;
use crate::sys::kernel::{self, Output, raw};
use std::ffi::CStr;
use std::io::Write;

/// Reading the debug info takes long, so only this many switches get a line.
const MOST_LINES: u32 = 10;
/// How long that may take. It never ends if a paused thread holds a lock that it needs.
const LINE_LIMIT: u64 = 10 * SECOND;

/// A switch is a line. One that was listed goes on with the places just before it.
#[cold]
pub fn note_switch(handle: &mut Handle) {
    let (Some(taken), Some(journal)) = (handle.model.taken.take(), handle.config.steering.journal)
    else {
        return;
    };
    if !journal.describes {
        let mut line = std::io::Cursor::new([0; 256]);
        let _ = write!(line, "{}", taken.switch);
        for at in taken.nearby.iter().filter(|_| taken.number != 0) {
            let _ = write!(line, " {at:x}");
        }
        let _ = writeln!(line);
        return append(journal.path, &line.get_ref()[..line.position() as usize]);
    }
    let carrier = handle.carrier;
    let mut write =
        |with_line| append(journal.path, description(handle, &taken, with_line).as_bytes());
    carrier.while_waiting(|| {
        let _ = taken.number <= MOST_LINES && in_fork(|| write(true)) || in_fork(|| write(false));
    });
}

/// The line is that of the thread that is paused, or else of the one that runs out of turn.
fn description(handle: &mut Handle, taken: &Taken, with_line: bool) -> String {
    let numbers = [taken.from, taken.switch.to];
    let ids = numbers.map(|number| {
        handle.model.threads.iter().find(|(_, thread)| thread.number == number).map(|(id, _)| id)
    });
    let names = [0, 1].map(|index| {
        let (id, tree) = (ids[index], handle.world.tree.as_ref());
        let own_command = || tree?.page.journal.name(tree?.number()).filter(|_| handle.is_child());
        match id {
            Some(id) => handle.threads.name(id).or_else(own_command),
            None => tree?.page.journal.name(numbers[index]),
        }
    });
    handle.runner = handle.model.current;
    let shown = ids[usize::from(taken.point.is_none())].filter(|_| with_line);
    let stack = shown.and_then(|id| stack_of(handle, id)).map(|stack| stack.to_string());
    describe(taken, handle.model.now(), names, &stack.unwrap_or_default()) + "\0"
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
