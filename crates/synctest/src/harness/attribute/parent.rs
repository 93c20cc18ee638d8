//! The parent's side: one run or a search, and the verdict on it.

use super::verdict::Verdict;
use super::{Test, child, signals};
use crate::config::Config;
use crate::harness::launch::{self, Capture, Process, Run};
use crate::harness::protocol::{Body, Work};
use crate::harness::repeat::{self, Drawn};
use crate::harness::search::{Client, Conclusion, Job, Judgement, Search, Trial, Trials};
use crate::harness::{addresses, ambient, files, libtest, settings};
use crate::report::Repeat;
use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{ExitStatus, Stdio};

/// Runs the test's schedules, and returns the verdict on the one that counts.
pub fn run(test: &Test<'_>) -> Result<Verdict, String> {
    let (fresh, entropy) = settings::entropy(&test.options)?;
    let config = settings::config(&test.options, test.name, fresh);
    let count = test.options.schedules.unwrap_or(1);
    let concluded =
        |run| Conclusion { seed: config.seed, run, finding: None, switches: None, notice: None };
    let result = if under_debugger() {
        Ok(concluded(run_here(test, &config, count)))
    } else if count > 1 {
        let search = Search::new(config.seed, count)?;
        search.conclude(&Children { test, config }, search.progress_lines(test.name))
    } else {
        let process = start(test, &config, None, libtest::captures_output(), Vec::new());
        process.and_then(Process::wait).map(concluded)
    };
    let conclusion = result.map_err(|error| format!("cannot run the test: {error}"))?;
    Search::give_notice(test.name, &conclusion);
    let Conclusion { seed, run, finding, switches, .. } = conclusion;
    let mut verdict = Verdict::on(run);
    ambient::count(|| verdict.totals.clone());
    finding.inspect(|finding| verdict.begin_with(finding));
    let drawn = Drawn { seed: (count > 1).then_some(seed), entropy };
    if !verdict.passes(test.should_panic)
        && let Some(command) = repeat::command(Some(test.name), drawn)
    {
        verdict.add(&Repeat(&repeat::with_switches(switches.as_deref(), command)).to_string());
    }
    Ok(verdict)
}

/// The runs of a search.
struct Children<'a> {
    test: &'a Test<'a>,
    config: Config,
}

impl Trials for Children<'_> {
    type Run = Run;

    fn run(&self, trial: &Trial) -> io::Result<Run> {
        start(
            self.test,
            &Config { seed: trial.seed, ..self.config },
            None,
            true,
            trial.variables(),
        )?
        .wait()
    }

    fn judge(&self, run: &Run) -> Judgement {
        let passed =
            Verdict::on_status(run.exit, run.status.clone()).passes(self.test.should_panic);
        Judgement::of(passed, run.exit, &run.status, &run.output)
    }

    fn start_job(&self) -> io::Result<impl Job<Run>> {
        Ok(Client::new(|socket| start(self.test, &self.config, Some(socket), true, Vec::new())))
    }
}

/// Starts a child.
fn start(
    test: &Test<'_>,
    config: &Config,
    server: Option<RawFd>,
    captures: bool,
    variables: Vec<(String, String)>,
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
    crate::engine::with_engine(|handle| handle.has_started_test = true);
    let mut command = launch::this_program();
    command.args(libtest::select(test.name)).args(["--nocapture", "--test-threads=1"]);
    // Until the test starts, libtest's own lines go nowhere.
    command.stdout(Stdio::null()).envs(variables);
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

fn run_here(test: &Test<'_>, config: &Config, schedules: u64) -> Run {
    if schedules > 1 {
        let notice = format!("synctest: under a debugger, only seed {} runs", config.seed);
        files::say(config.notices, notice);
    }
    let status = child::run_body(test, config);
    Run { exit: ExitStatus::default(), status, output: Vec::new() }
}
