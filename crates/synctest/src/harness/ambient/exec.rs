//! Carries the bubble into the program that this one replaces itself with.

use super::{Ambient, end, identity, program, timers};
use crate::engine::{self, Ending};
use crate::harness::addresses;
use crate::harness::environment::{self, Strings};
use crate::harness::protocol::{Orders, Program, Resume, Stage, Status, Work};
use crate::report::Summary;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A shorter hold before an exec is a wrapper's own start-up, which is not worth a word.
const WRAPPER_HOLD: Duration = Duration::from_secs(1);

/// Calls `exec` with the environment that the new program should get, and returns the error
/// number that it gives. `locate` names that program. In any process but the ambient bubble's own
/// it is not called, and nothing is allocated.
///
/// # Safety
/// `environment` is null or a valid list.
pub unsafe fn carry_over(
    locate: impl FnOnce() -> Option<PathBuf>,
    environment: Strings,
    exec: impl FnOnce(Strings) -> i32,
) -> i32 {
    let Some(ambient) = Ambient::of_this_process() else { return exec(environment) };
    let path = locate().filter(|path| program::is_executable(path));
    if let Some(reason) = path.as_deref().and_then(|path| ambient.refusal(path)) {
        end::refuse(&reason);
    }

    // These come first, since reading them may move the clock. An exec from outside the ambient
    // bubble reads the real ones, which are not the bubble's.
    let (timers, calendar) = (timers::armed(), SystemTime::now());
    let (summary, start, timers) = match engine::ambient_ending(false) {
        Some(Ending { summary, .. }) => (summary, calendar - summary.elapsed, timers),
        None => (Summary::default(), ambient.config.start, Vec::new()),
    };
    let mut status = ambient.status(Stage::Exec(path.unwrap_or_default()), summary);
    status.totals.held.take_if(|(time, _)| *time < WRAPPER_HOLD);
    let _ = ambient.send(&status);
    let totals = status.totals.clone();
    let children = engine::with_engine(|_| engine::orphans::to_carry_over()).flatten();
    let children = children.map(|children| children.to_vec());
    let network = engine::with_engine(|handle| handle.descriptors().prepare_for_exec()).flatten();
    let resume =
        Some(Resume { start, elapsed: summary.elapsed, totals, timers, children, network });
    let work = Work::Program(Program { resume, ..ambient.program.clone() });
    // SAFETY: the caller's promise.
    let entries = unsafe {
        environment::entries_for(&Orders { work, ..ambient.orders.clone() }, environment)
    };
    // SAFETY: the caller's promise.
    let list = unsafe { environment::with_entries(environment, &entries) };

    let randomise = |on| ambient.program.seed.inspect(|_| addresses::randomise(on));
    randomise(false);
    let error = exec(list.as_ptr());
    randomise(true);
    let _ = ambient.send(&Status { stage: Stage::Started, ..status });
    error
}

impl Ambient {
    fn refusal(&self, path: &Path) -> Option<String> {
        // Capabilities may keep the library in reach until the exec drops them.
        let obstacle = if identity() == self.identity {
            File::open(&self.program.library).err().map(|error| error.to_string())
        } else {
            Some("the process has changed its user or group".to_owned())
        };
        program::refusal(path).or(obstacle.map(|obstacle| {
            format!("cannot run {path:?} on virtual time: the library is out of reach: {obstacle}")
        }))
    }
}
