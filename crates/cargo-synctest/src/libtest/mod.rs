//! libtest's side of things: its arguments, what it prints for one test, and what it would have
//! printed for them all.

mod arguments;
mod json;
mod printer;
mod text;
mod transcript;

pub use arguments::Arguments;
pub use printer::Printer;
pub use transcript::Transcript;

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    /// With libtest's note, if any: that the test did not panic as expected, say.
    Failed(String),
    /// With the reason, if any.
    Ignored(Option<String>),
}

pub struct Finished {
    pub name: String,
    /// What libtest puts after the name: nothing, or ` - should panic`.
    pub mode: String,
    pub verdict: Verdict,
    pub output: Vec<u8>,
    pub real: Duration,
    /// Whether its line has been begun, up to the dots.
    pub announced: bool,
}

/// The figures of a `test result:` line.
#[derive(Default)]
struct Totals {
    passed: usize,
    failed: usize,
    ignored: usize,
    filtered_out: usize,
    real: Duration,
}
