//! Tells from a thread's stack what its futex or poll stands for.
//!
//! It goes by the words that Rust's libraries have in common, and knows no crate by name.

use super::Timeline;
use super::stack::{Frame, Owner, Stack};
use crate::event::Wait;

/// What a thread is doing, as exactly as can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It can run.
    Running,
    /// The wait says all there is to say.
    Waiting(Wait),
    Receiving,
    Sending,
    Selecting,
    Parked,
    /// It waits for the threads of a `thread::scope`.
    Scope,
    /// It drives futures, none of which is ready.
    Future,
    /// A dependency started it, and has nothing for it to do.
    IdleWorker,
}

impl Activity {
    pub fn of(wait: Option<Wait>, stack: &Stack<'_>) -> Self {
        let wait = match wait {
            None => return Activity::Running,
            Some(wait @ (Wait::Futex | Wait::Poll)) => wait,
            Some(wait) => return Activity::Waiting(wait),
        };
        let user = stack.user_frame();
        let mut found = Activity::Waiting(wait);
        // Outwards from the futex, until a call that is not a building block of other waits.
        for frame in &stack.frames[..user.unwrap_or(stack.frames.len())] {
            match recognise(frame) {
                // An initialiser that is blocked in something else is not waiting for its `Once`.
                Some(Activity::Waiting(Wait::Once)) if found != Activity::Waiting(Wait::Futex) => {}
                Some(call) if wait == Wait::Futex || call == Activity::Future => found = call,
                _ => {}
            }
            if !found.is_building_block() {
                break;
            }
        }
        let may_be_idle = found.is_building_block() || found == Activity::Receiving;
        if may_be_idle && user.is_none() && stack.entry_package().is_some() {
            return Activity::IdleWorker;
        }
        found
    }

    fn is_building_block(self) -> bool {
        matches!(
            self,
            Activity::Parked | Activity::Waiting(Wait::Futex | Wait::Poll | Wait::Condition)
        )
    }

    /// Completes a sentence that starts with the thread.
    pub fn describe(self, timeline: &Timeline) -> String {
        match self {
            Activity::Waiting(wait) => return timeline.describe_wait(wait),
            Activity::Running => "is running",
            Activity::Receiving => "waits to receive from a channel",
            Activity::Sending => "waits to send on a channel",
            Activity::Selecting => "waits on several channels",
            Activity::Parked => "is parked",
            Activity::Scope => "waits for the threads of its scope to end",
            Activity::Future => "waits for a future to be woken",
            Activity::IdleWorker => "waits for work",
        }
        .into()
    }
}

fn recognise(frame: &Frame<'_>) -> Option<Activity> {
    let name = frame.name().to_ascii_lowercase();
    // Generic arguments name types that have nothing to do with the wait.
    let name = name.split("::<").next()?;
    let (path, method) = name.rsplit_once("::").unwrap_or(("", name));
    let in_path = |word| path.split(|c: char| !c.is_alphanumeric()).any(|part| part == word);
    let in_method = |word| method.split(['_', '<']).any(|part| part == word);
    Some(if in_method("block") && in_method("on") {
        Activity::Future
    } else if frame.owner == Owner::Synctest {
        return None;
    } else if in_path("rwlock") {
        Activity::Waiting(Wait::RwLock)
    } else if in_path("mutex") && in_method("lock") {
        Activity::Waiting(Wait::Mutex)
    } else if in_path("barrier") {
        Activity::Waiting(Wait::Barrier)
    } else if in_path("once") {
        Activity::Waiting(Wait::Once)
    } else if in_method("recv") {
        Activity::Receiving
    } else if in_method("send") {
        Activity::Sending
    } else if in_method("select") {
        Activity::Selecting
    } else if in_path("thread") && method == "scope" {
        Activity::Scope
    } else if in_path("condvar") {
        Activity::Waiting(Wait::Condition)
    } else if in_path("thread") && in_method("park") && frame.owner == Owner::System {
        Activity::Parked
    } else {
        return None;
    })
}
