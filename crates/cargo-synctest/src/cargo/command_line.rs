//! Tells this command's flags from cargo's.

use crate::flags::Flags;
use clap::{CommandFactory, Parser};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use synctest::__private::ambient::program;

const EXAMPLES: &str = "\
Everything else goes to `cargo test`, on both sides of `--`.

Examples:
  cargo synctest                               Run the whole suite; its sleeps take no time
  cargo synctest --lib retry -- --nocapture    Choose tests as with `cargo test`
  cargo synctest --schedules 500               Search for orders of threads that fail
  cargo synctest --seed 7 --trace t.svg retry  Replay one order, and draw it
  cargo synctest --outside-patience 200ms      Do not wait for an idle database connection

  CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=cargo-synctest cargo nextest run
                                               Run the suite under nextest";

/// Runs a Rust test suite on virtual time, with a process and a ticking clock for each test
#[derive(Parser)]
#[command(name = "cargo-synctest", bin_name = "cargo synctest", version, after_help = EXAMPLES)]
#[command(
    override_usage = "cargo synctest [OPTIONS] [CARGO TEST ARGUMENTS] [-- LIBTEST ARGUMENTS]"
)]
#[command(args_override_self = true)]
pub struct CommandLine {
    #[command(flatten)]
    pub flags: Flags,
    /// The file of the session that this runner belongs to.
    #[arg(long, hide = true)]
    pub session: Option<PathBuf>,
    /// The arguments of `cargo test`, or a test binary and its own.
    #[arg(skip)]
    pub rest: Vec<OsString>,
}

impl CommandLine {
    pub fn parse() -> Self {
        let mut words = std::env::args_os().skip(1).peekable();
        words.next_if_eq("synctest");
        let (own, rest) = split(words);
        Self { rest, ..Self::parse_from(["cargo-synctest".into()].into_iter().chain(own)) }
    }

    /// The binary and its arguments, if this program was started as a target runner.
    pub fn test_binary(&self) -> Option<(&Path, &[OsString])> {
        let (first, arguments) = self.rest.split_first()?;
        is_binary(first).then_some((first.as_ref(), arguments))
    }
}

/// A filter is part of a test's name, so it is never the path of an executable.
fn is_binary(word: &OsString) -> bool {
    word.as_encoded_bytes().contains(&b'/') && program::is_executable(word.as_ref())
}

fn split(mut words: impl Iterator<Item = OsString>) -> (Vec<OsString>, Vec<OsString>) {
    let mut command = CommandLine::command();
    command.build();
    let (mut own, mut rest) = (Vec::new(), Vec::new());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        let name = text.split('=').next().unwrap_or_default();
        let flag = command.get_arguments().find(|flag| {
            flag.get_long().is_some_and(|long| name == format!("--{long}"))
                || flag.get_short().is_some_and(|short| name == format!("-{short}"))
        });
        if let Some(flag) = flag {
            let needs_value = flag.get_num_args().is_some_and(|count| count.min_values() > 0);
            let value = (needs_value && name == text).then(|| words.next()).flatten();
            own.extend([word].into_iter().chain(value));
        } else {
            let ends_flags = word == "--" || (rest.is_empty() && is_binary(&word));
            rest.push(word);
            if ends_flags {
                rest.extend(&mut words);
            }
        }
    }
    (own, rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(line: &str) -> [String; 2] {
        let (own, rest) = split(line.split(' ').map(OsString::from));
        [own, rest].map(|words| words.join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn own_flags_may_stand_anywhere_before_the_dashes() {
        assert_eq!(
            parts("--lib --seed 7 -p a --deny-leaks retry --clock=real -- --seed 8 -h"),
            ["--seed 7 --deny-leaks --clock=real", "--lib -p a retry -- --seed 8 -h"]
        );
    }

    #[test]
    fn a_test_binary_keeps_its_arguments() {
        assert_eq!(
            parts("--seed 7 /bin/sh --help --seed 8"),
            ["--seed 7", "/bin/sh --help --seed 8"]
        );
    }
}
