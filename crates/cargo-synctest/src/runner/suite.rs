//! Runs the tests of a libtest binary side by side, and reports as libtest would.

use super::Runner;
use crate::ledger::Record;
use crate::libtest::{Arguments, Printer, Verdict};
use crate::process::signals;
use crate::screen;
use anyhow::{Context, Result};
use indicatif::ProgressBar;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};
use synctest::__private::ambient::FAILED;
use synctest::__private::{launch, libtest};

/// When libtest warns that a test is slow.
const SLOW: Duration = Duration::from_secs(60);

impl Runner<'_> {
    pub(super) fn run_suite(&self, words: &[OsString]) -> Result<ExitCode> {
        // The binary judges the arguments, so that a mistake gets libtest's own message.
        let mut names = match self.list(&Arguments::for_listing(words))? {
            Ok(names) => names,
            Err(exit) => return Ok(signals::end_like(exit)),
        };
        let arguments = Arguments::read(words)?;
        let all = if arguments.may_filter() { self.list(&[])?.ok() } else { None };
        let filtered_out = all.map_or(0, |all| all.len().saturating_sub(names.len()));
        if let Some(seed) = arguments.shuffle_seed {
            fastrand::Rng::with_seed(seed).shuffle(&mut names);
        }

        let mut printer = Printer::start(&arguments, names.len(), filtered_out)?;
        self.run_all(&names, &arguments, &mut printer)?;
        Ok(if printer.finish()? { ExitCode::SUCCESS } else { FAILED.into() })
    }

    fn list(&self, words: &[OsString]) -> Result<Result<Vec<String>, ExitStatus>> {
        let mut command = self.plain();
        command.arg("--list").args(words).stdin(Stdio::null()).stderr(Stdio::inherit());
        let listing = launch::tie(&mut command).output();
        let listing = listing.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let names = libtest::names_in(&listing.stdout);
        Ok(if listing.status.success() { Ok(names) } else { Err(listing.status) })
    }

    fn run_all(
        &self,
        names: &[String],
        arguments: &Arguments,
        printer: &mut Printer,
    ) -> Result<()> {
        // A search has all the cores for each test in turn.
        let is_search = self.settings.options.schedules.is_some();
        let at_once = if is_search { 1 } else { arguments.threads() };
        let bar = match arguments.prints_whole_lines() {
            true => screen::progress(names.len() as u64, "tests"),
            false => ProgressBar::hidden(),
        };
        let (mut waiting, mut entries) = (names.iter(), Vec::new());
        // When each running test is due its warning.
        let mut running = BTreeMap::<&str, Option<Instant>>::new();
        let (sender, finished) = mpsc::channel();

        thread::scope(|scope| -> Result<()> {
            loop {
                for name in waiting.by_ref().take(at_once - running.len()) {
                    printer.started(name)?;
                    running.insert(name, (!is_search).then(|| Instant::now() + SLOW));
                    let sender = sender.clone();
                    let run = move || sender.send(self.run_test(name, arguments)).is_ok();
                    thread::Builder::new().spawn_scoped(scope, run)?;
                }
                if running.is_empty() {
                    return Ok(());
                }
                bar.set_message(running.keys().copied().collect::<Vec<_>>().join(", "));
                if let Ok(result) = finished.recv_timeout(Duration::from_secs(1)) {
                    let (test, entry) = result?;
                    running.remove(test.name.as_str());
                    match test.verdict {
                        Verdict::Ignored(_) => {}
                        Verdict::Failed(_) if arguments.fail_fast => {
                            waiting = Default::default();
                            entries.push(entry);
                        }
                        _ => entries.push(entry),
                    }
                    bar.inc(1);
                    printer.finished(test)?;
                }
                for (name, due) in &mut running {
                    if due.take_if(|due| *due <= Instant::now()).is_some() {
                        printer.slow(name, SLOW)?;
                    }
                }
            }
        })?;
        self.record(entries.into_iter().map(Record::Ran))
    }
}
