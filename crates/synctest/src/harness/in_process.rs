//! Bubbles that share their process: `run` and `try_run`.

use super::ambient::{self, Totals};
use super::trace::Destination;
use super::{files, libtest, repeat, rerun, settings};
use crate::config::Config;
use crate::engine::{self, Ending, Outcome, Place, Process};
use crate::report::{Failure, Repeat, Timeline};
use std::panic;
use std::thread::{self, Thread};
use synctest_options::Options;

/// What starting a bubble inside another fails with.
pub const NESTED: &str = "synctest: a bubble cannot start inside another bubble";

/// Runs `body` in a bubble on the calling thread.
#[track_caller]
pub fn run<T>(source: &Options, body: impl FnOnce() -> T) -> T {
    let plan = Plan::new(source);
    let fatal = |mut failure: Failure| {
        plan.complete(&mut failure);
        files::say(plan.config.notices, format_args!("\n{failure}"));
        std::process::exit(libtest::FAILED)
    };
    match plan.finish(engine::run(&plan.config, &fatal, body)) {
        Ok(value) => value,
        Err(failure) => panic!("{failure}"),
    }
}

/// Runs `body` in a bubble on a new thread.
#[track_caller]
pub fn try_run<T: Send + 'static>(
    source: &Options,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Box<Failure>> {
    let plan = Plan::new(source);
    plan.finish(engine::supervise(&plan.config, Process::Shared, body))
}

/// The text that follows the body's own panic or error.
pub fn last_words(ending: &Ending) -> String {
    let events = ending.timeline.as_ref().map(|timeline| timeline.last_events().to_string());
    let elapsed = humantime::format_duration(ending.summary.elapsed);
    let heading = format!("synctest: the body failed at {elapsed} of virtual time.");
    let parts = [Some(heading), events, ending.summary.replay_warning()];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// The figures that a command counts.
pub fn totals_of<T>(outcome: &Outcome<T>) -> Totals {
    Totals::of(outcome.as_ref().map_or_else(|failure| &*failure.summary, |(_, end)| &end.summary))
}

/// What is settled before a bubble starts.
struct Plan {
    config: Config,
    caller: Thread,
    source_seed: Option<u64>,
    trace: Option<Destination>,
}

impl Plan {
    #[track_caller]
    fn new(source: &Options) -> Self {
        assert!(engine::place() != Place::Bubble, "{NESTED}");
        let options = match settings::resolve(source) {
            Ok(options) => options,
            Err(message) => panic!("synctest: {message}"),
        };
        if options.schedules.is_some_and(|count| count > 1) {
            rerun::search(&options, source);
        }
        let caller = thread::current();
        let config = settings::config(&options, caller.name().unwrap_or_default());
        let trace = options.trace.as_deref().map(Destination::next);
        Self { config, caller, source_seed: source.seed, trace }
    }

    #[track_caller]
    fn finish<T>(&self, outcome: Outcome<T>) -> Result<T, Box<Failure>> {
        ambient::count(|| totals_of(&outcome));
        match outcome {
            Ok((Ok(value), ending)) => {
                if let Err(message) = self.save(ending.timeline.as_ref()) {
                    panic!("{message}");
                }
                Ok(value)
            }
            Ok((Err(payload), ending)) => {
                self.explain_panic(&ending);
                panic::resume_unwind(payload)
            }
            Err(mut failure) => {
                self.complete(&mut failure);
                Err(failure)
            }
        }
    }

    fn explain_panic(&self, ending: &Ending) {
        self.save_after_failure(ending.timeline.as_ref());
        eprintln!("\n{}", last_words(ending));
        if let Some(command) = self.command() {
            eprintln!("\n{}", Repeat(&command));
        }
    }

    fn complete(&self, failure: &mut Failure) {
        self.save_after_failure(Some(&failure.timeline));
        failure.command = self.command();
    }

    fn command(&self) -> Option<String> {
        repeat::command(libtest::test_name(&self.caller), self.config.seed, self.source_seed)
    }

    #[inline]
    fn save(&self, timeline: Option<&Timeline>) -> Result<(), String> {
        match (&self.trace, timeline) {
            (Some(trace), Some(timeline)) => trace.save(timeline, self.config.notices),
            _ => Ok(()),
        }
    }

    /// A file that cannot be written must not hide why the bubble failed.
    fn save_after_failure(&self, timeline: Option<&Timeline>) {
        if let Err(message) = self.save(timeline) {
            files::say(self.config.notices, message);
        }
    }
}
