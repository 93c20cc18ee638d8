//! Follows each thread's state through a timeline's events.

use crate::event::{Event, EventKind, ThreadNumber, Wait, Waker};
use std::collections::BTreeMap;

/// What a thread has been doing since some time.
#[derive(Clone, Copy, Debug)]
pub struct State {
    /// What it waits for, or `None` if it can run.
    pub wait: Option<Wait>,
    pub since: u64,
}

/// The threads that are known to be alive.
#[derive(Debug, Default)]
pub struct States(pub BTreeMap<ThreadNumber, State>);

impl States {
    /// Applies an event, and returns the state that it ended.
    pub fn apply(&mut self, event: &Event) -> Option<State> {
        let wait = match event.kind {
            // Only a task's waits are seen, and not whether it lives on after one.
            EventKind::Woken(_) if event.task().is_some() => return self.0.remove(&event.thread),
            EventKind::Started(_) | EventKind::Woken(_) => None,
            EventKind::Blocked(wait) => Some(wait),
            EventKind::Ended => return self.0.remove(&event.thread),
            _ => return None,
        };
        self.0.insert(event.thread, State { wait, since: event.at })
    }
}

/// The other thread that made an event happen.
pub fn source(event: &Event) -> Option<ThreadNumber> {
    match event.kind {
        EventKind::Started(by) | EventKind::Woken(Waker::Thread(by)) if by != event.thread => {
            Some(by)
        }
        _ => None,
    }
}

/// If the event is a move of the clock, what kind and how many nanoseconds.
pub fn clock_move(event: &Event) -> Option<(&'static str, u64)> {
    match event.kind {
        EventKind::Jump(by) => Some(("jump", by)),
        EventKind::RealTime(by) => Some(("real time", by)),
        EventKind::Busy(by) => Some(("busy loop", by)),
        _ => None,
    }
}
