//! A timeline as a picture, wrapped into rows like a musical score.
//!
//! Across a row runs the order of events, not time: each event takes one step, and a move of the
//! clock takes a labelled band that grows with the logarithm of its length. So a millisecond
//! shows beside an hour, and so does the order of what happens within one instant.

mod layout;
mod row;
mod style;

use super::states::States;
use crate::event::EventKind;
use crate::report::words::{count, nanos};
use crate::report::{Plain, Timeline};
use layout::{MARGIN, WIDTH};
use std::io::{self, Write};
use style::{Colour, clip, text};

/// How many events a picture shows: the last ones.
const SHOWN: usize = 1000;
/// The height of the title and the legend.
const HEADER: u32 = 78;
const NETWORK_LEGEND: u32 = 18;

pub fn write(timeline: &Timeline, title: &str, out: &mut dyn Write) -> io::Result<()> {
    let (earlier, shown) = timeline.events.split_at(timeline.events.len().saturating_sub(SHOWN));
    let mut states = States::default();
    for event in earlier {
        states.apply(event);
    }
    let rows = layout::rows(shown, states);
    let has_network = shown.iter().any(|event| matches!(event.kind, EventKind::Net(_)));
    let header = if has_network { HEADER + NETWORK_LEGEND } else { HEADER };
    let height = header + rows.iter().map(layout::Row::height).sum::<u32>();

    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">"##
    )?;
    let title = clip(&Plain(title).to_string(), 100);
    writeln!(out, "<title>{}</title>", html_escape::encode_text(&title))?;
    style::write_definitions(out)?;
    text(out, "title", MARGIN, 26, &title)?;
    text(out, "note", MARGIN, 43, &subtitle(timeline, shown.len() as u64))?;
    write_legend(out)?;
    if shown.iter().any(|event| matches!(event.kind, EventKind::Chosen(_))) {
        style::mark(out, style::SWITCH, WIDTH - MARGIN - 48, 27, "")?;
        text(out, "note", WIDTH - MARGIN - 38, 26, "switch")?;
    }
    if has_network {
        style::write_network_definitions(out)?;
        write_network_legend(out)?;
    }
    let mut top = header;
    for row in &rows {
        row::write(timeline, row, top, out)?;
        top += row.height();
    }
    writeln!(out, "</svg>")
}

fn subtitle(timeline: &Timeline, shown: u64) -> String {
    let total = timeline.dropped + timeline.events.len() as u64;
    let end = nanos(timeline.events.last().map_or(0, |event| event.at));
    let events = count(total, "event");
    let left_out = match total - shown {
        0 => "Left to right is the order of events; time moves only in the bands.".into(),
        hidden => format!("The first {hidden} are left out; a .json trace holds up to a million."),
    };
    format!("{events} in {end} of virtual time. {left_out}")
}

fn write_legend(out: &mut dyn Write) -> io::Result<()> {
    let mut x = MARGIN;
    for colour in Colour::ALL {
        style::bar(out, colour, x, 18, 61, colour.name())?;
        text(out, "note", x + 23, 65, colour.name())?;
        x += 38 + style::width_of(colour.name());
    }
    style::arrow(out, (x, 61), (x + 18, 61), "")?;
    text(out, "note", x + 23, 65, "starts or wakes")?;
    style::mark(out, style::DEADLINE, x + 138, 61, "")?;
    text(out, "note", x + 148, 65, "deadline")?;
    style::mark(out, style::OTHER_WAKER, x + 218, 61, "")?;
    text(out, "note", x + 228, 65, "other wake-up")?;
    style::mark(out, style::PANIC, x + 328, 61, "")?;
    text(out, "note", x + 338, 65, "panic")
}

fn write_network_legend(out: &mut dyn Write) -> io::Result<()> {
    style::packet(out, (MARGIN, 82), (MARGIN + 18, 76), "")?;
    text(out, "note", MARGIN + 23, 83, "packet")?;
    style::mark(out, style::FAULT, MARGIN + 86, 79, "")?;
    text(out, "note", MARGIN + 96, 83, "drop, partition, reset, timeout or crash")?;
    style::mark(out, style::RECOVERY, MARGIN + 366, 79, "")?;
    text(out, "note", MARGIN + 376, 83, "heal or restart")
}
