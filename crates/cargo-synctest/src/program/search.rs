//! Runs a program once for each seed of a range, each time in a new process.

use super::{Attempt, Outcome, Program, Streams};
use crate::libtest::Arguments;
use crate::screen;
use anyhow::{Error, Result};
use std::io;
use std::time::{Duration, Instant};
use synctest::__private::Plain;
use synctest::__private::search::{self, Conclusion, Search, Trial, Trials};

/// How often a search says where it is, when there is no terminal to draw on.
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// What one run means to a search.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Judgement {
    Passed,
    Failed,
    /// Nothing ran, so no other seed would differ.
    Ignored,
}

impl From<bool> for Judgement {
    fn from(passed: bool) -> Self {
        if passed { Self::Passed } else { Self::Failed }
    }
}

/// The runs of a search.
struct Runs<'a, F> {
    program: &'a Program<'a>,
    /// Whether the main thread is libtest's, which only waits for the test.
    is_libtest: bool,
    judge: F,
}

impl<F: Fn(&Outcome) -> Judgement + Sync> Trials for Runs<'_, F> {
    type Run = Outcome;

    fn run(&self, trial: &Trial) -> io::Result<Outcome> {
        let attempt =
            Attempt { seed: Some(trial.seed), traced: trial.is_shown, trial: Some(trial) };
        self.program.attempt(attempt, Streams::Captured).map_err(io::Error::other)
    }

    fn judge(&self, run: &Outcome) -> search::Judgement {
        let passed = (self.judge)(run) != Judgement::Failed;
        let mut judgement = search::Judgement::of(passed, run.exit, &run.status, &run.output);
        judgement.totals.has_chosen |= judgement.totals.has_chosen_main && !self.is_libtest;
        judgement
    }
}

impl Program<'_> {
    /// The run with the lowest failing seed of `count`, or the first if none fails.
    pub fn search(
        &self,
        count: u64,
        libtest: Option<&Arguments>,
        judge: impl Fn(&Outcome) -> Judgement + Sync,
    ) -> Result<Outcome> {
        let mut search =
            Search::new(self.settings.options.seed.unwrap_or(0), count).map_err(Error::msg)?;
        search.jobs = libtest.and_then(|arguments| arguments.test_threads).unwrap_or(search.jobs);

        let (runs, began) =
            (Runs { program: self, is_libtest: libtest.is_some(), judge }, Instant::now());
        let first = search.run_first(&runs)?;
        if (runs.judge)(&first) == Judgement::Ignored {
            return Ok(first);
        }
        let Conclusion { run, finding, switches, notice, .. } =
            search.conclude_after(first, &runs, self.progress(count, began))?;
        if let Some(notice) = notice {
            screen::say(format_args!("{}: the search {notice}", Plain(self.name)));
        }
        Ok(Outcome { finding, switches, ..run })
    }

    fn progress(&self, count: u64, mut logged: Instant) -> impl FnMut(u64) {
        let mut bar = None;
        move |passed| {
            let new_bar =
                || screen::progress(count, "schedules").with_message(self.name.to_owned());
            let bar = bar.get_or_insert_with(new_bar);
            bar.set_position(passed);
            if bar.is_hidden() && logged.elapsed() >= LOG_PERIOD {
                screen::say(format_args!(
                    "{} has passed {} of {count} schedules",
                    self.name, passed
                ));
                logged = Instant::now();
            }
        }
    }
}
