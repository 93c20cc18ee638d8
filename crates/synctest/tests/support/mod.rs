//! Runs this binary's `#[ignore]`d fixtures, and looks at what a user would see.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{env, fs};

pub const HOUR: Duration = Duration::from_secs(3600);

/// `program`, with nothing in its environment that changes a run.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("SYNCTEST_")) {
        command.env_remove(name);
    }
    command.env_remove("RUST_BACKTRACE").env_remove("RUST_TEST_NOCAPTURE");
    command
}

pub fn this_binary() -> Command {
    command(env::current_exe().unwrap())
}

/// Whether `tool` is on the path. If not, this says that the calling test is skipped.
pub fn installed(tool: &str) -> bool {
    let found = Command::new(tool).arg("--version").output().is_ok();
    if !found {
        eprintln!("skipped: {tool} is not installed");
    }
    found
}

/// The command that runs the fixture called `name`.
pub fn fixture(name: &str) -> Command {
    let mut command = this_binary();
    command.args(["--ignored", "--exact", name]);
    command
}

/// An empty folder for one test.
pub fn scratch(name: &str) -> PathBuf {
    let folder =
        PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(env!("CARGO_CRATE_NAME")).join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Blocks for good.
pub fn wait_for_nobody() {
    let (_sender, receiver) = std::sync::mpsc::channel::<()>();
    receiver.recv().unwrap();
}

/// What a command printed, and how it ended.
pub struct Seen {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub fn see(command: &mut Command) -> Seen {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Seen { status: output.status, stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Seen {
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn passed(self) -> Self {
        assert!(self.status.success(), "it failed:\n{}", self.text());
        self.lacks(" 0 passed")
    }

    /// One test failed, and libtest lived to say so.
    #[track_caller]
    pub fn failed(self) -> Self {
        assert!(!self.status.success(), "it passed:\n{}", self.text());
        self.has("; 1 failed")
    }

    #[track_caller]
    pub fn has(self, part: &str) -> Self {
        assert!(self.text().contains(part), "no {part:?} in:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn lacks(self, part: &str) -> Self {
        assert!(!self.text().contains(part), "{part:?} in:\n{}", self.text());
        self
    }

    /// The word after the first `marker`.
    #[track_caller]
    pub fn word_after(&self, marker: &str) -> String {
        let text = self.text();
        let Some((_, rest)) = text.split_once(marker) else { panic!("no {marker:?} in:\n{text}") };
        rest.split_whitespace().next().unwrap().to_owned()
    }
}
