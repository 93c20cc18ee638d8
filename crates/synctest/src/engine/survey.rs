//! Gathers the facts of a report.

use super::block::Errand;
use super::state::Engine;
use crate::event::{Event, EventKind, Wait};
use crate::model::{HIDDEN, Id, NEVER, ROOT, State};
use crate::report::{Cause, Failure, ThreadReport, Timeline};
use std::backtrace::Backtrace;
use std::time::Duration;

impl Engine {
    /// The threads that a report lists. A root that supervises is none of the program's.
    pub(super) fn living(&self) -> impl Iterator<Item = Id> {
        let hides_root = self.fatal.is_none() || self.model.stopped;
        let living = self.model.threads.iter().filter(|(_, thread)| thread.state != State::Ended);
        living.map(|(id, _)| id).filter(move |&id| id != ROOT || !hides_root)
    }

    /// Called on the runner.
    pub(super) fn survey(&mut self, cause: Cause) -> Box<Failure> {
        let mut living: Vec<Id> = self.living().collect();
        living.sort_unstable_by_key(|&id| self.model.threads[id].number);
        self.carrier.is_reporting.store(true, std::sync::atomic::Ordering::Relaxed);
        let threads = living.into_iter().map(|id| self.describe(id)).collect();
        self.carrier.is_reporting.store(false, std::sync::atomic::Ordering::Relaxed);
        let (timeline, summary) = (self.timeline().into(), self.summary().into());
        Box::new(Failure { cause, threads, timeline, summary, command: None })
    }

    fn describe(&mut self, id: Id) -> ThreadReport {
        let stack = self.stack_of(id).map(|stack| stack.to_string()).unwrap_or_default();
        let (thread, deadline) = (&self.model.threads[id], self.model.deadline_of(id).at);
        ThreadReport {
            number: thread.number,
            name: self.threads.name(id),
            wait: (thread.state == State::Blocked).then_some(thread.wait),
            since: Duration::from_nanos(thread.since),
            deadline: (deadline != NEVER).then(|| Duration::from_nanos(deadline)),
            stack,
        }
    }

    /// Only a thread itself can walk its stack, so it is run for just that.
    fn stack_of(&mut self, id: Id) -> Option<Backtrace> {
        if id == self.model.current {
            return Some(Backtrace::force_capture());
        }
        if !self.threads.hosts[id].has_started() || self.model.threads[id].wait == Wait::Bubble {
            return None;
        }
        self.errand = Errand::Describe(None);
        self.switch(id);
        match std::mem::take(&mut self.errand) {
            Errand::Describe(stack) => stack,
            _ => None,
        }
    }

    pub(super) fn timeline(&self) -> Timeline {
        let past = self.threads.past_names.iter();
        let past = past.map(|(number, name)| (*number, String::from_utf8_lossy(name).into_owned()));
        let present = self
            .model
            .threads
            .iter()
            .filter_map(|(id, thread)| Some((thread.number, self.threads.name(id)?)));
        // The clock may move while the hidden root happens to be the last to have run.
        let is_move =
            |kind| matches!(kind, EventKind::Jump(_) | EventKind::RealTime(_) | EventKind::Busy(_));
        let shown = |event: Event| match event.thread {
            HIDDEN => is_move(event.kind).then_some(Event { thread: 0, ..event }),
            _ => Some(event),
        };
        Timeline {
            events: self.model.log.events().filter_map(shown).collect(),
            dropped: self.model.log.dropped(),
            names: past.chain(present).filter(|&(number, _)| number != HIDDEN).collect(),
        }
    }
}
