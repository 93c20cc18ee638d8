//! The arguments after `--`. The test binary has accepted them already, and applies the filters.

use anyhow::{Error, Result, bail, ensure};
use clap::{Parser, ValueEnum};
use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::{env, thread};
use synctest_options::{parse, read_variable};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Pretty,
    Terse,
    Json,
}

#[derive(Parser)]
#[command(name = "cargo synctest --", no_binary_name = true, args_override_self = true)]
pub struct Arguments {
    filters: Vec<String>,
    #[arg(long, allow_hyphen_values = true)]
    skip: Vec<String>,
    #[arg(long)]
    exact: bool,
    #[arg(long)]
    ignored: bool,
    #[arg(long)]
    include_ignored: bool,
    #[arg(long)]
    exclude_should_panic: bool,
    #[arg(long)]
    force_run_in_process: bool,
    #[arg(long)]
    test: bool,
    #[arg(long)]
    bench: bool,
    #[arg(long)]
    pub fail_fast: bool,
    #[arg(long)]
    pub logfile: Option<PathBuf>,
    #[arg(long, alias = "no-capture")]
    nocapture: bool,
    #[arg(long)]
    pub show_output: bool,
    #[arg(long)]
    pub test_threads: Option<u64>,
    #[arg(short, long)]
    quiet: bool,
    #[arg(long)]
    color: Option<clap::ColorChoice>,
    #[arg(long)]
    format: Option<Format>,
    #[arg(long)]
    pub report_time: bool,
    #[arg(long)]
    shuffle: bool,
    #[arg(long)]
    pub shuffle_seed: Option<u64>,
    #[arg(short = 'Z')]
    unstable: Option<String>,
}

impl Arguments {
    /// The arguments, and the variables that stand in for them.
    pub fn read(words: &[OsString]) -> Result<Self> {
        let mut arguments = match Self::try_parse_from(words) {
            Ok(arguments) => arguments,
            Err(error) => bail!("an option after `--` is not supported here\n{error}"),
        };
        ensure!(!arguments.bench, "`--bench` measures real time: use `cargo bench`");
        let is_on = |name| env::var(name).is_ok_and(|value| value != "0");
        let number = |name| read_variable(name, parse::seed).map_err(Error::msg);
        arguments.nocapture |= is_on("RUST_TEST_NOCAPTURE");
        if arguments.test_threads.is_none() {
            arguments.test_threads =
                read_variable("RUST_TEST_THREADS", parse::count).map_err(Error::msg)?;
        }
        if arguments.unstable.is_some() && arguments.shuffle_seed.is_none() {
            let shuffles = arguments.shuffle || is_on("RUST_TEST_SHUFFLE");
            let fresh = shuffles.then(|| fastrand::u64(..));
            arguments.shuffle_seed = number("RUST_TEST_SHUFFLE_SEED")?.or(fresh);
        }
        match arguments.color {
            Some(clap::ColorChoice::Always) => console::set_colors_enabled(true),
            Some(clap::ColorChoice::Never) => console::set_colors_enabled(false),
            _ => {}
        }
        Ok(arguments)
    }

    /// `words` without those that would change how `--list` prints, or where.
    pub fn for_listing(words: &[OsString]) -> Vec<OsString> {
        let mut words = words.iter();
        let mut kept = Vec::new();
        while let Some(word) = words.next() {
            match word.to_string_lossy().split('=').next() {
                Some(flag @ ("--format" | "--logfile")) if word == flag => drop(words.next()),
                Some("--format" | "--logfile") => {}
                _ => kept.push(word.clone()),
            }
        }
        kept
    }

    /// The arguments that select the test called `name`, as these do.
    pub fn select(&self, name: &str) -> Vec<String> {
        let ignored = (self.ignored || self.include_ignored).then_some("--include-ignored");
        ["--exact", name].into_iter().chain(ignored).map(str::to_owned).collect()
    }

    /// The arguments for a process that runs only that test. With one thread libtest sets no
    /// timer of its own, and it must not capture output that a deadlock would then lose.
    pub fn for_one(&self, name: &str) -> Vec<String> {
        let mut words = self.select(name);
        words.extend(["--nocapture", "--test-threads=1", "--color=never"].map(String::from));
        if self.force_run_in_process {
            words.extend(["-Zunstable-options", "--force-run-in-process"].map(String::from));
        }
        words
    }

    pub fn may_filter(&self) -> bool {
        !self.filters.is_empty()
            || !self.skip.is_empty()
            || self.ignored
            || self.exclude_should_panic
    }

    pub fn threads(&self) -> usize {
        let cores = || thread::available_parallelism().map_or(1, NonZero::get);
        self.test_threads.map_or_else(cores, |threads| threads as usize)
    }

    pub fn format(&self) -> Format {
        self.format.unwrap_or(if self.quiet { Format::Terse } else { Format::Pretty })
    }

    pub fn captures(&self) -> bool {
        !self.nocapture
    }

    /// Whether a test's line is begun before its output, which needs the tests to take turns.
    pub fn announces(&self) -> bool {
        self.format() == Format::Pretty && self.threads() == 1
    }

    /// Whether there is room for a progress bar.
    pub fn prints_whole_lines(&self) -> bool {
        self.captures() && self.format() != Format::Terse
    }
}
