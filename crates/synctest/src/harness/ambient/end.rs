//! Reports to the command when the program exits, fails or is refused.

use super::status::Records;
use super::{Ambient, totals};
use crate::engine;
use crate::harness::{files, libtest};
use crate::report::{Failure, Timeline};
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The exit status of a program whose bubble failed, the same as a failed test's.
pub const FAILED: u8 = libtest::FAILED as u8;
/// The exit status of a program that cannot run on virtual time, the same as a shell's.
pub const REFUSED: u8 = 126;

static REPORTED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".fini_array")]
static AFTER_MAIN: extern "C" fn() = before_exit;

/// Reports the bubble's totals, if this process has a bubble and has not done so.
pub extern "C" fn before_exit() {
    let Some(ambient) = Ambient::of_this_process() else { return };
    if REPORTED.swap(true, Relaxed) {
        return;
    }
    let mut records = Records::default().with("ended", "");
    if let Some(ending) = engine::ambient_ending(true) {
        records = records.with_totals(&totals::with_inner(ending.summary));
        // A test that started bubbles of its own has their timelines, which say more.
        if let Some(timeline) =
            ending.timeline.filter(|_| !(ambient.orders.is_test && totals::has_inner()))
        {
            let lines = [Some(timeline.last_events().to_string()), ending.summary.replay_warning()];
            let lines: Vec<_> = lines.into_iter().flatten().collect();
            records = ambient.save(&timeline, records.with("events", lines.join("\n").trim()));
        }
    }
    let _ = records.append_to(&ambient.orders.status);
}

pub(super) fn fail(failure: Failure) -> Infallible {
    let mut records = Records::default().with_totals(&totals::with_inner(*failure.summary));
    if let Some(ambient) = Ambient::of_this_process() {
        records = ambient.save(&failure.timeline, records);
    }
    leave(records, "failed", &failure.to_string(), FAILED)
}

pub(super) fn refuse(reason: &str) -> ! {
    leave(Records::default(), "refused", reason, REFUSED)
}

/// The command prints `text`, since the program may have redirected its own standard error.
fn leave(records: Records, stage: &str, text: &str, code: u8) -> ! {
    REPORTED.store(true, Relaxed);
    let send = |ambient: &Ambient| records.with(stage, text).append_to(&ambient.orders.status).ok();
    if Ambient::of_this_process().and_then(send).is_none() {
        files::say(libc::STDERR_FILENO, format_args!("synctest: {text}"));
    }
    // SAFETY: `_exit` takes no pointer. Exit handlers would wait for threads that are stuck.
    unsafe { libc::_exit(code.into()) }
}

impl Ambient {
    fn save(&self, timeline: &Timeline, records: Records) -> Records {
        let Some(path) = &self.trace else { return records };
        match timeline.save(path, &self.orders.name) {
            Ok(()) => records.with("trace", path),
            Err(error) => records.with("refused", format!("cannot write {path:?}: {error}")),
        }
    }
}
