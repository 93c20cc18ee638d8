//! What a search needs of a launcher: a way to run one schedule, and to judge how it ended.

use super::steering::{JOURNAL, SWITCHES};
use crate::harness::protocol::{Stage, Status, Totals};
use std::io;
use std::process::ExitStatus;
use std::time::Duration;
use synctest_options::variable;

/// One run that a search asks for.
#[derive(Clone, Debug, Default)]
pub struct Trial {
    /// Its seed.
    pub seed: u64,
    /// The value of `SYNCTEST_SWITCHES`.
    pub switches: Option<String>,
    /// The value of `SYNCTEST_JOURNAL`.
    pub journal: Option<String>,
    /// Whether the user may be shown this run, so that it is to write its timeline.
    pub is_shown: bool,
    /// The real time after which it is to be killed.
    pub limit: Option<Duration>,
}

crate::__wire!(struct Trial { seed, switches, journal, is_shown, limit });

impl Trial {
    /// The variables that the run's process needs.
    pub fn variables(&self) -> Vec<(String, String)> {
        let steering = [(SWITCHES, &self.switches), (JOURNAL, &self.journal)];
        let given =
            steering.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text.clone()?)));
        let mut variables: Vec<_> = given.collect();
        variables.push((variable("seed"), self.seed.to_string()));
        if self.journal.is_some() && !self.is_shown {
            // A backtrace that nobody sees takes a hundred times as long as a short test.
            variables.push(("RUST_BACKTRACE".to_owned(), "0".to_owned()));
        }
        if !self.is_shown {
            variables.push((variable("trace"), String::new()));
        }
        variables
    }
}

/// What one run means to a search.
pub struct Judgement {
    /// How it failed, if it did. Runs that fail in the same way have the same symptom.
    pub symptom: Option<String>,
    /// The figures of its bubbles.
    pub totals: Totals,
}

impl Judgement {
    /// The judgement on a process that ended so, and that the launcher counts as `passed` or not.
    pub fn of(passed: bool, exit: ExitStatus, status: &Status, output: &[u8]) -> Self {
        let symptom = || {
            let report = match &status.stage {
                Stage::Failed(report) => Some(report),
                _ => status.inner_failure.as_ref(),
            };
            let title = report.and_then(|report| report.split(" at ").next()?.lines().next());
            let output = String::from_utf8_lossy(output);
            let panic =
                output.split_once(" panicked at ").and_then(|(_, rest)| rest.lines().next());
            format!("{exit} {:?} {title:?} {panic:?}", std::mem::discriminant(&status.stage))
        };
        Self { symptom: (!passed).then(symptom), totals: status.totals.clone() }
    }
}

/// A test that can be run any number of times.
pub trait Trials: Sync {
    /// What a run leaves.
    type Run: Send;

    /// Runs it in a new process, as its repeat command would.
    fn run(&self, trial: &Trial) -> io::Result<Self::Run>;

    /// Says what a run means.
    fn judge(&self, run: &Self::Run) -> Judgement;

    /// A way to make many runs that nobody is shown, from the calling thread.
    fn start_job(&self) -> io::Result<impl Job<Self::Run>> {
        Ok(|trial: &Trial| self.run(trial))
    }
}

/// Makes runs one after another.
pub trait Job<Run> {
    /// Makes one.
    fn run(&mut self, trial: &Trial) -> io::Result<Run>;

    /// Runs at least one of the `count` seeds from `first`, in order.
    fn run_some(&mut self, first: u64, _count: u64) -> io::Result<Batch<Run>> {
        let last = Some(self.run(&Trial { seed: first, ..Trial::default() })?);
        Ok(Batch { passed: 0, has_chosen: false, last })
    }
}

impl<Run, F: FnMut(&Trial) -> io::Result<Run>> Job<Run> for F {
    fn run(&mut self, trial: &Trial) -> io::Result<Run> {
        self(trial)
    }
}

/// What has come of [`Job::run_some`].
pub struct Batch<Run> {
    /// How many seeds have passed and left nothing.
    pub passed: u64,
    /// Whether any of those had a choice to make.
    pub has_chosen: bool,
    /// The run of the seed after those, if there was one.
    pub last: Option<Run>,
}
