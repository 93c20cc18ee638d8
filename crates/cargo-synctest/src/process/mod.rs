//! What the commands need of the operating system to look after other processes.

mod shared_file;
pub mod signals;
pub mod tree;

pub use shared_file::SharedFile;

use std::os::unix::process::CommandExt;
use std::process::Command;
use synctest::__private::die_with;

/// Makes `command`'s process die with the thread that spawns it, and start with the signal mask
/// that this process started with.
pub fn tie(command: &mut Command) -> &mut Command {
    let (parent, mask) = (std::process::id(), signals::original_mask());
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(move || die_with(parent).and_then(|()| Ok(mask.thread_set_mask()?))) }
}
