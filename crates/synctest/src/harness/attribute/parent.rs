//! The parent's side: one run or a search, and the verdict on it.

use super::verdict::Verdict;
use super::{Test, child, signals};
use crate::config::Config;
use crate::harness::launch::{self, Capture, Process, Run};
use crate::harness::protocol::{Body, Work};
use crate::harness::repeat::{self, Drawn};
use crate::harness::search::Search;
use crate::harness::{addresses, ambient, files, libtest, settings};
use crate::report::Repeat;
use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ExitStatus, Stdio};

/// Runs the test's schedules, and returns the verdict on the one that counts.
pub fn run(test: &Test<'_>) -> Result<Verdict, String> {
    let (fresh, entropy) = settings::entropy(&test.options)?;
    let config = settings::config(&test.options, test.name, fresh);
    let count = test.options.schedules.unwrap_or(1);
    let result = if under_debugger() {
        Ok((config.seed, run_here(test, &config, count)))
    } else if count > 1 {
        search(test, &config, count)
    } else {
        run_once(test, &config, libtest::captures_output()).map(|verdict| (config.seed, verdict))
    };
    let (seed, mut verdict) = result.map_err(|error| format!("cannot run the test: {error}"))?;
    ambient::count(|| verdict.totals.clone());
    let drawn = Drawn { seed: (count > 1).then_some(seed), entropy };
    if !verdict.passes(test.should_panic)
        && let Some(command) = repeat::command(Some(test.name), drawn)
    {
        verdict.add(&Repeat(&command).to_string());
    }
    Ok(verdict)
}

/// The lowest failing seed and its verdict, or else the first.
fn search(test: &Test<'_>, config: &Config, count: u64) -> io::Result<(u64, Verdict)> {
    let search = Search::new(config.seed, count).map_err(io::Error::other)?;
    let fails = |verdict: &Verdict| !verdict.passes(test.should_panic);
    let alone = |seed| run_once(test, &Config { seed, ..*config }, true);
    let start_job = || Server::start(test, config).map(|mut server| move |seed| server.run(seed));
    let progress = search.progress_lines(test.name);
    let (seed, mut verdict, finding) =
        search.conclude(alone(search.first)?, alone, start_job, fails, progress)?;
    finding.inspect(|finding| verdict.add(finding));
    Ok((seed, verdict))
}

fn run_once(test: &Test<'_>, config: &Config, captures: bool) -> io::Result<Verdict> {
    start(test, config, None, captures)?.wait().map(Verdict::on)
}

/// Starts a child.
fn start(
    test: &Test<'_>,
    config: &Config,
    server: Option<RawFd>,
    captures: bool,
) -> io::Result<Process> {
    // SAFETY: it is standard error, or a descriptor that is never closed.
    let notices = unsafe { BorrowedFd::borrow_raw(config.notices) }.try_clone_to_owned()?;
    let stdout = (!captures).then(|| io::stdout().as_fd().try_clone_to_owned()).transpose()?;
    let body = Body {
        earlier: test.earlier,
        seed: config.seed,
        entropy: config.entropy,
        server,
        stdout: stdout.as_ref().map(AsRawFd::as_raw_fd),
        notices: notices.as_raw_fd(),
        blocked: signals::blocked(),
        randomises: addresses::are_random(),
    };
    let mut command = launch::this_program();
    command.args(libtest::select(test.name)).args(["--nocapture", "--test-threads=1"]);
    // Until the test starts, libtest's own lines go nowhere.
    command.stdout(Stdio::null());
    if server.is_some() && test.should_panic.is_some() {
        // Every schedule panics, and a backtrace that nobody sees takes a hundred times longer.
        command.env("RUST_BACKTRACE", "0");
    }
    // A signal for the process must reach the bubble, not libtest's main thread. Only the test's
    // thread unblocks them again.
    let block_signals = || {
        signals::block_only(u64::MAX);
        Ok(())
    };
    // SAFETY: the closure makes only a system call, which is safe between fork and exec.
    unsafe { command.pre_exec(block_signals) };
    let capture = if captures { Capture::Stderr } else { Capture::Neither };
    Process::launch(&mut command, Work::Body(body), capture)
}

/// A child that stops short of the body, and forks from there for each seed.
struct Server {
    process: Process,
    socket: UnixStream,
}

impl Server {
    fn start(test: &Test<'_>, config: &Config) -> io::Result<Self> {
        let (socket, far_end) = UnixStream::pair()?;
        Ok(Self { process: start(test, config, Some(far_end.as_raw_fd()), true)?, socket })
    }

    fn run(&mut self, seed: u64) -> io::Result<Verdict> {
        let mut status = [0; 4];
        let asked = self.socket.write_all(&seed.to_ne_bytes());
        let exit = match asked.and_then(|()| self.socket.read_exact(&mut status)) {
            Ok(()) => ExitStatus::from_raw(i32::from_ne_bytes(status)),
            Err(_) => self.stop()?,
        };
        self.process.collect(exit).map(Verdict::on)
    }

    fn stop(&mut self) -> io::Result<ExitStatus> {
        self.process.child.kill()?;
        self.process.child.wait()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It is between seeds and has nothing to save.
        let _ = self.stop();
    }
}

/// Whether a debugger is attached. It would not follow a child, so no breakpoint would hit there.
pub fn under_debugger() -> bool {
    let tracer = || {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let pid = status.lines().find_map(|line| line.strip_prefix("TracerPid:"))?.trim();
        fs::read_to_string(format!("/proc/{pid}/comm")).ok()
    };
    tracer()
        .is_some_and(|name| name.trim() == "rr" || name.contains("gdb") || name.contains("lldb"))
}

fn run_here(test: &Test<'_>, config: &Config, schedules: u64) -> Verdict {
    if schedules > 1 {
        let notice = format!("synctest: under a debugger, only seed {} runs", config.seed);
        files::say(config.notices, notice);
    }
    let status = child::run_body(test, config);
    Verdict::on(Run { exit: ExitStatus::default(), status, output: Vec::new() })
}
