//! Runs one test of a libtest binary in a process of its own.

use super::Runner;
use crate::ledger::{Entry, Kind};
use crate::libtest::{Arguments, Finished, Transcript, Verdict};
use crate::program::{Judgement, Outcome, Streams};
use crate::screen;
use anyhow::Result;
use nix::sys::stat::fstat;
use std::io;
use std::time::Instant;

impl Runner<'_> {
    pub(super) fn run_test(&self, name: &str, arguments: &Arguments) -> Result<(Finished, Entry)> {
        let began = Instant::now();
        let program = self.program(name, &arguments.for_one(name));
        let mut transcript = Transcript::new(name);
        let mut announced = false;
        let mut stream = |bytes: &[u8]| {
            transcript.push(bytes);
            if let Some(mode) = transcript.mode().filter(|_| !announced && arguments.announces()) {
                screen::out(format!("test {name}{mode} ... "))?;
                announced = true;
            }
            screen::out(transcript.take_output())
        };
        let outcome = match self.settings.options.schedules {
            Some(count) => program.search(count, Some(arguments), |run| judge(name, run))?,
            None if arguments.captures() => program.run(Streams::Captured)?,
            None if streams_are_one() => program.run(Streams::Merged(&mut stream))?,
            None => program.run(Streams::Split(&mut stream))?,
        };

        transcript.push(&outcome.output);
        let mode = transcript.mode().unwrap_or_default().to_owned();
        let (mut output, verdict) = transcript.finish();
        output.splice(..0, outcome.preface().into_bytes());
        if !arguments.captures() {
            screen::out(std::mem::take(&mut output))?;
        }
        let verdict = match verdict {
            Some(verdict @ (Verdict::Passed | Verdict::Ignored(_))) if outcome.succeeded() => {
                verdict
            }
            verdict => {
                let gap = if output.is_empty() { "" } else { "\n" };
                let repeat = self.repeat(arguments.select(name));
                output.extend(format!("{gap}{}", explain(verdict, &outcome, &repeat)).bytes());
                Verdict::Failed(String::new())
            }
        };
        let entry = Entry::new(Kind::Test, &format!("{name} ({})", self.target()), &outcome);
        let (name, real) = (name.to_owned(), began.elapsed());
        Ok((Finished { name, mode, verdict, output, real, announced }, entry))
    }
}

fn judge(name: &str, outcome: &Outcome) -> Judgement {
    let mut transcript = Transcript::new(name);
    transcript.push(&outcome.output);
    match transcript.finish().1.filter(|_| outcome.succeeded()) {
        Some(Verdict::Passed) => Judgement::Passed,
        Some(Verdict::Ignored(_)) => Judgement::Ignored,
        _ => Judgement::Failed,
    }
}

/// What follows a failed test's own output.
fn explain(verdict: Option<Verdict>, outcome: &Outcome, repeat: &[String]) -> String {
    let exit = outcome.exit;
    let note = match verdict {
        _ if outcome.fault().is_some() => String::new(),
        Some(Verdict::Failed(note)) => note,
        Some(_) => format!("synctest: after the test, its process ended with {exit}."),
        None => format!("synctest: the test's process ended with {exit} before the test did."),
    };
    let gap = if note.is_empty() { "" } else { "\n\n" };
    format!("{note}{gap}{}", outcome.report(repeat))
}

/// Whether standard output and error go to one place, where the order between them matters.
fn streams_are_one() -> bool {
    let files = [fstat(io::stdout()), fstat(io::stderr())];
    let [out, err] = files.map(|file| file.map(|file| (file.st_dev, file.st_ino)));
    out == err
}
