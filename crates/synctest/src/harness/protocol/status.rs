//! What a process tells its launcher.

use super::wire::{self, Wire};
use crate::report::Summary;
use crate::sys::patching::points;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

/// Where a process stands. It sends the whole of this at each change, so the last one counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// How far it has come.
    pub stage: Stage,
    /// The figures of its bubbles.
    pub totals: Totals,
    /// What to add to its output if it fails, such as the last events.
    pub last_words: String,
    /// The file that the timeline went to.
    pub trace: Option<PathBuf>,
    /// What replays the entropy of the bubbles that it started with no seed.
    pub entropy: Option<u64>,
    /// The report with which synctest failed a test inside it.
    pub inner_failure: Option<String>,
}

/// How far a process has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// It has not reached its bubble.
    #[default]
    Unstarted,
    /// It is in its bubble.
    Started,
    /// It has called exec on that file, which has not loaded the library.
    Exec(PathBuf),
    /// The body has returned, or the program has begun to exit.
    Ended,
    /// The body has panicked, with that message if the payload was text.
    Panicked(Option<String>),
    /// It cannot run on virtual time, for that reason.
    Refused(String),
    /// It failed in any other way, with that report.
    Failed(String),
}

/// The figures of one or more bubbles.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The virtual time that jumps covered.
    pub skipped: Duration,
    /// The real time that holds took in the bubble that had most, and its main hold.
    pub held: Option<(Duration, String)>,
    /// Whether a seed had a choice to make, other than that of `has_chosen_main`.
    pub has_chosen: bool,
    /// Whether a command's bubble had one between the main thread and one other.
    pub has_chosen_main: bool,
    /// Which code has atomics at which a seed could not switch, and why.
    pub shortfall: Option<String>,
}

crate::__wire!(struct Status { stage, totals, last_words, trace, entropy, inner_failure });
crate::__wire!(struct Totals { skipped, held, has_chosen, has_chosen_main, shortfall });
crate::__wire!(
    enum Stage {
        Unstarted,
        Started,
        Exec(path),
        Ended,
        Panicked(message),
        Refused(reason),
        Failed(report),
    }
);

impl Status {
    /// A status that says nothing but its stage.
    pub fn at(stage: Stage) -> Self {
        Self { stage, ..Self::default() }
    }

    /// Appends it to the status file, in one write.
    pub fn send(&self, mut file: impl Write) -> io::Result<()> {
        file.write_all(&wire::join(&[self.encode()]))
    }

    /// The last one in the contents of a status file.
    pub fn last(file: &[u8]) -> Self {
        wire::split(file).pop().and_then(Self::decode).unwrap_or_default()
    }
}

impl Totals {
    /// Those of one bubble.
    pub fn of(summary: &Summary) -> Self {
        let held = summary.held.map(|(hold, time)| (time, hold.to_string()));
        let Summary { skipped, has_chosen, has_chosen_main, .. } = *summary;
        points::note_late_objects();
        let shortfall = points::shortfall().map(|text| String::from_utf8_lossy(text).into_owned());
        Self { skipped, held, has_chosen, has_chosen_main, shortfall }
    }

    /// Those of both sets of bubbles.
    pub fn plus(self, other: Self) -> Self {
        Self {
            skipped: self.skipped.saturating_add(other.skipped),
            held: self.held.max(other.held),
            has_chosen: self.has_chosen | other.has_chosen,
            has_chosen_main: self.has_chosen_main | other.has_chosen_main,
            shortfall: self.shortfall.or(other.shortfall),
        }
    }
}
