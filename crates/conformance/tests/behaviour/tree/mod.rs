//! The processes that a bubble starts are in it.

mod builds;
mod fates;
mod joining;
mod reports;
mod sharing;

use crate::prelude::*;
use std::process::Command;

fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", script]);
    command
}

/// What a command that succeeds prints. It must print nothing else.
#[track_caller]
fn output(command: &mut Command) -> String {
    let ended = command.output().unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
    String::from_utf8(ended.stdout).unwrap().trim_end().to_owned()
}

#[track_caller]
fn run(script: &str) -> String {
    output(&mut shell(script))
}

/// Runs `body` in the child of a fork.
fn fork(body: impl FnOnce()) -> i32 {
    // SAFETY: the bubble's other threads are blocked, and hold no lock that the child needs.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err().into(),
            ),
            child => child,
        }
    }
}

fn status_of(child: i32, options: i32) -> i32 {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, options) }, child);
    status
}

#[track_caller]
fn join(child: i32) {
    assert_eq!(status_of(child, 0), 0);
}

fn kill(process: i32, signal: i32) {
    // SAFETY: takes no pointers.
    assert_eq!(unsafe { libc::kill(process, signal) }, 0);
}

/// Zeros that the children of later forks share.
fn shared<T>() -> *mut T {
    let (protection, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping disturbs nothing.
    unsafe { libc::mmap(std::ptr::null_mut(), size_of::<T>(), protection, flags, -1, 0).cast() }
}

fn counter() -> &'static AtomicU64 {
    // SAFETY: zero is a valid counter, and the mapping stays.
    unsafe { &*shared() }
}

/// Compiles a C program in `folder`, and returns its path.
fn compile(folder: &std::path::Path, source: &str, flags: &[&str]) -> String {
    std::fs::write(folder.join("program.c"), source).unwrap();
    output(
        Command::new("cc")
            .current_dir(folder)
            .args(["-w", "program.c", "-o", "program"])
            .args(flags),
    );
    folder.join("program").display().to_string()
}
