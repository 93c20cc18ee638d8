//! `synctest run`: any program in one bubble.

use crate::flags::{Flags, Settings};
use crate::process::signals;
use crate::program::{Kind, Outcome, Program, Streams};
use crate::screen::{self, time};
use anyhow::Result;
use clap::Parser;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use synctest::__private::ambient::{self, program};
use synctest::__private::protocol::Stage;
use synctest_options::Options;

const EXAMPLES: &str = "\
Examples:
  synctest run -- python3 -m pytest            Run a Python suite; its sleeps take no time
  synctest run -- sleep 1d                     Return at once
  synctest run --clock exact -- ./app          Let work take no time at all
  synctest run --start 2038-01-19 -- ./app     Start the calendar on that day
  synctest run --schedules 500 -- ./tests      Search for an order of threads that fails
  synctest run --seed 7 --trace t.svg -- ./a   Replay one order, and draw it

Child processes share the clock. For a Rust test suite, use `cargo synctest`.";

/// The shell's exit status for a program that does not exist.
const NOT_FOUND: u8 = 127;

/// A shorter hold is not worth a word, however short the run.
const NOTABLE_HOLD: Duration = Duration::from_millis(50);

/// Runs programs on virtual time
#[derive(Parser)]
#[command(name = "synctest", version, propagate_version = true, after_help = EXAMPLES)]
enum Action {
    /// Run a dynamically linked program on a clock that jumps whenever all its threads wait
    #[command(after_help = EXAMPLES, override_usage = "synctest run [OPTIONS] -- <COMMAND>...")]
    Run {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
        #[command(flatten)]
        flags: Box<Flags>,
    },
    /// Run a Python program that calls pytest.main(), on the real clock except in marked tests
    #[command(override_usage = "synctest host [--check] -- <COMMAND>...")]
    Host {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
        /// Only say why it cannot be run, if there is a reason
        #[arg(long)]
        check: bool,
    },
}

pub fn main() -> Result<ExitCode> {
    let (kind, command, settings, only_checks) = match Action::parse() {
        Action::Run { command, flags } => (Kind::Any, command, flags.apply()?, false),
        Action::Host { command, check } => {
            (Kind::Host, command, Settings { options: Options::default(), timeout: None }, check)
        }
    };
    if let Some((reason, code)) = refusal(&command[0]) {
        screen::say(reason);
        return Ok(code.into());
    }
    if only_checks {
        return Ok(ExitCode::SUCCESS);
    }
    let words = command.iter().map(|word| word.to_string_lossy().into_owned());
    let words = ["synctest", "run", "--"].map(String::from).into_iter().chain(words);
    let words: Vec<_> = words.filter(|_| kind != Kind::Host).collect();
    let name = Path::new(&command[0]).file_name().unwrap_or_default().display().to_string();
    let outcome = run(&settings, &name, kind, command)?;

    let fault = outcome.fault();
    screen::err(outcome.preface());
    match settings.options.schedules {
        Some(count) if outcome.succeeded() => {
            screen::say(format_args!("all {count} schedules passed"))
        }
        _ => screen::out(&outcome.output)?,
    }
    if fault.is_some() || outcome.finding.is_some() {
        screen::err(outcome.report(&words));
    }
    remark_on(&outcome, kind);
    Ok(fault.map_or_else(|| signals::end_like(outcome.exit), |(_, code)| code))
}

fn refusal(name: &OsStr) -> Option<(String, u8)> {
    let is_path = name.as_bytes().contains(&b'/');
    Some(match program::find(name) {
        Some(path) => (program::refusal(&path)?, ambient::REFUSED),
        None if !is_path => (format!("cannot run {name:?}: not found in PATH"), NOT_FOUND),
        None if !Path::new(name).exists() => {
            (format!("cannot run {name:?}: no such file"), NOT_FOUND)
        }
        None => (format!("cannot run {name:?}: it is not an executable file"), ambient::REFUSED),
    })
}

fn run(settings: &Settings, name: &str, kind: Kind, command: Vec<OsString>) -> Result<Outcome> {
    let held = match settings.options.schedules {
        Some(_) => signals::end_descendants_on_interrupt().map(|()| None)?,
        None => Some(signals::Held::for_child()?),
    };
    let trace = settings.options.trace.clone();
    let program = Program { settings, name, kind, wrapper: &[], command, trace };
    program.run(Streams::Inherited(held))
}

fn remark_on(Outcome { status, real, exit, .. }: &Outcome, kind: Kind) {
    if let Some((held, hold)) = &status.totals.held
        && kind != Kind::Host
        && *held >= NOTABLE_HOLD.max(*real / 2)
    {
        let (held, real) = (time(*held), time(*real));
        screen::say(format_args!("{held} of this run's {real} was real time, spent on {hold}"));
    }
    if status.stage == Stage::Started && exit.code().is_some() {
        screen::say(
            "the program ended without a call to libc's exit. If it replaced itself by a bare \
             system call, it ran on real time from there.",
        );
    }
    if let Some(trace) = &status.trace {
        screen::say(format_args!("wrote the timeline to {}", trace.display()));
    }
}
