//! How a body ended, on its way from the child to libtest.

use crate::harness::ambient::Totals;
use std::any::Any;
use std::panic;
use std::process::ExitStatus;

/// Whether the test has `#[should_panic]`, and the text that it expects in the message.
pub type ShouldPanic<'a> = Option<Option<&'a str>>;

/// What the child writes first, to tell a process that died from one that never found its test.
pub const STARTED: &str = "started\0";

pub enum End {
    Returned,
    /// The body's own panic, with its message if the payload was text.
    Panicked(Option<String>),
    /// Anything else: an error that the body returned, a deadlock, a crash.
    Failed,
}

pub struct Verdict {
    pub end: End,
    /// What to print after the test's own output, if the test fails.
    pub report: String,
    /// The figures that a command counts.
    pub totals: Totals,
}

impl End {
    pub fn panicked(payload: &(dyn Any + Send)) -> Self {
        let literal = payload.downcast_ref::<&str>().map(|&text| text.to_owned());
        Self::Panicked(literal.or_else(|| payload.downcast_ref::<String>().cloned()))
    }
}

impl Verdict {
    pub fn new(end: End, report: String) -> Self {
        Self { end, report, totals: Totals::default() }
    }

    pub fn failed(report: String) -> Self {
        Self::new(End::Failed, report)
    }

    /// Adds a paragraph to the report.
    pub fn add(&mut self, paragraph: &str) {
        if !self.report.is_empty() {
            self.report += "\n\n";
        }
        self.report += paragraph;
    }

    /// What the child writes after [`STARTED`]. The message comes last, as it may hold a NUL.
    pub fn encode(&self) -> String {
        let (end, message) = match &self.end {
            End::Returned => ("returned", ""),
            End::Panicked(Some(message)) => ("message", message.as_str()),
            End::Panicked(None) => ("payload", ""),
            End::Failed => ("failed", ""),
        };
        format!("{end}\0{}\0{}\0{message}", self.totals.encode(), self.report)
    }

    /// The verdict on a child that wrote `text` and ended with `status`.
    pub fn decode(text: &str, status: ExitStatus) -> Self {
        let Some(text) = text.strip_prefix(STARTED) else {
            return Self::failed(format!(
                "synctest: the test's process ended with {status} without running the test. \
                 A function with #[synctest::test] must run on the thread that libtest gives it."
            ));
        };
        let [end, totals, report, message] = text.splitn(4, '\0').collect::<Vec<_>>()[..] else {
            return Self::failed(format!(
                "synctest: the test's process ended with {status} before the test did."
            ));
        };
        let end = match end {
            "returned" => End::Returned,
            "message" => End::Panicked(Some(message.to_owned())),
            "payload" => End::Panicked(None),
            _ => End::Failed,
        };
        let mut verdict = Self { end, report: report.to_owned(), totals: Totals::decode(totals) };
        if !status.success() {
            verdict.end = End::Failed;
            verdict.add(&format!("synctest: after the test, its process ended with {status}."));
        }
        verdict
    }

    /// Whether libtest would pass a test that ended so.
    pub fn passes(&self, should_panic: ShouldPanic<'_>) -> bool {
        match (&self.end, should_panic) {
            (End::Returned, None) | (End::Panicked(_), Some(None)) => true,
            (End::Panicked(Some(message)), Some(Some(expected))) => message.contains(expected),
            _ => false,
        }
    }

    /// Returns or unwinds, whichever gives libtest this verdict. No panic hook runs.
    pub fn deliver(self, should_panic: ShouldPanic<'_>) {
        if !self.passes(should_panic) {
            eprintln!("\n{}", self.report);
        }
        match self.end {
            End::Panicked(Some(message)) => panic::resume_unwind(Box::new(message)),
            End::Panicked(None) => panic::resume_unwind(Box::new(())),
            End::Failed if should_panic.is_none() => panic::resume_unwind(Box::new(self.report)),
            // To return is the only way to fail a test that should panic.
            End::Failed | End::Returned => {}
        }
    }
}
