//! How a body ended, and how to make libtest agree.

use crate::harness::launch::Run;
use crate::harness::protocol::{Stage, Status, Totals};
use crate::harness::{fail, libtest};
use std::process::ExitStatus;
use std::{panic, thread};

/// Whether the test has `#[should_panic]`, and the text that it expects in the message.
pub type ShouldPanic<'a> = Option<Option<&'a str>>;

enum End {
    Returned,
    /// The body's own panic, with its message if the payload was text.
    Panicked(Option<String>),
    /// Anything else: an error that the body returned, a deadlock, a crash.
    Failed,
}

pub struct Verdict {
    end: End,
    /// What the test printed, if that was captured.
    output: Vec<u8>,
    /// What to print after that, if the test fails.
    report: String,
    /// The figures that a command counts.
    pub totals: Totals,
}

impl Verdict {
    pub fn failed(report: String) -> Self {
        Self { end: End::Failed, output: Vec::new(), report, totals: Totals::default() }
    }

    /// The verdict on a run of the body.
    pub fn on(Run { exit, status, output }: Run) -> Self {
        Self { output, ..Self::on_status(exit, status) }
    }

    /// The same, with no output.
    pub fn on_status(exit: ExitStatus, status: Status) -> Self {
        let Status { stage, last_words, totals, .. } = status;
        let died =
            |when| Self::failed(format!("synctest: the test's process ended with {exit} {when}"));
        let (end, report) = match stage {
            Stage::Ended => (End::Returned, last_words),
            Stage::Panicked(message) => (End::Panicked(message), last_words),
            Stage::Failed(report) | Stage::Refused(report) => (End::Failed, report),
            Stage::Started | Stage::Exec(_) => return died("before the test did."),
            Stage::Unstarted => {
                let when = "without running the test. A function with #[synctest::test] must run \
                            on the thread that libtest gives it.";
                return died(when);
            }
        };
        let mut verdict = Self { end, output: Vec::new(), report, totals };
        if !exit.success() {
            verdict.end = End::Failed;
            verdict.add(&format!("synctest: after the test, its process ended with {exit}."));
        }
        verdict
    }

    /// Puts a paragraph before the output.
    pub fn begin_with(&mut self, paragraph: &str) {
        self.output.splice(..0, format!("{paragraph}\n\n").into_bytes());
    }

    /// Adds a paragraph to the report.
    pub fn add(&mut self, paragraph: &str) {
        if !self.report.is_empty() {
            self.report += "\n\n";
        }
        self.report += paragraph;
    }

    /// Whether libtest would pass a test that ended so.
    pub fn passes(&self, should_panic: ShouldPanic<'_>) -> bool {
        match (&self.end, should_panic) {
            (End::Returned, None) | (End::Panicked(_), Some(None)) => true,
            (End::Panicked(Some(message)), Some(Some(expected))) => message.contains(expected),
            _ => false,
        }
    }

    /// Prints the output, and returns or unwinds, whichever gives libtest this verdict. No panic hook
    /// runs.
    pub fn deliver(self, should_panic: ShouldPanic<'_>) {
        print!("{}", String::from_utf8_lossy(&self.output));
        if !self.passes(should_panic) {
            eprintln!("\n{}", self.report);
        }
        match self.end {
            End::Returned => {}
            End::Panicked(Some(message)) => panic::resume_unwind(Box::new(message)),
            End::Panicked(None) => panic::resume_unwind(Box::new(())),
            // libtest judges the calling test, which may be another than the attribute's function.
            End::Failed => match (libtest::should_panic(&thread::current()), should_panic) {
                // To return is the only way to fail a test that should panic.
                (Some(true) | None, Some(_)) => {}
                (Some(true), None) => fail::test(&self.report),
                (Some(false) | None, _) => panic::resume_unwind(Box::new(self.report)),
            },
        }
    }
}
