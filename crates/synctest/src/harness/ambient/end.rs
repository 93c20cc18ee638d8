//! Reports to the command when the program exits, fails or is refused.

use super::Ambient;
use crate::engine;
use crate::harness::protocol::{Stage, Status};
use crate::harness::{files, libtest, python};
use crate::report::{Failure, Summary, Timeline};
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The exit status of a program whose bubble failed, the same as a failed test's.
pub const FAILED: u8 = libtest::FAILED as u8;
/// The exit status of a program that cannot run on virtual time, the same as a shell's.
pub const REFUSED: u8 = 126;

static REPORTED: AtomicBool = AtomicBool::new(false);

/// Reports the bubble's totals, if this process has a bubble and has not done so.
pub fn before_exit() {
    let Some(ambient) = Ambient::of_this_process() else { return };
    if REPORTED.swap(true, Relaxed) {
        return;
    }
    // A program that has failed goes on while Python describes it, and may get as far as this.
    python::take_fatal_failure().map(fail);
    let ending = engine::ambient_ending(true);
    let summary = ending.as_ref().map(|ending| ending.summary).unwrap_or_default();
    let mut status = ambient.status(Stage::Ended, summary);
    // A test that started bubbles of its own has their timelines, which say more.
    let has_inner = ambient.program.is_test && ambient.inner().is_some();
    if let Some(timeline) = ending.and_then(|ending| ending.timeline).filter(|_| !has_inner) {
        let lines = [Some(timeline.last_events().to_string()), summary.replay_warning()];
        let lines: Vec<_> = lines.into_iter().flatten().collect();
        status.last_words = lines.join("\n").trim().to_owned();
        if let Err(reason) = ambient.save(&timeline, &mut status) {
            status.stage = Stage::Refused(reason);
        }
    }
    let _ = ambient.send(&status);
}

/// Reports the failure, and ends the process.
pub(in crate::harness) fn fail(failure: Failure) -> Infallible {
    let (failure, report) = python::first_failure(failure);
    leave(&report, FAILED, |ambient| {
        let mut status = ambient.status(Stage::Failed(report.clone()), *failure.summary);
        if let Err(reason) = ambient.save(&failure.timeline, &mut status) {
            status.stage = Stage::Failed(format!("synctest: {reason}\n\n{report}"));
        }
        status
    })
}

pub(super) fn refuse(reason: &str) -> ! {
    let status =
        |ambient: &Ambient| ambient.status(Stage::Refused(reason.into()), Summary::default());
    leave(&format!("synctest: {reason}"), REFUSED, status)
}

/// Sends the status for the command to print, since the program may have redirected its own standard
/// error. `text` is printed here only if that fails.
fn leave(text: &str, code: u8, status: impl FnOnce(&Ambient) -> Status) -> ! {
    REPORTED.store(true, Relaxed);
    if Ambient::of_this_process().is_none_or(|ambient| ambient.send(&status(ambient)).is_err()) {
        files::say(libc::STDERR_FILENO, text);
    }
    // SAFETY: `_exit` takes no pointer. Exit handlers would wait for threads that are stuck.
    unsafe { libc::_exit(code.into()) }
}

impl Ambient {
    /// Writes the timeline if one was asked for, and notes where in `status`.
    fn save(&self, timeline: &Timeline, status: &mut Status) -> Result<(), String> {
        let Some(path) = &self.trace else { return Ok(()) };
        let saved = timeline.save(path, &self.program.name);
        saved.map_err(|error| format!("cannot write {path:?}: {error}"))?;
        status.trace = Some(path.clone());
        Ok(())
    }
}
