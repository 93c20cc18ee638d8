//! What a program tells the command that started it. Each executable that the process runs appends
//! its records to one file.

use super::{Totals, pairs};
use std::ffi::OsStr;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A shorter hold before an exec is a wrapper's own start-up, which is not worth a word.
const WRAPPER_HOLD: Duration = Duration::from_secs(1);

/// How far the program has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// It has not loaded the library.
    #[default]
    Unstarted,
    /// It is in its bubble.
    Started,
    /// It has called exec on that file, which has not loaded the library.
    Exec(PathBuf),
    /// It has begun to exit.
    Ended,
    /// It cannot run on virtual time, for that reason.
    Refused(String),
    /// Its bubble failed, with that report.
    Failed(String),
}

/// All that the program has reported.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// How far it has come.
    pub stage: Stage,
    /// The figures of its bubbles.
    pub totals: Totals,
    /// The last events, and the warning if the run may not replay.
    pub last_events: String,
    /// The file that the timeline went to.
    pub trace: Option<PathBuf>,
}

impl Status {
    /// Reads the contents of the status file.
    pub fn decode(file: &[u8]) -> Self {
        let mut status = Self::default();
        let mut before_exec = Totals::default();
        for (key, value) in pairs::parse(file) {
            let text = value.to_string_lossy().into_owned();
            match key {
                "started" => {
                    status.stage = Stage::Started;
                    status.totals.held.take_if(|(time, _)| *time < WRAPPER_HOLD);
                    before_exec = status.totals.clone();
                }
                "resumed" => status.stage = Stage::Started,
                "exec" => status.stage = Stage::Exec(value.into()),
                "ended" => status.stage = Stage::Ended,
                "refused" => status.stage = Stage::Refused(text),
                "failed" => status.stage = Stage::Failed(text),
                "totals" => status.totals = before_exec.clone().plus(Totals::decode(&text)),
                "events" => status.last_events = text,
                "trace" => status.trace = Some(value.into()),
                _ => {}
            }
        }
        status
    }
}

/// Records that go to the status file in one write.
#[derive(Default)]
pub(super) struct Records(Vec<u8>);

impl Records {
    pub fn with(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        pairs::push(&mut self.0, key, value);
        self
    }

    pub fn with_totals(self, totals: &Totals) -> Self {
        self.with("totals", totals.encode())
    }

    /// Opens the file afresh, since a program may close any descriptor.
    pub fn append_to(self, path: &Path) -> io::Result<()> {
        OpenOptions::new().append(true).open(path)?.write_all(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(records: Records, skipped: u64, held_ms: u64) -> Records {
        let held = Some((Duration::from_millis(held_ms), "child process 7".into()));
        let skipped = Duration::from_secs(skipped);
        records.with_totals(&Totals { skipped, held })
    }

    #[test]
    fn totals_add_up_across_an_exec_but_not_across_a_failed_one() {
        let records = totals(Records::default().with("started", ""), 5, 90).with("exec", "/a");
        let records = totals(records.with("resumed", ""), 6, 95).with("exec", "/b");
        assert_eq!(Status::decode(&records.0).stage, Stage::Exec("/b".into()));

        let status = Status::decode(&totals(records.with("started", ""), 60, 2).0);
        assert_eq!(status.totals.skipped, Duration::from_secs(66));
        assert_eq!(status.totals.held, Some((Duration::from_millis(2), "child process 7".into())));
    }
}
