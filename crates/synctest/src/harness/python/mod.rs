//! Python programs: their lines in a report, and the tests that the pytest plugin runs.
//!
//! Only Python can say where its threads and tasks stand. So after a deadlock or a limit, the bubble
//! goes on with one more thread, the *rescuer*, which asks the interpreter. It then ends the process,
//! or interrupts the main thread if that is running one of the plugin's [`tests`].

mod failures;
pub mod forks;
pub mod tests;

pub use failures::{first_failure, take_failures, take_fatal_failure};

use crate::engine::{Handle, with_engine};
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Default)]
struct State {
    failures: failures::Failures,
    before_fork: Option<forks::Parent>,
    session: Option<tests::Session>,
    test: Option<tests::Test>,
}

/// It is locked only behind the gate, and across no switch to a thread that could want it.
fn state() -> MutexGuard<'static, Option<State>> {
    static STATE: Mutex<Option<State>> = Mutex::new(None);
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` outside a bubble.
fn with_state<T>(action: impl FnOnce(&mut Handle, &mut State) -> T) -> Option<T> {
    with_engine(|handle| action(handle, state().get_or_insert_default()))
}
