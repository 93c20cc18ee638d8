//! Starts a process with [`Orders`], and collects what it leaves. The attribute, the search under
//! `run` and the commands all start theirs here.

use super::files::{SharedFile, check};
use super::protocol::{Orders, Stage, Status, Work};
use super::{addresses, environment};
use crate::sys::wakers::Sites;
use std::fs::File;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Child, Command, ExitStatus};
use std::sync::{LazyLock, OnceLock};
use std::{env, io};

/// Where inherited descriptors move to, so that a test's own get the same numbers on every run. It
/// is below 64 because the kernel takes milliseconds to grow a threaded process's table.
const FIRST_DESCRIPTOR: RawFd = 56;

/// Which of a process's streams go to [`Process::output`], in the order they are written.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Capture {
    Neither,
    Stdout,
    Stderr,
    Both,
}

/// A process that has been launched. It dies with the thread that launched it.
pub struct Process {
    /// The process itself.
    pub child: Child,
    /// What is captured of its output.
    pub output: SharedFile,
    status: SharedFile,
}

/// What one run left.
pub struct Run {
    /// How its process ended.
    pub exit: ExitStatus,
    /// The last that it reported.
    pub status: Status,
    /// The captured output that had not been read.
    pub output: Vec<u8>,
}

impl Process {
    /// Runs `command` with orders to do `work`.
    pub fn launch(command: &mut Command, work: Work, capture: Capture) -> io::Result<Self> {
        let (status, output) = (SharedFile::new()?, SharedFile::new()?);
        if matches!(capture, Capture::Stdout | Capture::Both) {
            command.stdout(output.writer()?);
        }
        if matches!(capture, Capture::Stderr | Capture::Both) {
            command.stderr(output.writer()?);
        }
        let own = Some(status.descriptor());
        // Addresses are fixed only where the command that repeats the run fixes them too.
        let (inherited, fixes_addresses) = match &work {
            Work::Body(body) => ([own, Some(body.notices), body.stdout, body.server], true),
            Work::Rerun(server) => ([own, *server, None, None], false),
            Work::Program(program) => ([None; 4], program.seed.is_some()),
        };
        let wakers = Sites::of(command.get_program().as_ref(), None).to_numbers();
        let orders = Orders { launcher: process::id(), status: status.descriptor(), work, wakers };
        command.envs(environment::variables(&orders, || env::var_os(environment::PRELOAD)));
        let prepare = move || {
            for fd in inherited.into_iter().flatten() {
                // SAFETY: `F_SETFD` takes a number. The table of descriptors is this process's own.
                check(unsafe { libc::fcntl(fd, libc::F_SETFD, 0) })?;
            }
            if fixes_addresses {
                addresses::randomise(false);
            }
            Ok(())
        };
        // SAFETY: `prepare` makes only system calls, which are safe between fork and exec.
        let child = unsafe { tie(command).pre_exec(prepare) }.spawn()?;
        Ok(Self { child, output, status })
    }

    /// Waits for it to end.
    pub fn wait(mut self) -> io::Result<Run> {
        let exit = self.child.wait()?;
        self.collect(exit)
    }

    /// What has been left by this process, or by a fork of it, which has ended with `exit`.
    pub fn collect(&mut self, exit: ExitStatus) -> io::Result<Run> {
        Ok(Run { exit, status: Status::last(&self.status.take()?), output: self.output.take()? })
    }
}

/// The command that runs this program again.
pub fn this_program() -> Command {
    // After a rebuild the path is gone, and only the link leads to the running program.
    let path = env::current_exe().ok().filter(|path| path.exists());
    Command::new(path.unwrap_or_else(|| "/proc/self/exe".into()))
}

/// Makes `command`'s process die with the thread that spawns it.
pub fn tie(command: &mut Command) -> &mut Command {
    let parent = process::id();
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(move || die_with(parent)) }
}

/// Has the kernel kill this process when the thread of `parent` that forked it ends.
pub fn die_with(parent: u32) -> io::Result<()> {
    // SAFETY: `PR_SET_PDEATHSIG` takes a number.
    check(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) })?;
    // It may have ended already.
    if parent_id() == parent { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::ESRCH)) }
}

/// The orders that this process has from its parent. Orders that it only inherited are not for it.
pub(super) fn orders_from_parent() -> Option<&'static Orders> {
    let (parent, server) = (parent_id(), SERVER.get().copied());
    environment::orders().filter(|orders| orders.launcher == parent || server == Some(parent))
}

/// The process that has forked this one to carry out its orders, if one has.
pub(super) static SERVER: OnceLock<u32> = OnceLock::new();

/// Moves a descriptor from the launcher out of the way of the test and of its children.
///
/// # Safety
/// This process inherited `fd` for its orders, and has not adopted it before.
pub(super) unsafe fn adopt(fd: RawFd) -> io::Result<File> {
    // SAFETY: the caller's promise.
    let inherited = unsafe { OwnedFd::from_raw_fd(fd) };
    // SAFETY: `F_DUPFD_CLOEXEC` takes a number, and makes a new descriptor.
    match check(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR) }) {
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(moved) => Ok(unsafe { File::from_raw_fd(moved) }),
        // The limit on descriptors is lower than that.
        Err(_) => inherited.try_clone().map(File::from),
    }
}

/// The status file of the search that this process runs one seed for. Its first use tells the search
/// that the process has reached a bubble.
pub(super) static RERUN_STATUS: LazyLock<Option<File>> = LazyLock::new(|| {
    let orders = orders_from_parent().filter(|orders| matches!(orders.work, Work::Rerun(_)))?;
    // SAFETY: the descriptor is that of the orders, and only this static adopts it.
    let file = unsafe { adopt(orders.status) }.ok()?;
    Status::at(Stage::Started).send(&file).ok().map(|()| file)
});
