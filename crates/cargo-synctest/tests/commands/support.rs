use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, fs, thread};
use tempfile::TempDir;

pub const SYNCTEST: &str = env!("CARGO_BIN_EXE_synctest");
pub const CARGO_SYNCTEST: &str = env!("CARGO_BIN_EXE_cargo-synctest");

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// A command with none of this process's settings, and with both commands on its PATH.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    let settings = ["SYNCTEST_", "RUST_TEST_", "RUST_BACKTRACE", "CARGO_TERM_", "NEXTEST"];
    for (name, _) in env::vars().filter(|(name, _)| settings.iter().any(|s| name.starts_with(s))) {
        command.env_remove(name);
    }
    let folder = Path::new(SYNCTEST).parent().unwrap().display();
    command.env("PATH", format!("{folder}:{}", env::var("PATH").unwrap())).stdin(Stdio::null());
    command
}

pub fn synctest_run(arguments: &[&str]) -> Command {
    let mut command = command(SYNCTEST);
    command.arg("run").args(arguments);
    command
}

pub fn folder() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Compiles a C fixture into `folder`.
pub fn compile(folder: &TempDir, source: &str, flags: &[&str]) -> String {
    let program = folder.path().join("program");
    let mut cc = Command::new("cc");
    cc.arg(fixture(source)).arg("-pthread").args(flags).arg("-o").arg(&program).seen().exits(0);
    program.to_str().unwrap().to_owned()
}

#[derive(Debug)]
pub struct Seen {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

pub trait See {
    fn seen(&mut self) -> Seen;
    /// Starts the command, and returns the rest of the first line that holds `marker`.
    fn start_until(&mut self, marker: &str) -> (Child, String);
}

impl See for Command {
    fn seen(&mut self) -> Seen {
        let output = self.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Seen { status: output.status, out, err }
    }

    fn start_until(&mut self, marker: &str) -> (Child, String) {
        let mut child = self.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let mut rests = lines.filter_map(|line| Some(line.ok()?.split_once(marker)?.1.to_owned()));
        let rest = rests.next().expect("the marker is printed");
        drop(rests);
        (child, rest)
    }
}

impl Seen {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        let all = format!("{}\n{}", self.out, self.err);
        parts.iter().for_each(|part| assert!(all.contains(part), "no {part:?} in:\n{all}"));
        self
    }

    #[track_caller]
    pub fn never_says(self, part: &str) -> Self {
        assert!(!self.out.contains(part) && !self.err.contains(part), "{}\n{}", self.out, self.err);
        self
    }

    /// The command that the report ends with, for a shell to run.
    pub fn repeat(&self) -> Command {
        let all = format!("{}{}", self.out, self.err);
        let line = all.rsplit_once("To repeat this run:\n").unwrap().1.lines().next().unwrap();
        let mut shell = command("sh");
        shell.args(["-c", line]);
        shell
    }
}

pub fn signal(child: &Child, signal: i32) {
    // SAFETY: `kill` takes only numbers, and the child has not been reaped.
    assert_eq!(unsafe { libc::kill(child.id().cast_signed(), signal) }, 0);
}

/// Waits for each of the processes to end. They would otherwise last for ten minutes.
#[track_caller]
pub fn assert_all_end(pids: &str) {
    let lives = |pid| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    let ended = (0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        !pids.split_whitespace().any(lives)
    });
    assert!(ended, "one of {pids} is still running");
}
