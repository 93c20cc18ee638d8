//! Starts Debian's PostgreSQL and Redis, each with a folder of its own.

use r2d2_postgres::postgres::{Config, NoTls};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use synctest::net::Host;
use tempfile::TempDir;

const NOBODY: u32 = 65_534;

/// A server that runs until this is dropped.
pub struct Server {
    process: Child,
    _folder: TempDir,
}

impl Server {
    pub fn postgres() -> (Self, Config) {
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().join("data");
        // The benchmark makes the data beforehand, to time the rest alone.
        let mut prepare = match std::env::var_os("POSTGRES_TEMPLATE") {
            Some(template) => as_owner(Path::new("cp"), folder.path(), &["-r".into(), template]),
            None => as_owner(&tool("initdb"), folder.path(), &["-NAtrust".into(), "-Utest".into()]),
        };
        assert!(prepare.arg(&data).status().unwrap().success());
        let flags =
            ["-Fh".into(), "".into(), "-k".into(), folder.path().into(), "-D".into(), data.into()];
        let mut server = as_owner(&tool("postgres"), folder.path(), &flags);
        let process = server.stderr(Stdio::null()).spawn().unwrap();

        let mut config = Config::new();
        config.host_path(&folder).user("test").dbname("postgres");
        retry(|| config.connect(NoTls));
        (Self { process, _folder: folder }, config)
    }

    pub fn redis() -> (Self, redis::Connection) {
        let folder = tempfile::tempdir().unwrap();
        let mut server = Command::new("redis-server");
        server.args(["--port", "0", "--unixsocket", "socket", "--save", ""]);
        let process = server.current_dir(&folder).stdout(Stdio::null()).spawn().unwrap();
        let client =
            redis::Client::open(format!("unix://{}/socket", folder.path().display())).unwrap();
        (Self { process, _folder: folder }, retry(|| client.get_connection()))
    }

    /// A host has ports of its own, so this server can take the usual one.
    pub fn redis_on(host: Host, flags: &[&str]) -> (Self, redis::Connection) {
        let folder = tempfile::tempdir().unwrap();
        let mut server = Command::new("redis-server");
        server.args(["--protected-mode", "no", "--save", ""]).args(flags);
        let process =
            host.enter(|| server.current_dir(&folder).stdout(Stdio::null()).spawn()).unwrap();
        let client = redis::Client::open(format!("redis://{}", host.name())).unwrap();
        (Self { process, _folder: folder }, retry(|| client.get_connection()))
    }
}

impl Drop for Server {
    /// Both servers take this signal to mean that they are to disconnect their clients and exit.
    fn drop(&mut self) {
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", self.process.id())])
            .status()
            .unwrap();
        self.process.wait().unwrap();
    }
}

/// Debian keeps PostgreSQL's own programs off the `PATH`, in a folder for each version.
fn tool(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions.map(|version| version.path().join("bin").join(name)).max().unwrap_or(name.into())
}

/// A command that works in `folder`. PostgreSQL will not run as root, who hands the folder to nobody.
fn as_owner(program: &Path, folder: &Path, arguments: &[std::ffi::OsString]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder).stdout(Stdio::null());
    if [0, NOBODY].contains(&folder.metadata().unwrap().uid()) {
        chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Tries for ten seconds.
fn retry<T, E: std::fmt::Debug>(attempt: impl Fn() -> Result<T, E>) -> T {
    let mut outcome = attempt();
    for _ in 0..1000 {
        if outcome.is_err() {
            std::thread::sleep(Duration::from_millis(10));
            outcome = attempt();
        }
    }
    outcome.expect("the server did not start")
}
