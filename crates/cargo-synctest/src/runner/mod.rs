//! The target runner: takes one test binary, and runs each test in it in a bubble.

mod harness;
mod suite;
mod test;
mod whole;

use crate::flags::Settings;
use crate::ledger::{self, Record};
use crate::program::Program;
use crate::screen;
use crate::session::Session;
use anyhow::{Context, Result};
use harness::Harness;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use synctest::__private::ambient::{REFUSED, program};
use synctest::__private::{launch, repeat, trace};

struct Runner<'a> {
    settings: &'a Settings,
    session: Session,
    binary: &'a Path,
}

pub fn main(
    settings: &Settings,
    session: &Option<PathBuf>,
    binary: &Path,
    arguments: &[OsString],
) -> Result<ExitCode> {
    if session.is_some() {
        launch::die_with(std::os::unix::process::parent_id())?;
    }
    let session = session.as_deref().map(Session::join).transpose()?.unwrap_or_default();
    let runner = Runner { settings, session, binary };
    let harness = Harness::of(binary);
    let only_asks = |word: &OsString| word == "--list" || word == "--help" || word == "-h";
    if arguments.iter().any(only_asks) && harness != Harness::Custom || is_nextest_list(arguments) {
        return Err(runner.plain().args(arguments).exec()).context("cannot run the test binary");
    }
    let refusal = program::refusal(binary);
    let result = match (&refusal, harness) {
        (Some(reason), _) => {
            screen::say(reason);
            Ok(REFUSED.into())
        }
        (_, Harness::Libtest) => runner.run_suite(arguments),
        (_, Harness::MergedDoctests) => runner.run_merged_doctests(),
        (_, Harness::Doctest | Harness::Custom) => runner.run_whole(harness, arguments),
    };
    let failure = refusal.or(result.as_ref().err().map(|error| format!("{error:#}")));
    if let Some(failure) = failure.filter(|_| harness == Harness::Doctest) {
        runner.record([Record::DoctestFailure(format!("synctest: {failure}"))])?;
    }
    result
}

/// nextest asks a custom harness for its tests this way too.
fn is_nextest_list(arguments: &[OsString]) -> bool {
    arguments.first_chunk().is_some_and(|words| words == &["--list", "--format", "terse"])
}

impl Runner<'_> {
    /// The binary as cargo would run it, on real time.
    fn plain(&self) -> Command {
        let Some((wrapper, arguments)) = self.session.wrapper.split_first() else {
            return Command::new(self.binary);
        };
        let mut command = Command::new(wrapper);
        command.args(arguments).arg(self.binary);
        command
    }

    fn program<'a>(&'a self, name: &'a str, arguments: &[impl AsRef<Path>]) -> Program<'a> {
        let words = [self.binary].into_iter().chain(arguments.iter().map(AsRef::as_ref));
        let pattern = self.settings.options.trace.as_ref();
        Program {
            settings: self.settings,
            name,
            kind: crate::program::Kind::Test,
            wrapper: &self.session.wrapper,
            command: words.map(OsString::from).collect(),
            trace: pattern.map(|pattern| trace::file_name(pattern, self.binary, name, 0)),
        }
    }

    fn record(&self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        ledger::append(self.session.ledger.as_deref(), records.into_iter().collect())
    }

    /// The command that runs this binary again with `arguments`.
    fn repeat(&self, arguments: impl IntoIterator<Item = String>) -> Vec<String> {
        let by_path = || vec!["cargo".into(), "synctest".into(), self.binary.display().to_string()];
        let mut words = repeat::cargo("synctest", self.binary).unwrap_or_else(by_path);
        words.extend(arguments);
        words
    }

    /// The target's name: the binary's, less cargo's hash.
    fn target(&self) -> String {
        let file = self.binary.file_name().unwrap_or_default().to_string_lossy();
        file.rsplit_once('-').map_or(&*file, |(name, _)| name).to_owned()
    }
}
