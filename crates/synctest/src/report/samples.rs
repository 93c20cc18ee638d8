//! Made-up data for the tests of reports and timelines.

use super::{Cause, Failure, Summary, ThreadReport, Timeline};
use crate::event::{Event, EventKind, ThreadNumber, Wait};
use std::time::Duration;

pub const MILLI: u64 = 1_000_000;
pub const HOUR: u64 = 3_600_000 * MILLI;

pub fn timeline(names: &[&str], events: &[(u64, ThreadNumber, EventKind)]) -> Timeline {
    Timeline {
        events: events.iter().map(|&(at, thread, kind)| Event { at, thread, kind }).collect(),
        names: (0..).zip(names.iter().map(|&name| name.into())).collect(),
        ..Timeline::default()
    }
}

/// A stack as std displays it. A call is a function, then perhaps ` @ ` and a place.
pub fn stack(calls: &[&str]) -> String {
    let frame = |(index, call): (usize, &&str)| {
        format!("{index:>4}: {}\n", call.replace(" @ ", "\n             at "))
    };
    calls.iter().enumerate().map(frame).collect()
}

pub fn thread(number: ThreadNumber, name: &str, wait: Wait, calls: &[&str]) -> ThreadReport {
    let (name, wait, since) = (Some(name.into()), Some(wait), Duration::from_secs(5));
    ThreadReport { number, name, wait, since, deadline: None, stack: stack(calls) }
}

pub fn failure(cause: Cause, threads: Vec<ThreadReport>) -> Failure {
    let names = threads.iter().filter_map(|t| Some((t.number, t.name.clone()?))).collect();
    let summary = Summary { elapsed: Duration::from_secs(5), ..Summary::default() };
    let timeline = Timeline { names, ..Timeline::default() };
    Failure {
        python_tasks: Box::default(),
        cause,
        threads,
        timeline: Box::new(timeline),
        summary: Box::new(summary),
        awaits: Box::default(),
        command: None,
    }
}
