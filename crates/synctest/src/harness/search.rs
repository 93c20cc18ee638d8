//! Finds the lowest failing seed of a range, on all cores.

use super::files;
use crate::report::Plain;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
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

    /// The run that counts, given the `first` seed's: the lowest that `fails`, or else that one. A
    /// failing seed is replayed `alone`, and comes with a line that says what was found.
    pub fn conclude<R: Send, Job: FnMut(u64) -> io::Result<R>>(
        &self,
        first: R,
        alone: impl Fn(u64) -> io::Result<R>,
        start_job: impl Fn() -> io::Result<Job> + Sync,
        fails: impl Fn(&R) -> bool + Sync,
        mut progress: impl FnMut(u64),
    ) -> io::Result<(u64, R, Option<String>)> {
        let (seed, failure) = if fails(&first) {
            (self.first, first)
        } else {
            let rest = Self { first: self.first.wrapping_add(1), count: self.count - 1, ..*self };
            let start_job = || {
                let (mut job, fails) = (start_job()?, &fails);
                Ok(move |seed| Ok(Some(job(seed)?).filter(fails)))
            };
            match rest.lowest_failing(start_job, |passed| progress(passed + 1))? {
                Some(found) => found,
                None => return Ok((self.first, first, None)),
            }
        };
        let replay = alone(seed)?;
        let repeated = fails(&replay);
        Ok((seed, if repeated { replay } else { failure }, Some(self.finding(seed, repeated))))
    }

    /// Returns the lowest seed that fails, with its failure. Every seed before it has passed.
    ///
    /// Each job has a thread, which calls `start_job` once and then gives seeds to the function
    /// that it returns. That function returns `None` for a pass. `progress` gets the number of
    /// seeds before the first that has not passed, a few times a second, on the calling thread.
    pub fn lowest_failing<F: Send, Job: FnMut(u64) -> io::Result<Option<F>>>(
        &self,
        start_job: impl Fn() -> io::Result<Job> + Sync,
        mut progress: impl FnMut(u64),
    ) -> io::Result<Option<(u64, F)>> {
        let (next, end) = (AtomicU64::new(0), AtomicU64::new(self.count));
        // Where in the range each job is.
        let places: Vec<_> = (0..self.jobs.min(self.count)).map(|_| AtomicU64::new(0)).collect();
        let work = |place: &AtomicU64| {
            let mut job = start_job()?;
            loop {
                let index = next.fetch_add(1, Relaxed);
                place.store(index, Relaxed);
                if index >= end.load(Relaxed) {
                    return Ok(None);
                }
                if let Some(failure) = job(self.first.wrapping_add(index))? {
                    end.fetch_min(index, Relaxed);
                    return Ok(Some((index, failure)));
                }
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

    /// What the search found, given whether `seed` failed again when it ran alone.
    fn finding(&self, seed: u64, repeated: bool) -> String {
        let (place, count) = (seed.wrapping_sub(self.first) + 1, self.count);
        let found = format!("synctest: seed {seed} failed, as schedule {place} of {count}");
        if repeated {
            return format!("{found}, and failed again when replayed.");
        }
        format!(
            "{found}, but the failure did not repeat when replayed.\n\
             The test depends on something that no seed fixes, such as real time, or a file or \
             port that schedules share. SYNCTEST_JOBS=1 runs them one at a time."
        )
    }
}
