//! Carries the bubble into the program that this one replaces itself with.

use super::environment::{Strings, Ticket};
use super::status::Records;
use super::{Ambient, end, program, totals};
use crate::engine;
use crate::harness::addresses;
use std::fs::File;
use std::path::PathBuf;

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
    if let Some(reason) = path.as_deref().and_then(|path| {
        let unreachable = File::open(&orders.library).err().map(|error| {
            format!("cannot run {path:?} on virtual time: the library is out of reach: {error}")
        });
        program::refusal(path).or(unreachable)
    }) {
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
