//! The rescue of a Python program from a deadlock or a limit.

use super::{state, tests, with_state};
use crate::engine::life::rescue;
use crate::engine::python::describe;
use crate::engine::threads::Start;
use crate::engine::{Handle, with_engine};
use crate::event::ThreadNumber;
use crate::harness::ambient;
use crate::model::ROOT;
use crate::report::{Cause, Failure};
use crate::sys::{kernel, python};
use std::time::Duration;

/// The virtual time that the rescuer gets. It may need some to get the interpreter's lock.
const RESCUE_TIME: Duration = Duration::from_secs(5);
/// How often one test is interrupted before the process ends. Each fixture may get stuck in turn.
const MOST_INTERRUPTIONS: u32 = 20;

#[derive(Default)]
pub(super) struct Failures {
    /// The first failure of the test or program, and its threads as Python knows them.
    pub first: Option<Failure>,
    pub threads: Vec<(ThreadNumber, libc::pthread_t)>,
    pub count: u32,
    pub is_rescuing: bool,
}

/// Has the calling thread's ambient bubble ask Python about its failures, if the program is Python.
pub fn take_failures() {
    with_engine(|handle| rescue::offer_failures(handle, begin_rescue));
}

fn begin_rescue(handle: &mut Handle, cause: &Cause) -> bool {
    let mut state = state();
    let state = state.get_or_insert_default();
    let failures = &mut state.failures;
    if failures.is_rescuing || failures.count == MOST_INTERRUPTIONS || !python::is_running() {
        return false;
    }
    if failures.count == 0 {
        let mut failure = *rescue::take_stock(handle, cause.clone());
        state.test.iter().for_each(|test| test.narrow(&mut failure));
        (failures.first, failures.threads) = (Some(failure), rescue::threads(handle));
    }
    (failures.count, failures.is_rescuing) = (failures.count + 1, true);
    rescue::renew_limits(handle, Some(RESCUE_TIME));
    // SAFETY: the routine takes no argument.
    rescue::start_rescuer(handle, unsafe { Start::new(rescuer, 0) })
}

extern "C-unwind" fn rescuer(_: usize) -> usize {
    if with_state(|_, state| state.failures.count) == Some(1) {
        add_python_lines();
    }
    let fatal = with_state(|handle, state| {
        state.failures.is_rescuing = false;
        let (Some(session), Some(_)) = (&state.session, &state.test) else {
            return state.failures.first.take();
        };
        tests::renew_limits(handle);
        handle.signals().send(Some(ROOT), kernel::signal_info(session.signal, libc::SI_TKILL, 0));
        None
    });
    if let Some(failure) = fatal.flatten() {
        with_engine(|_| ambient::fail(failure));
    }
    0
}

/// Asks Python about the threads and tasks of the first failure.
pub(super) fn add_python_lines() {
    let Some(description) = describe() else { return };
    with_state(|_, state| {
        let Failures { first, threads, .. } = &mut state.failures;
        first.iter_mut().for_each(|failure| description.add_to(failure, threads));
    });
}

/// The failure that a rescuer is about to end the process with.
pub fn take_fatal_failure() -> Option<Failure> {
    with_state(|_, state| state.failures.first.take_if(|_| state.test.is_none()))?
}

/// The failure to end the process with, and its report. If a rescue has failed with `last`, that is
/// the failure that it began with.
pub fn first_failure(last: Failure) -> (Failure, String) {
    let mut state = state();
    let state = state.get_or_insert_default();
    let was_rescued = state.failures.first.is_some();
    let failure = state.failures.first.take().unwrap_or(last);
    let report = match &state.test {
        None => failure.to_string(),
        Some(test) if was_rescued => format!(
            "{failure}\n\nThe process ends, since an exception could not stop {}.",
            test.label()
        ),
        Some(test) => format!("{failure}\n\nThe process ends in {}.", test.label()),
    };
    (failure, report)
}
