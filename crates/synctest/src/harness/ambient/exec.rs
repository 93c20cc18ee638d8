//! Carries the bubble into the program that this one replaces itself with.

use super::environment::{Strings, Ticket};
use super::status::Records;
use super::{Ambient, end, identity, program, totals};
use crate::engine;
use crate::harness::addresses;
use std::fs::File;
use std::path::{Path, PathBuf};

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
    let Ambient { orders, config, .. } = ambient;
    let path = locate().filter(|path| program::is_executable(path));
    if let Some(reason) = path.as_deref().and_then(|path| ambient.refusal(path)) {
        end::refuse(&reason);
    }

    let summary = engine::ambient_ending(false).map(|ending| ending.summary).unwrap_or_default();
    let records = Records::default().with_totals(&totals::with_inner(summary));
    let _ = records.with("exec", path.unwrap_or_default()).append_to(&orders.status);
    let ticket = Ticket { resume: Some((config.start, summary.elapsed)), ..ambient.ticket.clone() };
    // SAFETY: the caller's promise.
    let entries = unsafe { ticket.add_to(&orders.library, environment) };
    let list = entries.iter().map(|entry| entry.as_ptr()).chain([std::ptr::null()]);
    let list: Vec<_> = list.collect();

    let randomise = |on| config.entropy.inspect(|_| addresses::randomise(on));
    randomise(false);
    let error = exec(list.as_ptr());
    randomise(true);
    let _ = Records::default().with("resumed", "").append_to(&orders.status);
    error
}

impl Ambient {
    fn refusal(&self, path: &Path) -> Option<String> {
        // Capabilities may keep the library in reach until the exec drops them.
        let obstacle = if identity() == self.identity {
            File::open(&self.orders.library).err().map(|error| error.to_string())
        } else {
            Some("the process has changed its user or group".to_owned())
        };
        program::refusal(path).or(obstacle.map(|obstacle| {
            format!("cannot run {path:?} on virtual time: the library is out of reach: {obstacle}")
        }))
    }
}
