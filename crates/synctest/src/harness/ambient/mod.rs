//! The bubble that `cargo synctest` and `synctest run` put around a whole program.
//!
//! The command preloads this crate as a shared library, and gives its orders in the environment.
//! Before `main`, the copy of synctest that comes first in the process takes both out of the
//! environment, so that the program does not see them, and starts the bubble. An exec puts them back.

mod end;
mod exec;
pub mod program;
mod start;
pub(super) mod timers;

pub(super) use end::fail;
pub use end::{FAILED, REFUSED, before_exit};
pub use exec::carry_over;

use super::files;
use super::protocol::{Orders, Program, Stage, Status, Totals};
use crate::config::Config;
use crate::event::Hold;
use crate::report::Summary;
use std::fs::OpenOptions;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// What the process keeps about its ambient bubble.
struct Ambient {
    pid: u32,
    identity: [u32; 4],
    orders: &'static Orders,
    program: &'static Program,
    config: Config,
    trace: Option<PathBuf>,
    /// What there is to tell of the bubbles that the program has started itself, if it has.
    inner: Mutex<Option<Status>>,
}

static AMBIENT: OnceLock<Ambient> = OnceLock::new();

impl Ambient {
    /// A forked child has a copy of the static, and is outside the bubble.
    fn of_this_process() -> Option<&'static Self> {
        AMBIENT.get().filter(|ambient| ambient.pid == std::process::id())
    }

    fn inner(&self) -> MutexGuard<'_, Option<Status>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The status at `stage`, with the totals of this bubble, of those inside it and of the programs
    /// that came before an exec.
    fn status(&self, stage: Stage, mut summary: Summary) -> Status {
        let inner = self.inner().clone();
        // A wait for the attribute's child is no hold.
        summary.held.take_if(|(hold, _)| inner.is_some() && matches!(hold, Hold::Child(_)));
        let inner = inner.unwrap_or_default();
        let earlier = self.program.resume.as_ref().map(|resume| resume.totals.clone());
        let totals = Totals::of(&summary).plus(inner.totals).plus(earlier.unwrap_or_default());
        Status { stage, totals, ..inner }
    }

    /// Opens the file afresh, since a program may close any descriptor.
    fn send(&self, status: &Status) -> io::Result<()> {
        let path = files::path_of(self.orders.launcher, self.orders.status);
        status.send(OpenOptions::new().append(true).open(path)?)
    }
}

/// The process's real and effective user and group.
pub(super) fn identity() -> [u32; 4] {
    // SAFETY: these calls take nothing and cannot fail.
    unsafe { [libc::getuid(), libc::geteuid(), libc::getgid(), libc::getegid()] }
}

/// The descriptor that takes notices past a command's capture of the program's output.
#[inline]
pub(super) fn notices() -> i32 {
    AMBIENT.get().map_or(libc::STDERR_FILENO, |ambient| ambient.config.notices)
}

/// What the command calls the test or program.
pub(super) fn name() -> Option<&'static str> {
    AMBIENT.get()?.config.name
}

/// Counts a bubble that the program started, in this process or in the attribute's child.
#[inline]
pub(super) fn count(totals: impl FnOnce() -> Totals) {
    if let Some(ambient) = AMBIENT.get() {
        let mut inner = ambient.inner();
        let sum = &mut inner.get_or_insert_default().totals;
        *sum = std::mem::take(sum).plus(totals());
    }
}

/// Tells the command something about such a bubble at once, in case the process is killed later.
pub(super) fn note(change: impl FnOnce(&mut Status)) {
    if let Some(ambient) = Ambient::of_this_process() {
        change(ambient.inner().get_or_insert_default());
        let _ = ambient.send(&ambient.status(Stage::Started, Summary::default()));
    }
}
