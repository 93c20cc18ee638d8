//! Breaks events into rows, and places each event and lane.

use super::style::width_of;
use crate::event::{Event, EventKind, ThreadNumber, host_lane};
use crate::report::trace::states::{State, States, clock_move, source};
use crate::report::words::nanos;
use std::collections::{BTreeMap, BTreeSet};

pub const WIDTH: u32 = 1000;
pub const MARGIN: u32 = 16;
/// Where lanes begin, after their labels.
pub const LEFT: u32 = 176;
pub const RIGHT: u32 = WIDTH - MARGIN;
pub const LANE: u32 = 26;
/// The room above a row's lanes for the lengths of jumps, and below them for the clock's readings.
pub const AXIS: u32 = 24;
const STEP: u32 = 13;
/// Where a row's first column begins.
const START: u32 = LEFT + STEP / 2;
/// The room that a widened row keeps for the waits that never ended.
const TAIL: u32 = 100;
/// Threads that do nothing in a row get lanes while it has fewer than this.
const LANES: usize = 12;

/// An event and the room it takes.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub event: &'a Event,
    pub x: u32,
    pub width: u32,
}

pub struct Row<'a> {
    pub columns: Vec<Column<'a>>,
    /// The threads shown, with the state that each enters the row in, and then the hosts.
    pub lanes: BTreeMap<ThreadNumber, Option<State>>,
    /// How many threads that do nothing in the row have no lane.
    pub hidden: usize,
}

impl Row<'_> {
    pub fn lanes_height(&self) -> u32 {
        LANE * (self.lanes.len() as u32 + u32::from(self.hidden > 0))
    }

    pub fn height(&self) -> u32 {
        self.lanes_height() + 2 * AXIS + 8
    }
}

/// `states` is as it was before the first event.
pub fn rows(events: &[Event], mut states: States) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    let mut columns: Vec<Column<'_>> = Vec::new();
    let mut x = START;
    for event in events {
        // A thread wakes its joiner by ending, so the arrow leaves from the end of its lane.
        if let Some(&end) = columns.last()
            && end.event.kind == EventKind::Ended
            && source(event) == Some(end.event.thread)
        {
            columns.push(Column { event, ..end });
            continue;
        }
        let width = width(event);
        if x + width > RIGHT {
            rows.push(row(std::mem::take(&mut columns), &mut states));
            x = START;
        }
        columns.push(Column { event, x, width });
        x += width;
    }
    if !columns.is_empty() {
        if rows.is_empty() {
            spread(&mut columns, x - START);
        }
        rows.push(row(columns, &mut states));
    }
    rows
}

/// Widens a timeline of one short row, which leaves its bars more room for words.
fn spread(columns: &mut [Column<'_>], used: u32) {
    let room = (RIGHT - TAIL - START).clamp(used, 3 * used);
    for column in columns {
        column.x = START + (column.x - START) * room / used;
        column.width = column.width * room / used;
    }
}

fn width(event: &Event) -> u32 {
    let Some((_, by)) = clock_move(event) else { return STEP };
    let by_length = 24 + 9 * (by / 10_000).max(1).ilog10();
    by_length.max(width_of(&band_label(by)) + 6)
}

/// What is written above a move of the clock.
pub fn band_label(by: u64) -> String {
    format!("+{}", nanos(by))
}

fn row<'a>(columns: Vec<Column<'a>>, states: &mut States) -> Row<'a> {
    let mut lanes = BTreeMap::new();
    let events = || columns.iter().map(|column| column.event);
    for event in events().filter(|event| clock_move(event).is_none()) {
        if let EventKind::Net(net) = event.kind {
            lanes.extend([event.thread, host_lane(net.other)].map(|lane| (lane, None)));
            continue;
        }
        // A thread whose earlier events are gone must have been running if it is seen to act.
        let running = State { wait: None, since: event.at };
        let acts = !matches!(event.kind, EventKind::Started(_) | EventKind::Woken(_))
            && event.task().is_none();
        for (thread, acts) in
            source(event).map(|by| (by, true)).into_iter().chain([(event.thread, acts)])
        {
            let known = states.0.get(&thread).copied();
            lanes.entry(thread).or_insert(known.or(acts.then_some(running)));
        }
    }
    let active: BTreeSet<_> = lanes.keys().copied().collect();
    let mut quiet = states.0.iter().filter(|(thread, _)| !active.contains(thread));
    let room = LANES.saturating_sub(lanes.len());
    lanes.extend(quiet.by_ref().take(room).map(|(&thread, &state)| (thread, Some(state))));
    let hidden = quiet.count();
    for event in events() {
        states.apply(event);
    }
    Row { columns, lanes, hidden }
}
