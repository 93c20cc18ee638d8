//! The child's side: taking over from libtest, and running the body.

use super::task::{self, Task, Work};
use super::verdict::{End, STARTED, Verdict};
use super::{Test, signals};
use crate::config::Config;
use crate::engine::{self, Process};
use crate::harness::files::{self, check};
use crate::harness::in_process::{last_words, totals_of};
use crate::harness::trace::Destination;
use crate::harness::{addresses, libtest, settings};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::panic;
use std::process::{self, ExitCode};

/// Where the inherited descriptors move to, so that the test's own get the same numbers on every
/// run. It is below 64 because the kernel takes milliseconds to grow a threaded process's table.
const FIRST_DESCRIPTOR: RawFd = 56;

/// Does `task`, and ends the process.
pub fn run(test: &Test<'_>, task: &Task) -> ! {
    if let Err(error) = work(test, task) {
        files::say(libc::STDERR_FILENO, format_args!("synctest: in the test's process: {error}"));
        process::exit(libtest::FAILED);
    }
    engine::exit(0)
}

fn work(test: &Test<'_>, task: &Task) -> io::Result<()> {
    take_over(task)?;
    let (notices, mut verdict) = (adopt(task.notices)?.into_raw_fd(), adopt(task.verdict)?);
    [notices, verdict.as_raw_fd()].into_iter().for_each(engine::protect);
    let mut config = settings::config(&test.options, test.name);
    config.notices = notices;
    match task.work {
        Work::Seed(seed) => config.seed = seed,
        Work::Serve(socket) => (config.seed, config.trace) = (serve(adopt(socket)?)?, false),
    }
    verdict.write_all(STARTED.as_bytes())?;
    verdict.write_all(judge(test, &config).encode().as_bytes())
}

/// Undoes what the parent did only to start this process.
fn take_over(task: &Task) -> io::Result<()> {
    // SAFETY: libtest's main thread only waits for this one, so nothing reads the environment.
    unsafe { std::env::remove_var(task::VARIABLE) };
    addresses::randomise(task.randomises);
    signals::block_only(task.blocked);
    let stdout = adopt(task.stdout)?;
    // SAFETY: it replaces standard output, which stays open.
    check(unsafe { libc::dup2(stdout.as_raw_fd(), libc::STDOUT_FILENO) }).map(drop)
}

/// Takes a descriptor from the parent, out of the way of the test and of its children.
fn adopt(fd: RawFd) -> io::Result<File> {
    // SAFETY: the parent left it open for this process, and each is adopted once.
    let inherited = unsafe { OwnedFd::from_raw_fd(fd) };
    // SAFETY: `F_DUPFD_CLOEXEC` takes a number, and makes a new descriptor.
    let moved = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR) };
    match check(moved) {
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(moved) => Ok(unsafe { File::from_raw_fd(moved) }),
        // The limit on descriptors is lower than that.
        Err(_) => inherited.try_clone().map(File::from),
    }
}

/// Forks for each seed that the parent sends. Only the forks return, each with its seed.
fn serve(mut socket: File) -> io::Result<u64> {
    let server = process::id();
    engine::prepare();
    loop {
        let mut seed = [0; 8];
        socket.read_exact(&mut seed)?;
        // SAFETY: the only other thread is libtest's, which waits for this one and holds no lock
        // but malloc's, and glibc's fork takes care of those.
        let fork = check(unsafe { libc::fork() })?;
        if fork == 0 {
            libtest::die_with(server)?;
            return Ok(u64::from_ne_bytes(seed));
        }
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        while let Err(error) = check(unsafe { libc::waitpid(fork, &raw mut status, 0) }) {
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        socket.write_all(&status.to_ne_bytes())?;
    }
}

/// The payload that stands for a body's `Err` or failing `ExitCode`.
struct ReturnedError;

/// Runs the body in a bubble that has this process to itself.
pub fn judge(test: &Test<'_>, config: &Config) -> Verdict {
    let pattern = test.options.trace.as_deref().filter(|_| config.trace);
    let trace = pattern.map(|pattern| Destination::new(pattern, test.name, test.earlier));
    let body = test.body;
    // The engine keeps the last events of a body that unwinds.
    let unwind_on_error = move || {
        if body() != ExitCode::SUCCESS {
            panic::resume_unwind(Box::new(ReturnedError));
        }
    };
    let outcome = engine::supervise(config, Process::Own, unwind_on_error);
    let totals = totals_of(&outcome);
    let (mut verdict, timeline) = match outcome {
        Ok((Ok(()), ending)) => (Verdict::new(End::Returned, String::new()), ending.timeline),
        Ok((Err(payload), ending)) => {
            let end =
                if payload.is::<ReturnedError>() { End::Failed } else { End::panicked(&*payload) };
            (Verdict::new(end, last_words(&ending)), ending.timeline)
        }
        Err(failure) => (Verdict::failed(failure.to_string()), Some(*failure.timeline)),
    };
    if let (Some(trace), Some(timeline)) = (trace, timeline)
        && let Err(message) = trace.save(&timeline, config.notices)
    {
        verdict.end = End::Failed;
        verdict.add(&message);
    }
    Verdict { totals, ..verdict }
}
