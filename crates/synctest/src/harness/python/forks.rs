//! The copies of the test runner in which a search runs its schedules.

use super::{failures, state, with_state};
use crate::engine::io::unprotect;
use crate::engine::life::{descendants, rescue, retune};
use crate::engine::tree::Links;
use crate::engine::{self, with_engine};
use crate::harness::{ambient, launch};
use std::time::Duration;

/// What a fork must know of its parent's bubble, which it cannot ask.
pub(super) struct Parent {
    now: Duration,
    links: Option<Links>,
}

/// What the bubble has that a fork could not take with it.
pub fn obstacle() -> Option<&'static str> {
    with_engine(|handle| {
        if retune::has_hosts(handle) {
            return Some("a wider fixture had made hosts");
        }
        let is_parent =
            !rescue::processes(handle).is_empty() || handle.outside().has_outside_children();
        is_parent.then_some("a child process was running")
    })?
}

/// Called before each fork.
pub fn prepare() {
    with_state(|handle, state| {
        let now = Duration::from_nanos(handle.model().now());
        state.before_fork = Some(Parent { now, links: descendants::links(handle) });
    });
}

/// Gives a fork a bubble of its own, whose clock goes on from its parent's.
pub fn resume() {
    let inherited = state().as_mut().and_then(|state| {
        let session = state.session.as_mut()?;
        // A fork has no timers, and the id may come to mean another.
        std::mem::forget(session.alarm.take());
        session.channel = None;
        Some((session.config, state.before_fork.take()?))
    });
    let Some((config, parent)) = inherited else { return };
    // Its children will be in a tree of its own.
    if let Some(links) = parent.links {
        links.all().into_iter().for_each(unprotect);
        links.close();
    }
    // It fails only if the parent has ended, and then nobody reads the result.
    let _ = launch::die_with(std::os::unix::process::parent_id());
    engine::adopt(&config, parent.now, true, &ambient::fail);
    failures::take_failures();
}
