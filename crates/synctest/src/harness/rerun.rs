//! The search for a bubble that shares its process.
//!
//! Such a bubble cannot have fresh state, and its body can be called only once. So the whole test
//! runs again for each seed, from the start of `main`.

use super::launch::{self, Capture, Process, Run};
use super::protocol::{Orders, Stage, Status, Totals, Work};
use super::repeat::{self, Drawn};
use super::search::{Client, Conclusion, Job, Judgement, Search, Trial, Trials, server};
use super::{fail, files, libtest};
use crate::engine;
use crate::report::Repeat;
use std::cell::RefCell;
use std::os::fd::RawFd;
use std::process::{self, Stdio};
use std::sync::{LazyLock, Mutex, Once, PoisonError};
use std::{env, io, thread};
use synctest_options::{Options, variable};

/// Returns if the calling test passes under `count` seeds from `first`.
#[track_caller]
pub fn search(first: u64, count: u64, source: &Options) {
    thread_local! {
        /// The ranges that this test has passed. Its later bubbles were part of those runs.
        static PASSED: RefCell<Vec<(u64, u64)>> = const { RefCell::new(Vec::new()) };
    }
    if PASSED.with_borrow(|passed| passed.contains(&(first, count))) {
        return;
    }
    let caller = thread::current();
    let test = libtest::test_name(&caller);
    let is_runnable = test.is_some() || caller.name() == Some("main");
    match if is_runnable { conclude(first, count, test) } else { Ok(None) } {
        Ok(Some(found)) if found.finding.is_some() => report(test, found),
        Ok(Some(passed)) => Search::give_notice(test.unwrap_or("main"), &passed),
        Ok(None) => refuse(source),
        Err(error) => fail::test(&format!("synctest: cannot search: {error}")),
    }
    PASSED.with_borrow_mut(|passed| passed.push((first, count)));
}

/// The search's conclusion, unless running `test` again leads to no bubble.
fn conclude(first: u64, count: u64, test: Option<&str>) -> io::Result<Option<Conclusion<Run>>> {
    let (search, again) = (Search::new(first, count).map_err(io::Error::other)?, Again(test));
    let first = search.run_first(&again)?;
    if first.exit.success() && first.status.stage == Stage::Unstarted {
        return Ok(None);
    }
    search.conclude_after(first, &again, search.progress_lines(test.unwrap_or("main"))).map(Some)
}

/// Runs the test with this name, or else the whole program.
struct Again<'a>(Option<&'a str>);

impl Again<'_> {
    fn start(
        &self,
        server: Option<RawFd>,
        variables: Vec<(String, String)>,
    ) -> io::Result<Process> {
        let mut command = launch::this_program();
        match self.0 {
            Some(name) => command.args(libtest::select(name)),
            None => command.args(env::args_os().skip(1)),
        };
        command.env(variable("schedules"), "1").envs(variables).stdin(Stdio::null());
        Process::launch(&mut command, Work::Rerun(server), Capture::Both)
    }
}

impl Trials for Again<'_> {
    type Run = Run;

    fn run(&self, trial: &Trial) -> io::Result<Run> {
        self.start(None, trial.variables())?.wait()
    }

    fn start_job(&self) -> io::Result<impl Job<Run>> {
        Ok(Client::new(|socket| self.start(Some(socket), Vec::new())))
    }

    fn judge(&self, run: &Run) -> Judgement {
        Judgement::of(run.exit.success(), run.exit, &run.status, &run.output)
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = serve_if_ordered;

/// In a process that is a search's server, only the forks go on to `main`.
extern "C" fn serve_if_ordered() {
    let Some(&Orders { work: Work::Rerun(Some(socket)), .. }) = launch::orders_from_parent() else {
        return;
    };
    // SAFETY: the descriptor is that of the orders, only the first copy takes it, and `main` has not begun.
    let serve = || unsafe { server::serve(launch::adopt(socket)?, false) };
    if engine::is_first_copy() {
        let own = process::id();
        if let Err(error) = serve() {
            files::say(libc::STDERR_FILENO, format_args!("synctest: cannot search: {error}"));
            process::exit(libtest::FAILED);
        }
        launch::SERVER.get_or_init(|| own);
    }
}

/// Tells the search that this process runs one seed for, if there is one, about a bubble that has ended.
#[cold]
pub fn count(totals: Totals) {
    static SUM: LazyLock<Mutex<Totals>> = LazyLock::new(Mutex::default);
    if let Some(file) = &*launch::RERUN_STATUS {
        let mut sum = SUM.lock().unwrap_or_else(PoisonError::into_inner);
        *sum = std::mem::take(&mut *sum).plus(totals);
        // The search can do without it.
        let _ = Status { totals: sum.clone(), ..Status::at(Stage::Started) }.send(file);
    }
}

#[track_caller]
fn report(
    test: Option<&str>,
    Conclusion { seed, run, finding, switches, .. }: Conclusion<Run>,
) -> ! {
    let output = String::from_utf8_lossy(&run.output);
    let output = format!("{}The process ended with {}.", output.trim_start(), run.exit);
    let mut report = finding.unwrap_or_default() + "\n\nIt printed:\n";
    // Marked, so that its own `test result:` line is not taken for this program's.
    report.extend(output.lines().map(|line| format!("\n  | {line}")));
    let command = repeat::command(test, Drawn { seed: Some(seed), entropy: None });
    let command = command.map(|command| repeat::with_switches(switches.as_deref(), command));
    report.extend(command.map(|command| format!("\n\n{}", Repeat(&command))));
    // A whole program that failed by itself may be a doctest that should panic.
    assert!(test.is_some() || run.status.inner_failure.is_some(), "{report}");
    fail::test(&report)
}

/// Only the test's own thread knows which test to run again.
#[track_caller]
fn refuse(source: &Options) {
    const ADVICE: &str = "start it on the test's own thread, or use #[synctest::test]";
    static NOTICE: Once = Once::new();
    if source.schedules.is_some() {
        fail::test(&format!("synctest: cannot search this bubble: {ADVICE}"));
    }
    NOTICE.call_once(|| {
        let notice = format!(
            "synctest: SYNCTEST_SCHEDULES does not apply to a bubble that a spawned thread starts, \
             so it runs one seed. To search it, {ADVICE}."
        );
        files::say(libc::STDERR_FILENO, notice);
    });
}
