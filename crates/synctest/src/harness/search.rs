//! Finds the lowest failing seed of a range, on all cores, and the few switches that it needs.

mod client;
mod finding;
pub(super) mod server;
mod shrinking;
pub mod steering;
mod trials;

pub(super) use client::Client;
pub use trials::{Batch, Job, Judgement, Trial, Trials};

use super::files;
use crate::report::Plain;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, panic, thread};
use synctest_options::{parse, read_variable};

/// How often a search reports its progress.
const PROGRESS_PERIOD: Duration = Duration::from_millis(250);

/// How long a test's search stays quiet at first, and then between lines.
const QUIET: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(5));

/// The most jobs that `SYNCTEST_JOBS` may ask for.
const MOST_JOBS: u64 = 1024;

/// A job takes more seeds at a time until they last this long.
const BATCH_TIME: Duration = Duration::from_millis(5);

const NO_CHOICE: &str = "had no choice to make, because only one thread could run at a time. Its \
    schedules differed in nothing but their entropy. A plain #[tokio::test] has one thread: use \
    #[tokio::test(flavor = \"multi_thread\")], or vary the network's timing with latency = \"0ms..80ms\".";

/// What a search has come to.
pub struct Conclusion<Run> {
    /// The lowest seed that failed, or else the first.
    pub seed: u64,
    /// The run to show for it.
    pub run: Run,
    /// What was found, if a seed failed. It goes before the run's output.
    pub finding: Option<String>,
    /// The value of `SYNCTEST_SWITCHES` that repeats the run, if the schedule was shrunk.
    pub switches: Option<String>,
    /// Why a search that passed is weaker evidence than it seems. It completes "the search ...".
    pub notice: Option<String>,
}

/// A range of seeds to try. It wraps around after the largest seed.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    /// The first seed.
    pub first: u64,
    /// How many seeds.
    pub count: u64,
    /// How many to run at once.
    pub jobs: u64,
}

impl Search {
    /// A search with one job for each core, or as many as `SYNCTEST_JOBS` says.
    pub fn new(first: u64, count: u64) -> Result<Self, String> {
        let cores = || thread::available_parallelism().map_or(1, NonZero::get) as u64;
        let jobs = |text: &str| {
            let jobs = parse::count(text).ok().filter(|&jobs| jobs <= MOST_JOBS);
            jobs.ok_or_else(|| format!("expected a whole number from 1 to {MOST_JOBS}"))
        };
        let jobs = read_variable("SYNCTEST_JOBS", jobs)?.unwrap_or_else(cores);
        Ok(Self { first, count, jobs })
    }

    /// Runs every seed up to the lowest that fails, and then replays and shrinks that one.
    pub fn conclude<T: Trials>(
        &self,
        trials: &T,
        progress: impl FnMut(u64),
    ) -> io::Result<Conclusion<T::Run>> {
        self.conclude_after(self.run_first(trials)?, trials, progress)
    }

    /// Runs the first seed, which is the one that is shown if none fails.
    pub fn run_first<T: Trials>(&self, trials: &T) -> io::Result<T::Run> {
        trials.run(&Trial { seed: self.first, is_shown: true, ..Trial::default() })
    }

    /// [`Self::conclude`], given what came of [`Self::run_first`].
    pub fn conclude_after<T: Trials>(
        &self,
        first: T::Run,
        trials: &T,
        mut progress: impl FnMut(u64),
    ) -> io::Result<Conclusion<T::Run>> {
        let Judgement { symptom: None, totals } = trials.judge(&first) else {
            return finding::explain(self, trials, self.first, first);
        };
        let has_chosen = AtomicBool::new(totals.has_chosen || self.count == 1);
        let shortfall = std::sync::Mutex::new(totals.shortfall);
        let start_job = || {
            let (mut job, has_chosen, shortfall) = (trials.start_job()?, &has_chosen, &shortfall);
            Ok(move |first, count| {
                let batch = job.run_some(first, count)?;
                has_chosen.fetch_or(batch.has_chosen, Relaxed);
                let Some(run) = batch.last else { return Ok((batch.passed, None)) };
                let Judgement { symptom, totals } = trials.judge(&run);
                has_chosen.fetch_or(totals.has_chosen, Relaxed);
                if let (Some(reason), Ok(mut shortfall)) = (totals.shortfall, shortfall.lock()) {
                    *shortfall = Some(reason);
                }
                Ok(if symptom.is_some() {
                    (batch.passed, Some(run))
                } else {
                    (batch.passed + 1, None)
                })
            })
        };
        let rest = Self { first: self.first.wrapping_add(1), count: self.count - 1, ..*self };
        if let Some((seed, failure)) =
            rest.lowest_failing(start_job, |passed| progress(passed + 1))?
        {
            return finding::explain(self, trials, seed, failure);
        }
        let shallower = |reason: String| {
            let reason = Plain(&reason);
            format!(
                "was shallower than usual, since it could not switch at every atomic: {reason}."
            )
        };
        let notice = match has_chosen.into_inner() {
            true => shortfall.into_inner().ok().flatten().map(shallower),
            false => Some(NO_CHOICE.to_owned()),
        };
        Ok(Conclusion { seed: self.first, run: first, finding: None, switches: None, notice })
    }

