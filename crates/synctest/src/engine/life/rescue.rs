//! A bubble that goes on after a deadlock or a limit, so that its program can say where it stood.

use super::spawn::spawn;
use crate::engine::core::{Handle, Rescue, python, summary, survey, timeline};
use crate::engine::threads::Start;
use crate::event::ThreadNumber;
use crate::report::{Cause, Failure, Summary, Timeline};
use crate::sys::attributes::Attributes;
use crate::sys::processes::has_ended;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Has the calling thread's bubble offer its deadlocks and limits to `rescue`.
pub fn offer_failures(handle: &mut Handle, rescue: Rescue) {
    handle.rescue = Some(rescue);
}

/// The failure as things stand. Every thread can go on afterwards.
pub fn take_stock(handle: &mut Handle, cause: Cause) -> Box<Failure> {
    let current = handle.model.current;
    let runner = std::mem::replace(&mut handle.runner, current);
    let failure = survey(handle, cause);
    handle.runner = runner;
    failure
}

/// The number and the `pthread_t` of each thread that has not ended.
pub fn threads(handle: &Handle) -> Vec<(ThreadNumber, libc::pthread_t)> {
    python::pthreads(handle)
}

/// The number of the main thread of each other live process in the bubble, and that process's id.
pub fn processes(handle: &Handle) -> Vec<(ThreadNumber, i32)> {
    let Some(tree) = &handle.world.tree else { return Vec::new() };
    let others = tree.page.table.places().filter(|&place| place != tree.place);
    let others = others.map(|place| &tree.page.table[place]);
    // One that has been killed keeps its place until the baton next comes to it.
    let others = others.filter(|process| !has_ended(process.id(), 0));
    others.map(|process| (process.number.load(SeqCst), process.id())).collect()
}

/// The bubble's totals and events so far.
pub fn record(handle: &Handle) -> (Summary, Timeline) {
    (summary(handle), timeline(handle))
}

/// Allows `time_limit` from now on, or else the whole limit on jumps.
pub fn renew_limits(handle: &mut Handle, time_limit: Option<Duration>) {
    let now = handle.model.now();
    handle.model.set_limits(now, time_limit);
}

/// Adds a time limit that does not replace the limit on jumps.
pub fn limit_time(handle: &mut Handle, span: Duration) {
    handle.model.limit_time(span);
}

/// Starts a thread, although the current one may be blocked. Returns whether it could.
pub fn start_rescuer(handle: &mut Handle, start: Start) -> bool {
    handle.carrier.set_reporting(true);
    let started = spawn(handle, &Attributes::detached().blocking_signals(), start);
    handle.carrier.set_reporting(false);
    started.is_ok()
}
