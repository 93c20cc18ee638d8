//! Gathers the facts of a report.

use super::baton;
use super::handle::Handle;
use super::state::{Engine, Errand};
use crate::event::{Event, EventKind, HOME, Wait};
use crate::model::tree::{FIRST, Place, Status};
use crate::model::{HIDDEN, Id, NEVER, ROOT, State};
use crate::report::{Awaits, Cause, Failure, Hosts, Summary, ThreadReport, Timeline};
use std::backtrace::Backtrace;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A process takes a good part of a second to find its lines, so only this many children do.
const MOST_WITH_STACKS: Place = 16;

/// The threads that a report lists. A root that supervises is none of the program's.
pub fn living(engine: &Engine) -> impl Iterator<Item = Id> {
    let hides_root = !engine.is_child() && (engine.fatal.is_none() || engine.model.stopped);
    let living = engine.model.threads.iter().filter(|(_, thread)| thread.state != State::Ended);
    living.map(|(id, _)| id).filter(move |&id| id != ROOT || !hides_root)
}

/// Called on the runner.
pub fn survey(handle: &mut Handle, cause: Cause) -> Box<Failure> {
    let mut threads = own_threads(handle, true);
    threads.extend(threads_of_others(handle));
    threads.sort_by_key(|thread| thread.number);
    let (timeline, awaits) = timeline_with_tasks(handle, &threads);
    Box::new(Failure {
        cause,
        threads,
        awaits: awaits.into(),
        python_tasks: Box::default(),
        timeline: timeline.into(),
        summary: summary(handle).into(),
        command: None,
    })
}

fn timeline_with_tasks(engine: &Engine, threads: &[ThreadReport]) -> (Timeline, Awaits) {
    let mut timeline = raw_timeline(engine);
    let mut awaits = engine.tasks.report(&engine.model, &timeline);
    awaits.forget_ended(threads);
    timeline.resolve_tasks(&awaits);
    (timeline, awaits)
}

/// The events so far. Those of tasks are kept only while tracing.
pub fn timeline(engine: &Engine) -> Timeline {
    if engine.model.log.is_tracing() {
        timeline_with_tasks(engine, &[]).0
    } else {
        raw_timeline(engine)
    }
}

fn own_threads(handle: &mut Handle, has_stacks: bool) -> Vec<ThreadReport> {
    let ids: Vec<Id> = living(handle).collect();
    handle.carrier.set_reporting(true);
    let threads = ids.into_iter().map(|id| describe(handle, id, has_stacks)).collect();
    handle.carrier.set_reporting(false);
    threads
}

/// Has each other process of the tree describe its threads. One that cannot is listed by its command.
fn threads_of_others(handle: &mut Handle) -> Vec<ThreadReport> {
    baton::ensure(handle);
    let Some(page) = handle.world.live_tree().map(|tree| tree.page) else { return Vec::new() };
    let mut threads = Vec::new();
    for place in page.table.places().filter(|&place| place != FIRST) {
        page.is_reporting.store(true, SeqCst);
        baton::visit(handle, place);
        page.is_reporting.store(false, SeqCst);
        let (own, number) = (page.journal.take_threads(), page.table[place].number.load(SeqCst));
        if own.is_empty() && page.table[place].status() != Status::Vacant {
            let wait =
                (page.table[place].status() == Status::Stopped).then_some(Wait::Continuation);
            let (name, since) =
                (page.journal.name(number), Duration::from_nanos(handle.model.now()));
            threads.push(ThreadReport {
                number,
                name,
                wait,
                since,
                deadline: None,
                stack: String::new(),
            });
        }
        threads.extend(own);
    }
    threads
}