    /// Returns the lowest seed that fails, with its failure. Every seed before it has passed.
    ///
    /// Each job has a thread, which calls `start_job` once. The function that it returns gets a seed
    /// and a count, and runs at least one of those seeds. It returns how many passed, and the failure
    /// of the next if that was run. `progress` gets the number of seeds before the first that has not
    /// passed, a few times a second, on the calling thread.
    pub fn lowest_failing<F: Send, Run: FnMut(u64, u64) -> io::Result<(u64, Option<F>)>>(
        &self,
        start_job: impl Fn() -> io::Result<Run> + Sync,
        mut progress: impl FnMut(u64),
    ) -> io::Result<Option<(u64, F)>> {
        let (next, end) = (AtomicU64::new(0), AtomicU64::new(self.count));
        // Where in the range each job is.
        let places: Vec<_> = (0..self.jobs.min(self.count)).map(|_| AtomicU64::new(0)).collect();
        let work = |place: &AtomicU64| {
            let (mut run, mut size) = (start_job()?, 1);
            loop {
                let (mut index, began) = (next.fetch_add(size, Relaxed), Instant::now());
                let stop = index + size;
                while index < stop {
                    place.store(index, Relaxed);
                    let count = stop.min(end.load(Relaxed)).saturating_sub(index);
                    if count == 0 {
                        return Ok(None);
                    }
                    let (passed, failure) = run(self.first.wrapping_add(index), count)?;
                    index += passed;
                    if let Some(failure) = failure {
                        end.fetch_min(index, Relaxed);
                        return Ok(Some((index, failure)));
                    }
                }
                size = if began.elapsed() < BATCH_TIME { size * 2 } else { size.div_ceil(2) };
            }
        };
        let found = thread::scope(|scope| {
            // Nothing is sent: the channel closes when the last job ends.
            let (running, all_ended) = mpsc::channel::<()>();
            let (work, end) = (&work, &end);
            let spawn = |place, running| {
                thread::Builder::new().spawn_scoped(scope, move || {
                    let _running = running;
                    work(place).inspect_err(|_: &io::Error| end.store(0, Relaxed))
                })
            };
            let jobs = places.iter().map(|place| spawn(place, running.clone()));
            let jobs =
                jobs.collect::<io::Result<Vec<_>>>().inspect_err(|_| end.store(0, Relaxed))?;
            drop(running);
            while all_ended.recv_timeout(PROGRESS_PERIOD) == Err(RecvTimeoutError::Timeout) {
                progress(places.iter().map(|place| place.load(Relaxed)).fold(self.count, u64::min));
            }
            let results = jobs.into_iter().map(|job| job.join());
            results
                .map(|result| result.unwrap_or_else(|payload| panic::resume_unwind(payload)))
                .collect::<io::Result<Vec<_>>>()
        })?;
        let lowest = found.into_iter().flatten().min_by_key(|(index, _)| *index);
        Ok(lowest.map(|(index, failure)| (self.first.wrapping_add(index), failure)))
    }

    /// Progress for a long search of the test called `name`, as lines past output capture.
    pub(super) fn progress_lines(&self, name: &str) -> impl FnMut(u64) {
        let mut next_line = Instant::now() + QUIET.0;
        let (name, Self { first, count, .. }) = (Plain(name), *self);
        move |passed| {
            if Instant::now() >= next_line {
                next_line = Instant::now() + QUIET.1;
                let seed = first.wrapping_add(passed);
                let line = format!(
                    "synctest: {name}: {passed} of {count} schedules passed, at seed {seed}"
                );
                files::say(super::ambient::notices(), line);
            }
        }
    }

    /// Prints the notice of the search of the test called `name`, past output capture.
    pub(super) fn give_notice<Run>(name: &str, conclusion: &Conclusion<Run>) {
        if let Some(notice) = &conclusion.notice {
            files::say(
                super::ambient::notices(),
                format_args!("synctest: {}: the search {notice}", Plain(name)),
            );
        }
    }
}
