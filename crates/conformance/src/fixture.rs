//! Running an ignored test of the current binary in a process of its own.

use std::ffi::OsStr;
use std::process::{Command, Stdio};

/// A command that runs `program`, and kills it if it hangs.
pub fn bounded(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--signal=KILL", "120"]).arg(program);
    command.env_remove("RUST_BACKTRACE").stdin(Stdio::null());
    command
}

/// The arguments that make a test binary run only the ignored test `name`.
pub fn arguments(name: &str) -> [&str; 4] {
    ["--ignored", "--nocapture", "--exact", name]
}

/// A command that runs the ignored test `name` of this binary.
pub fn command(name: &str) -> Command {
    let mut command = bounded(std::env::current_exe().unwrap());
    command.args(arguments(name));
    command
}

/// A finished run of one test.
pub struct Run {
    /// Whether it exited with success.
    pub succeeded: bool,
    /// Its standard output, then its standard error.
    pub output: String,
}

impl Run {
    /// Runs `command` to its end.
    pub fn of(command: &mut Command) -> Self {
        let ended = command.output().unwrap();
        let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
        Self { succeeded: ended.status.success(), output }
    }

    /// Asserts that the test ran and passed.
    #[track_caller]
    pub fn passed(&self) -> &Self {
        assert!(self.succeeded, "it failed:\n{}", self.output);
        self.says(&["ok. 1 passed"])
    }

    /// Asserts that the test ran and failed.
    #[track_caller]
    pub fn failed(&self) -> &Self {
        self.says(&["FAILED. 0 passed; 1 failed"])
    }

    /// Asserts that the output has each of `phrases`.
    #[track_caller]
    pub fn says(&self, phrases: &[&str]) -> &Self {
        for phrase in phrases {
            assert!(self.output.contains(phrase), "no {phrase:?} in:\n{}", self.output);
        }
        self
    }
}

/// The number in the environment variable `name`, or `default` if it is not set.
pub fn count(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        text.parse().unwrap_or_else(|_| panic!("{name}={text} is not a whole number"))
    })
}
