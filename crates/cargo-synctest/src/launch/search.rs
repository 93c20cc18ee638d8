//! Runs a program once for each seed of a range, each time in a new process.

use super::{Attempt, Launch, Outcome, Streams};
use crate::screen;
use anyhow::{Error, Result};
use std::io;
use std::time::{Duration, Instant};
use synctest::__private::search::Search;

/// How often a search says where it is, when there is no terminal to draw on.
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// What one run means to a search.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    Passed,
    Failed,
    /// Nothing ran, so no other seed would differ.
    Ignored,
}

impl From<bool> for Finding {
    fn from(passed: bool) -> Self {
        if passed { Self::Passed } else { Self::Failed }
    }
}

impl Launch<'_> {
    /// The run with the lowest failing seed of `count`, or the first if none fails.
    pub fn search(
        &self,
        count: u64,
        jobs: Option<u64>,
        judge: impl Fn(&Outcome) -> Finding + Sync,
    ) -> Result<Outcome> {
        let run =
            |seed, traced| self.attempt(Attempt { seed: Some(seed), traced }, Streams::Captured);
        let mut search =
            Search::new(self.settings.options.seed.unwrap_or(0), count).map_err(Error::msg)?;
        search.jobs = jobs.unwrap_or(search.jobs);

        let began = Instant::now();
        let first = run(search.first, true)?;
        let (seed, failure) = match judge(&first) {
            Finding::Ignored => return Ok(first),
            Finding::Failed => (search.first, first),
            Finding::Passed => {
                let rest =
                    Search { first: search.first.wrapping_add(1), count: count - 1, ..search };
                let job = |seed| {
                    let outcome = run(seed, false).map_err(io::Error::other)?;
                    Ok(Some(outcome).filter(|outcome| judge(outcome) == Finding::Failed))
                };
                match rest.lowest_failing(|| Ok(job), self.progress(count, began))? {
                    Some(found) => found,
                    None => return Ok(first),
                }
            }
        };
        let replay = run(seed, true)?;
        let repeated = judge(&replay) == Finding::Failed;
        let finding = Some(search.finding(seed, repeated));
        Ok(Outcome { finding, ..if repeated { replay } else { failure } })
    }

    fn progress(&self, count: u64, mut logged: Instant) -> impl FnMut(u64) {
        let mut bar = None;
        move |passed| {
            let new_bar =
                || screen::progress(count, "schedules").with_message(self.name.to_owned());
            let bar = bar.get_or_insert_with(new_bar);
            bar.set_position(passed + 1);
            if bar.is_hidden() && logged.elapsed() >= LOG_PERIOD {
                screen::say(format_args!(
                    "{} has passed {} of {count} schedules",
                    self.name,
                    passed + 1
                ));
                logged = Instant::now();
            }
        }
    }
}
