//! Draws one row: bands for the clock, then a lane for each thread and host, then who woke whom
//! and the packets.

use super::layout::{AXIS, Column, LANE, LEFT, MARGIN, RIGHT, Row, WIDTH, band_label};
use super::style::{self, Colour, clip, text, width_of};
use crate::event::{EventKind, NetAct, NetEvent, ThreadNumber, Waker, host_lane, lane_host};
use crate::report::Timeline;
use crate::report::trace::states::{State, States, clock_move, source};
use crate::report::words::{count, nanos};
use std::io::{self, Write};

/// How many characters of a thread's label fit before its lane.
const LABEL: usize = 25;

pub fn write(timeline: &Timeline, row: &Row<'_>, top: u32, out: &mut dyn Write) -> io::Result<()> {
    let mut painter = Painter { timeline, row, top: top + AXIS, out };
    painter.bands()?;
    painter.readings()?;
    for (&thread, &state) in &row.lanes {
        painter.lane(thread, state)?;
    }
    if row.hidden > 0 {
        let y = painter.top + row.lanes_height() - LANE / 2 + 4;
        let hidden = count(row.hidden as u64, "more thread");
        text(painter.out, "note", MARGIN, y, &format!("and {hidden} with no events in this row"))?;
    }
    row.columns.iter().try_for_each(|column| painter.marker(column))
}

struct Painter<'a> {
    timeline: &'a Timeline,
    row: &'a Row<'a>,
    /// The top of the first lane.
    top: u32,
    out: &'a mut dyn Write,
}

impl Painter<'_> {
    /// The middle of a thread's lane.
    fn y(&self, thread: ThreadNumber) -> u32 {
        self.top + LANE * self.row.lanes.range(..thread).count() as u32 + LANE / 2
    }

    fn bands(&mut self) -> io::Result<()> {
        for &Column { event, x, width } in &self.row.columns {
            let Some((kind, by)) = clock_move(event) else { continue };
            let class = if matches!(event.kind, EventKind::Jump(_)) { "jump" } else { "slow" };
            let area = (x, self.top - 18, width - 1, self.row.lanes_height() + 20);
            style::rect(self.out, class, area, &self.timeline.describe(event))?;
            text(self.out, "band", x + width / 2, self.top - 5, &band_label(by))?;
            if class == "slow" && width_of(kind) < width {
                let bottom = self.top + self.row.lanes_height();
                text(self.out, "band", x + width / 2, bottom + 1, kind)?;
            }
        }
        Ok(())
    }

    /// The clock's reading at the start of the row and after each move, where there is room.
    fn readings(&mut self) -> io::Result<()> {
        let y = self.top + self.row.lanes_height() + 16;
        text(self.out, "note", MARGIN, y, "virtual time")?;
        let first = self.row.columns[0].event;
        let start = first.at.saturating_sub(clock_move(first).map_or(0, |(_, by)| by));
        let moves = self.row.columns.iter().filter(|column| clock_move(column.event).is_some());
        let mut free = 0;
        for (x, at) in [(LEFT, start)].into_iter().chain(moves.map(|c| (c.x + c.width, c.event.at)))
        {
            let reading = nanos(at).to_string();
            let left = (x + 3).min(WIDTH - width_of(&reading) - 2);
            if left >= free {
                style::rect(self.out, "tick", (x - 1, y - 14, 1, 5), "")?;
                text(self.out, "note", left, y, &reading)?;
                free = left + width_of(&reading) + 8;
            }
        }
        Ok(())
    }

    fn lane(&mut self, thread: ThreadNumber, first: Option<State>) -> io::Result<()> {
        let (y, label) = (self.y(thread), self.timeline.label(thread));
        if lane_host(thread).is_some() {
            text(self.out, "label", MARGIN, y + 4, &clip(&label, LABEL))?;
            return style::rect(self.out, "host", (LEFT, y - 1, RIGHT - LEFT, 2), "");
        }
        // The number is what tells threads apart, so the cut comes before it.
        let (name, number) = label.rsplit_once(' ').unwrap_or((&label, ""));
        let label = format!("{} {number}", clip(name, LABEL - 1 - number.len()));
        text(self.out, "label", MARGIN, y + 4, &label)?;

        let mut states = States(first.map(|state| (thread, state)).into_iter().collect());
        let mut from = LEFT;
        for column in self.row.columns.iter().filter(|column| column.event.thread == thread) {
            let (x, was_unknown) = (column.x + column.width / 2, states.0.is_empty());
            match states.apply(column.event) {
                Some(state) => self.bar(state, from, x, y)?,
                None if was_unknown => {}
                None => continue,
            }
            from = x;
        }
        states.0.get(&thread).map_or(Ok(()), |&state| self.bar(state, from, RIGHT, y))
    }

    fn bar(&mut self, state: State, from: u32, to: u32, y: u32) -> io::Result<()> {
        let colour = Colour::of(state.wait);
        let Some(wait) = state.wait else {
            return style::bar(self.out, colour, from, to - from, y, colour.name());
        };
        let words = self.timeline.describe_wait(wait);
        let tooltip = format!("from {}, {words}", nanos(state.since));
        style::bar(self.out, colour, from, to - from, y, &tooltip)?;
        let fits = |words: &&str| width_of(words) + 12 <= to - from;
        match [&words, colour.name()].into_iter().find(fits) {
            Some(words) => text(self.out, "wait", from + 5, y + 4, words),
            None => Ok(()),
        }
    }

    fn host_marker(&mut self, net: NetEvent, (x, y): (u32, u32), tooltip: &str) -> io::Result<()> {
        let shape = match net.act {
            NetAct::Arrived => {
                let is_start = |column: &&Column<'_>| matches!(column.event.kind, EventKind::Net(sent) if (sent.act, sent.number) == (NetAct::Sent, net.number));
                // One that was sent in an earlier row comes in from the edge.
                let start = self
                    .row
                    .columns
                    .iter()
                    .find(is_start)
                    .map_or(LEFT, |sent| sent.x + sent.width / 2);
                let from = (start, self.y(host_lane(net.other)));
                return style::packet(self.out, from, (x, y), tooltip);
            }
            NetAct::Sent => style::TICK,
            NetAct::Healed | NetAct::Restarted => style::RECOVERY,
            _ => style::FAULT,
        };
        style::mark(self.out, shape, x, y, tooltip)
    }

    fn marker(&mut self, column: &Column<'_>) -> io::Result<()> {
        let event = column.event;
        let (x, y) = (column.x + column.width / 2, self.y(event.thread));
        let tooltip = format!("at {}, {}", nanos(event.at), self.timeline.describe(event));
        if let EventKind::Net(net) = event.kind {
            return self.host_marker(net, (x, y), &tooltip);
        }
        if let Some(by) = source(event) {
            let from = self.y(by);
            let to = if from < y { y - 3 } else { y + 3 };
            return style::arrow(self.out, (x, from), (x, to), &tooltip);
        }
        let shape = match event.kind {
            EventKind::Woken(Waker::Deadline) => style::DEADLINE,
            EventKind::Woken(_) => style::OTHER_WAKER,
            EventKind::Panicked => style::PANIC,
            EventKind::Chosen(0) => style::SWITCH,
            EventKind::Chosen(number) => {
                text(self.out, "label", x + 6, y - 4, &number.to_string())?;
                style::SWITCH
            }
            EventKind::Ended | EventKind::Preempted | EventKind::CalendarStep => style::TICK,
            _ => return Ok(()),
        };
        style::mark(self.out, shape, x, y, &tooltip)
    }
}
