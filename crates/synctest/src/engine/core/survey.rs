//! Gathers the facts of a report.

use super::handle::Handle;
use super::state::{Engine, Errand};
use crate::event::{Event, EventKind, Wait};
use crate::model::{HIDDEN, Id, NEVER, ROOT, State};
use crate::report::{Cause, Failure, Summary, ThreadReport, Timeline};
use std::backtrace::Backtrace;
use std::time::Duration;

/// The threads that a report lists. A root that supervises is none of the program's.
pub fn living(engine: &Engine) -> impl Iterator<Item = Id> {
    let hides_root = engine.fatal.is_none() || engine.model.stopped;
    let living = engine.model.threads.iter().filter(|(_, thread)| thread.state != State::Ended);
    living.map(|(id, _)| id).filter(move |&id| id != ROOT || !hides_root)
}

/// Called on the runner.
pub fn survey(handle: &mut Handle, cause: Cause) -> Box<Failure> {
    let mut ids: Vec<Id> = living(handle).collect();
    ids.sort_unstable_by_key(|&id| handle.model.threads[id].number);
    handle.carrier.set_reporting(true);
    let threads = ids.into_iter().map(|id| describe(handle, id)).collect();
    handle.carrier.set_reporting(false);
    let (timeline, summary) = (timeline(handle).into(), summary(handle).into());
    Box::new(Failure {
        cause,
        threads,
        python_tasks: String::new(),
        timeline,
        summary,
        command: None,
    })
}

fn describe(handle: &mut Handle, id: Id) -> ThreadReport {
    let stack = stack_of(handle, id).map(|stack| stack.to_string()).unwrap_or_default();
    let (thread, deadline) = (&handle.model.threads[id], handle.model.deadline_of(id).at);
    ThreadReport {
        number: thread.number,
        name: handle.threads.name(id),
        wait: (thread.state == State::Blocked).then_some(thread.wait),
        since: Duration::from_nanos(thread.since),
        deadline: (deadline != NEVER).then(|| Duration::from_nanos(deadline)),
        stack,
    }
}

/// Only a thread itself can walk its stack, so it is run for just that.
fn stack_of(handle: &mut Handle, id: Id) -> Option<Backtrace> {
    if id == handle.model.current {
        return Some(Backtrace::force_capture());
    }
    if !handle.threads.has_started(id) || handle.model.threads[id].wait == Wait::Bubble {
        return None;
    }
    handle.errand = Errand::Describe(None);
    handle.switch(id);
    match std::mem::take(&mut handle.errand) {
        Errand::Describe(stack) => stack,
        _ => None,
    }
}

pub fn timeline(engine: &Engine) -> Timeline {
    let past = engine.threads.past_names();
    let present = engine
        .model
        .threads
        .iter()
        .filter_map(|(id, thread)| Some((thread.number, engine.threads.name(id)?)));
    // The clock may move while the hidden root happens to be the last to have run.
    let is_move =
        |kind| matches!(kind, EventKind::Jump(_) | EventKind::RealTime(_) | EventKind::Busy(_));
    let shown = |event: Event| match event.thread {
        HIDDEN => is_move(event.kind).then_some(Event { thread: 0, ..event }),
        _ => Some(event),
    };
    Timeline {
        events: engine.model.log.events().filter_map(shown).collect(),
        dropped: engine.model.log.dropped(),
        names: past.chain(present).filter(|&(number, _)| number != HIDDEN).collect(),
    }
}

pub fn summary(engine: &Engine) -> Summary {
    Summary {
        seed: engine.config.seed,
        elapsed: Duration::from_nanos(engine.model.now()),
        skipped: Duration::from_nanos(engine.model.skipped),
        held: engine.account.held(),
        unrepeatable: engine.model.unrepeatable,
        out_of_patience: engine.world.outside.overruled(),
    }
}
