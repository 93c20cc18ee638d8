//! Runs a program once for each seed of a range, each time in a new process.

use super::{Attempt, Outcome, Program, Streams};
use crate::screen;
use anyhow::{Error, Result};
use std::io;
use std::time::{Duration, Instant};
use synctest::__private::search::Search;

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

impl Program<'_> {
    /// The run with the lowest failing seed of `count`, or the first if none fails.
    pub fn search(
        &self,
        count: u64,
        jobs: Option<u64>,
        judge: impl Fn(&Outcome) -> Judgement + Sync,
    ) -> Result<Outcome> {
        let run = |seed, traced| {
            self.attempt(Attempt { seed: Some(seed), traced }, Streams::Captured)
                .map_err(io::Error::other)
        };
        let mut search =
            Search::new(self.settings.options.seed.unwrap_or(0), count).map_err(Error::msg)?;
        search.jobs = jobs.unwrap_or(search.jobs);

        let began = Instant::now();
        let first = run(search.first, true)?;
        if judge(&first) == Judgement::Ignored {
            return Ok(first);
        }
        let (_, outcome, finding) = search.conclude(
            first,
            |seed| run(seed, true),
            || Ok(|seed| run(seed, false)),
            |outcome| judge(outcome) == Judgement::Failed,
            self.progress(count, began),
        )?;
        Ok(Outcome { finding, ..outcome })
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
