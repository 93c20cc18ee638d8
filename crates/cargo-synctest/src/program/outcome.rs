//! How a run ended, and what to tell the user about it.

use std::process::{ExitCode, ExitStatus};
use std::time::Duration;
use synctest::__private::protocol::{Stage, Status};
use synctest::__private::repeat::{self, Drawn};
use synctest::__private::{Repeat, ambient};

/// The exit status after a timeout, the same as that of `timeout`.
const STOPPED: u8 = 124;

pub struct Outcome {
    pub exit: ExitStatus,
    pub real: Duration,
    pub seed: Option<u64>,
    /// Why the command stopped it.
    pub stopped: Option<String>,
    pub status: Status,
    /// The output that was captured and not passed on.
    pub output: Vec<u8>,
    /// What a search has to say about this seed. It goes before the output.
    pub finding: Option<String>,
    /// The switches that it has shrunk the schedule to.
    pub switches: Option<String>,
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        self.exit.success() && self.fault().is_none()
    }

    /// What went wrong with the bubble, as opposed to the program in it, and the exit code for it.
    pub fn fault(&self) -> Option<(String, ExitCode)> {
        let unloaded = "did not load synctest's library, so it was not on virtual time";
        let (text, code) = match (&self.stopped, &self.status.stage) {
            (Some(reason), _) => (format!("synctest: {reason}"), STOPPED),
            (_, Stage::Failed(report)) => (report.clone(), ambient::FAILED),
            (_, Stage::Refused(reason)) => (format!("synctest: {reason}"), ambient::REFUSED),
            // A signal may come at any stage.
            _ if self.exit.code().is_none() => return None,
            (_, Stage::Unstarted) => {
                (format!("synctest: the program {unloaded}"), ambient::REFUSED)
            }
            (_, Stage::Exec(path)) => (format!("synctest: {path:?} {unloaded}"), ambient::REFUSED),
            (_, Stage::Started | Stage::Ended | Stage::Panicked(_)) => return None,
        };
        Some((text, code.into()))
    }

    /// Why it failed, if synctest failed it: in the ambient bubble, or in one that it started itself.
    pub fn own_failure(&self) -> Option<String> {
        // A program that succeeded has caught the inner failure on purpose.
        let inner = self.status.inner_failure.clone().filter(|_| !self.exit.success());
        self.fault().map(|(text, _)| text).or(inner)
    }

    /// The start of a failed search's output.
    pub fn preface(&self) -> String {
        self.finding.as_ref().map(|finding| format!("{finding}\n\n")).unwrap_or_default()
    }

    /// The end of a failed run's output. `words` is the command that repeats it.
    pub fn report(&self, words: &[String]) -> String {
        let explanation = self.fault().map_or(self.status.last_words.clone(), |(text, _)| text);
        let repeatable = !words.is_empty() && !matches!(self.status.stage, Stage::Refused(_));
        let drawn = Drawn { seed: self.seed, entropy: self.status.entropy };
        let command = repeat::line(drawn, words).filter(|_| repeatable);
        let command = command.map(|command| {
            Repeat(&repeat::with_switches(self.switches.as_deref(), command)).to_string()
        });
        let paragraphs = [Some(explanation), command];
        let paragraphs = paragraphs.into_iter().flatten().filter(|text| !text.is_empty());
        paragraphs.collect::<Vec<_>>().join("\n\n") + "\n"
    }
}
