//! What libtest's command line and thread names tell, and how to make it run one test.

use super::files::check;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io, thread};

/// The status that libtest exits with when a test fails.
pub const FAILED: i32 = 101;

/// The name of the test on `thread`. libtest names each test's thread after its path.
pub fn test_name(thread: &thread::Thread) -> Option<&str> {
    let in_path = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "_:#".contains(c);
    let name = thread.name().filter(|name| name.chars().all(in_path));
    name.filter(|&name| name != "main")
}

/// Whether libtest captures what tests print.
pub fn captures_output() -> bool {
    let by_variable = env::var("RUST_TEST_NOCAPTURE").is_ok_and(|value| value != "0");
    !by_variable && !has_flag(&["--nocapture", "--no-capture"])
}

/// The arguments that select the test called `name`, as this process selected it.
pub fn select(name: &str) -> Vec<&str> {
    let ignored = has_flag(&["--ignored", "--include-ignored"]).then_some("--include-ignored");
    ["--exact", name].into_iter().chain(ignored).collect()
}

fn has_flag(spellings: &[&str]) -> bool {
    env::args_os().any(|argument| spellings.iter().any(|&flag| argument == flag))
}

/// Runs this program again, in a process that dies with the thread that spawns it.
pub fn this_program() -> Command {
    // After a rebuild the path is gone, and only the link leads to the running program.
    let path = env::current_exe().ok().filter(|path| path.exists());
    let mut command = Command::new(path.unwrap_or_else(|| PathBuf::from("/proc/self/exe")));
    let parent = std::process::id();
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(move || die_with(parent)) };
    command
}

/// Has the kernel kill this process when the thread of `parent` that forked it ends.
pub fn die_with(parent: u32) -> io::Result<()> {
    // SAFETY: `PR_SET_PDEATHSIG` takes a number.
    check(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) })?;
    // It may have ended already.
    if std::os::unix::process::parent_id() == parent {
        Ok(())
    } else {
        Err(io::Error::from_raw_os_error(libc::ESRCH))
    }
}
