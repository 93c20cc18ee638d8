//! The parent's side: one run or a search, and the verdict on it.

use super::spawn::{self, Output, Run, Server};
use super::verdict::Verdict;
use super::{Test, child};
use crate::harness::search::Search;
use crate::harness::{ambient, files, libtest, repeat, settings};
use crate::report::Repeat;
use std::{fs, io};

/// Runs the test's schedules, prints the output of the one that counts, and returns its verdict.
pub fn run(test: &Test<'_>) -> Verdict {
    let (first, count) = (test.options.seed.unwrap_or(0), test.options.schedules.unwrap_or(1));
    let result = if under_debugger() {
        Ok((first, run_here(test, count)))
    } else if count > 1 {
        search(test, first, count)
    } else {
        let output = if libtest::captures_output() { Output::Captured } else { Output::Streamed };
        spawn::run_once(test, first, output).map(|run| (first, run))
    };
    let (seed, Run { mut verdict, output }) = match result {
        Ok(result) => result,
        Err(error) => return Verdict::failed(format!("synctest: cannot run the test: {error}")),
    };
    print!("{output}");
    ambient::count(|| verdict.totals.clone());
    if !verdict.passes(test.should_panic)
        && let Some(command) = repeat::command(Some(test.name), seed, test.source_seed)
    {
        verdict.add(&Repeat(&command).to_string());
    }
    verdict
}

/// The lowest failing seed and its run, or else the first.
fn search(test: &Test<'_>, first: u64, count: u64) -> io::Result<(u64, Run)> {
    let search = Search::new(first, count).map_err(io::Error::other)?;
    let fails = |run: &Run| !run.verdict.passes(test.should_panic);
    let alone = |seed| spawn::run_once(test, seed, Output::Captured);
    let start_job = || Server::start(test).map(|mut server| move |seed| server.run(seed));
    let progress = search.progress_lines(test.name);
    let (seed, mut run, finding) =
        search.conclude(alone(first)?, alone, start_job, fails, progress)?;
    finding.inspect(|finding| run.verdict.add(finding));
    Ok((seed, run))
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

fn run_here(test: &Test<'_>, schedules: u64) -> Run {
    let config = settings::config(&test.options, test.name);
    if schedules > 1 {
        let notice = format!("synctest: under a debugger, only seed {} runs", config.seed);
        files::say(config.notices, notice);
    }
    Run { verdict: child::judge(test, &config), output: String::new() }
}