/// The part of a report that a process other than the first gives. Its threads go by its command.
pub fn own_threads_for_first(handle: &mut Handle) -> Vec<ThreadReport> {
    let Some((place, page, number)) =
        handle.world.live_tree().map(|tree| (tree.place, tree.page, tree.number()))
    else {
        return Vec::new();
    };
    let (command, current) = (page.journal.name(number).unwrap_or_default(), handle.model.current);
    let runner = std::mem::replace(&mut handle.runner, current);
    let may_look = place <= MOST_WITH_STACKS && handle.may_switch();
    let in_python = may_look.then(|| super::python::describe_if_idle(handle)).flatten();
    let mut threads = own_threads(handle, may_look && in_python.is_none());
    in_python.inspect(|found| found.add_to_threads(&mut threads, &super::python::pthreads(handle)));
    handle.runner = runner;
    for thread in &mut threads {
        thread.name = Some(
            match thread.name.take().filter(|name| thread.number != number && *name != command) {
                Some(name) => format!("{command}: {name}"),
                None => command.clone(),
            },
        );
    }
    threads
}

fn describe(handle: &mut Handle, id: Id, has_stack: bool) -> ThreadReport {
    let stack = has_stack.then(|| stack_of(handle, id)).flatten();
    let stack = stack.map(|stack| stack.to_string()).unwrap_or_default();
    let (thread, deadline) = (&handle.model.threads[id], handle.model.deadline_of(id).at);
    ThreadReport {
        number: thread.number,
        name: handle
            .threads
            .name(id)
            .or_else(|| handle.world.tree.as_ref()?.page.journal.name(thread.number)),
        wait: (thread.state == State::Blocked).then_some(thread.wait),
        since: Duration::from_nanos(thread.since),
        deadline: (deadline != NEVER).then(|| Duration::from_nanos(deadline)),
        stack,
    }
}

/// Only a thread itself can walk its stack, so it is run for just that.
pub(super) fn stack_of(handle: &mut Handle, id: Id) -> Option<Backtrace> {
    if handle.config.steering.is_unseen() {
        return None;
    }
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

fn raw_timeline(engine: &Engine) -> Timeline {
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
        _ => (!matches!(event.kind, EventKind::OnHost(_))).then_some(event),
    };
    let mut events: Vec<_> = engine.model.log.events().filter_map(shown).collect();
    // A panic that is caught and resumed at once is one panic.
    events.dedup_by(|later, event| event.kind == EventKind::Panicked && later == event);
    let mut names: BTreeMap<_, _> =
        past.chain(present).filter(|&(number, _)| number != HIDDEN).collect();
    if let Some(tree) = &engine.world.tree {
        let mentioned = |event: &Event| match event.kind {
            EventKind::Started(by) => [event.thread, by],
            _ => [event.thread; 2],
        };
        let numbers: BTreeSet<_> = events.iter().flat_map(mentioned).collect();
        for (number, command) in
            numbers.into_iter().filter_map(|n| Some((n, tree.page.journal.name(n)?)))
        {
            names.entry(number).or_insert(command);
        }
    }
    Timeline {
        events,
        dropped: engine.model.log.dropped(),
        names,
        hosts: hosts(engine),
        ..Timeline::default()
    }
}

fn hosts(engine: &Engine) -> Hosts {
    let Some(relay) = engine.world.descriptors.relay() else { return Hosts::default() };
    let (network, model) = (&relay.network, &engine.model);
    let describe =
        |host| (String::from_utf8_lossy(network.host_name(host)).into(), network.is_down(host));
    let past = model.log.events().filter_map(|event| match event.kind {
        EventKind::OnHost(host) => Some((event.thread, host)),
        _ => None,
    });
    let present = model.threads.iter().map(|(_, thread)| (thread.number, thread.host));
    Hosts {
        all: (1..=network.host_count() as u16).map(describe).collect(),
        ended: (1..=network.host_count() as u16).filter(|&host| network.has_ended(host)).collect(),
        cuts: network.cuts().collect(),
        threads: past.chain(present.filter(|&(_, host)| host != HOME)).collect(),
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
        has_chosen: engine.model.has_chosen || (engine.model.has_chosen_root && !engine.is_ambient),
        has_chosen_main: engine.model.has_chosen_root && engine.is_ambient,
    }
}
