//! The parent's side of a child: starting it, and collecting what it leaves.

use super::task::{self, Task, Work};
use super::verdict::Verdict;
use super::{Test, signals};
use crate::harness::{addresses, ambient, files, libtest};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};

/// Where a child's standard output and error go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// Into [`Run::output`], in the order they were written.
    Captured,
    /// Where the parent's go.
    Streamed,
}

/// What one run of the body left.
pub struct Run {
    pub verdict: Verdict,
    pub output: String,
}

/// Runs the body once, in a new process.
pub fn run_once(test: &Test<'_>, seed: u64, output: Output) -> io::Result<Run> {
    let mut process = Process::start(test, Work::Seed(seed), output)?;
    let status = process.child.wait()?;
    process.collect(status)
}

/// A child that stops short of the body, and forks from there for each seed.
pub struct Server {
    process: Process,
    socket: UnixStream,
}

impl Server {
    pub fn start(test: &Test<'_>) -> io::Result<Self> {
        let (socket, far_end) = UnixStream::pair()?;
        let process = Process::start(test, Work::Serve(far_end.as_raw_fd()), Output::Captured)?;
        Ok(Self { process, socket })
    }

    pub fn run(&mut self, seed: u64) -> io::Result<Run> {
        let mut status = [0; 4];
        let asked = self.socket.write_all(&seed.to_ne_bytes());
        match asked.and_then(|()| self.socket.read_exact(&mut status)) {
            Ok(()) => self.process.collect(ExitStatus::from_raw(i32::from_ne_bytes(status))),
            Err(_) => {
                let status = self.process.stop()?;
                self.process.collect(status)
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It is between seeds and has nothing to save.
        let _ = self.process.stop();
    }
}

struct Process {
    child: Child,
    verdict: File,
    output: File,
}

impl Process {
    fn start(test: &Test<'_>, work: Work, mode: Output) -> io::Result<Self> {
        let (verdict, output) = (files::memory_file()?, files::memory_file()?);
        // SAFETY: it is standard error, or a descriptor that is never closed.
        let notices = unsafe { BorrowedFd::borrow_raw(ambient::notices()) }.try_clone_to_owned()?;
        let (stdout, stderr) = match mode {
            Output::Captured => (output.try_clone()?.into(), output.try_clone()?.into()),
            Output::Streamed => (io::stdout().as_fd().try_clone_to_owned()?, Stdio::inherit()),
        };
        let task = Task {
            parent: std::process::id(),
            earlier: test.earlier,
            work,
            stdout: stdout.as_raw_fd(),
            notices: notices.as_raw_fd(),
            verdict: verdict.as_raw_fd(),
            blocked: signals::blocked(),
            randomises: addresses::are_random(),
        };
        let mut command = libtest::this_program();
        command.args(libtest::select(test.name)).args(["--nocapture", "--test-threads=1"]);
        command.env(task::VARIABLE, task.encode()).stdout(Stdio::null()).stderr(stderr);
        if matches!(work, Work::Serve(_)) && test.should_panic.is_some() {
            // Every schedule panics, and a backtrace that nobody sees takes a hundred times longer.
            command.env("RUST_BACKTRACE", "0");
        }
        // SAFETY: `prepare` makes only system calls, which are safe between fork and exec.
        unsafe { command.pre_exec(move || prepare(&task)) };
        Ok(Self { child: command.spawn()?, verdict, output })
    }

    fn stop(&mut self) -> io::Result<ExitStatus> {
        self.child.kill()?;
        self.child.wait()
    }

    fn collect(&self, status: ExitStatus) -> io::Result<Run> {
        let verdict = Verdict::decode(&files::take_text(&self.verdict)?, status);
        Ok(Run { verdict, output: files::take_text(&self.output)? })
    }
}

/// Sets what the child keeps across its exec.
fn prepare(task: &Task) -> io::Result<()> {
    for fd in task.descriptors() {
        // SAFETY: `F_SETFD` takes a number. The table of descriptors is this process's own.
        files::check(unsafe { libc::fcntl(fd, libc::F_SETFD, 0) })?;
    }
    addresses::randomise(false);
    // A signal for the process must reach the bubble, not libtest's main thread. Only the test's
    // thread unblocks them again.
    signals::block_only(u64::MAX);
    Ok(())
}
