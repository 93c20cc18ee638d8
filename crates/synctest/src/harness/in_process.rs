//! Bubbles that share their process: `run` and `try_run`.

use super::protocol::Totals;
use super::repeat::{self, Drawn};
use super::trace::Destination;
use super::{ambient, fail, launch, libtest, rerun, settings};
use crate::config::Config;
use crate::engine::{self, Ending, Outcome, Place, Process};
use crate::report::{Failure, Repeat, Timeline};
use std::panic::{self, AssertUnwindSafe};
use std::sync::LazyLock;
use std::thread::{self, Thread};
use synctest_options::Options;

/// What starting a bubble inside another panics with.
pub const NESTED: &str = "synctest: a bubble cannot start inside another bubble";

/// Runs `body` in a bubble on the calling thread.
#[track_caller]
pub fn run<T>(source: &Options, body: impl FnOnce() -> T) -> T {
    let plan = Plan::new(source);
    let fatal = |mut failure: Failure| match plan.complete(&mut failure) {
        Ok(()) => fail::process(&failure.to_string()),
        Err(report) => fail::process(&report),
    };
    match plan.carry_out(|| engine::run(&plan.config, &fatal, body)) {
        Ok(value) => value,
        Err(failure) => fail::test(&failure.to_string()),
    }
}

/// Runs `body` in a bubble on a new thread.
#[track_caller]
pub fn try_run<T: Send + 'static>(
    source: &Options,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Box<Failure>> {
    let plan = Plan::new(source);
    plan.carry_out(|| engine::supervise(&plan.config, Process::Shared, body))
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
    drawn: Drawn,
    trace: Option<Destination>,
}

impl Plan {
    #[track_caller]
    fn new(source: &Options) -> Self {
        assert!(engine::place() != Place::Bubble, "{NESTED}");
        let options = match settings::resolve(source) {
            Ok(options) => options,
            Err(message) => fail::test(&format!("synctest: {message}")),
        };
        let mut seed = None;
        match options.schedules {
            // This may be one run of another process's search, which must hear of the bubble.
            Some(1) => _ = LazyLock::force(&launch::RERUN_STATUS),
            Some(count) => rerun::search(*seed.insert(options.seed.unwrap_or(0)), count, source),
            None => {}
        }
        let (fresh, entropy) = match settings::entropy(&options) {
            Ok(entropy) => entropy,
            Err(message) => fail::test(&format!("synctest: {message}")),
        };
        let caller = thread::current();
        let config = settings::config(&options, caller.name().unwrap_or_default(), fresh);
        let trace = options.trace.as_deref().map(Destination::next);
        Self { config, caller, drawn: Drawn { seed, entropy }, trace }
    }

    #[track_caller]
    fn carry_out<T>(&self, bubble: impl FnOnce() -> Outcome<T>) -> Result<T, Box<Failure>> {
        // The body's own panic is part of the outcome, so this one is the engine's.
        let Ok(outcome) = panic::catch_unwind(AssertUnwindSafe(bubble)) else {
            fail::test("synctest: the bubble could not run, as the panic above says")
        };
        ambient::count(|| totals_of(&outcome));
        if self.config.seed != 0 {
            rerun::count(totals_of(&outcome));
        }
        match outcome {
            Ok((Ok(value), ending)) => {
                self.save_or_fail(ending.timeline.as_ref());
                Ok(value)
            }
            Ok((Err(payload), ending)) => {
                eprintln!("\n{}", last_words(&ending));
                if let Some(command) = self.command() {
                    eprintln!("\n{}", Repeat(&command));
                }
                self.save_or_fail(ending.timeline.as_ref());
                panic::resume_unwind(payload)
            }
            Err(mut failure) => match self.complete(&mut failure) {
                Ok(()) => Err(failure),
                Err(report) => fail::test(&report),
            },
        }
    }

    /// Adds the command and saves the timeline. If that fails, the error has both reports.
    fn complete(&self, failure: &mut Failure) -> Result<(), String> {
        failure.command = self.command().map(Into::into);
        let Some(trace) = &self.trace else { return Ok(()) };
        let saved = trace.save(&failure.timeline, self.config.notices);
        saved.map_err(|message| format!("{message}\n\n{failure}"))
    }

    fn command(&self) -> Option<String> {
        repeat::command(libtest::test_name(&self.caller), self.drawn)
    }

    #[inline]
    #[track_caller]
    fn save_or_fail(&self, timeline: Option<&Timeline>) {
        if let (Some(trace), Some(timeline)) = (&self.trace, timeline)
            && let Err(message) = trace.save(timeline, self.config.notices)
        {
            fail::test(&message);
        }
    }
}
