//! A timeline in Chrome's trace event format: a slice for each wait and each move of the clock,
//! and an arrow from each thread that starts or wakes another. Each host has a track too, with an
//! arrow for each packet.

use super::states::{State, States, clock_move, source};
use crate::event::{Event, EventKind, NetAct, NetEvent, ThreadNumber, lane_host};
use crate::report::words::nanos;
use crate::report::{Plain, Timeline};
use std::collections::BTreeSet;
use std::io::{self, Write};
use write_json::Object;

/// The clock's track comes first. Perfetto takes thread 0 for the kernel's idle task.
const CLOCK_TRACK: f64 = 1.0;

/// The tracks of hosts come after those of threads, and the ids of packets' arrows after the others.
const FIRST_HOST_TRACK: f64 = 2e9;
const FIRST_PACKET_ID: f64 = 1e7;

fn track(thread: ThreadNumber) -> f64 {
    lane_host(thread).map_or(f64::from(thread) + 2.0, |host| FIRST_HOST_TRACK + f64::from(host))
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1000.0
}

pub fn write(timeline: &Timeline, title: &str, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
    let mut writer = Writer { timeline, out, line: String::new() };
    let title = match timeline.dropped {
        0 => Plain(title).to_string(),
        dropped => format!("{} (without its first {dropped} events)", Plain(title)),
    };
    writer.name("process_name", CLOCK_TRACK, &title)?;
    writer.name("thread_name", CLOCK_TRACK, "clock")?;

    let (mut states, mut named) = (States::default(), BTreeSet::new());
    for (index, event) in timeline.events.iter().enumerate() {
        if let Some((kind, by)) = clock_move(event) {
            let name = format!("{kind} {}", nanos(by));
            writer.slice(CLOCK_TRACK, &name, event.at.saturating_sub(by), event.at, |_| {})?;
            continue;
        }
        if named.insert(event.thread) {
            writer.name("thread_name", track(event.thread), &timeline.label(event.thread))?;
        }
        if let EventKind::Net(net) = event.kind {
            writer.host_event(event, net)?;
            continue;
        }
        let ended = states.apply(event);
        writer.thread_event(index, event, ended)?;
    }
    let end = timeline.events.last().map_or(0, |event| event.at);
    for (&thread, &state) in &states.0 {
        writer.wait(thread, state, end, "nothing yet")?;
    }
    writer.out.write_all(b"\n]}\n")
}

struct Writer<'a> {
    timeline: &'a Timeline,
    out: &'a mut dyn Write,
    /// The last record. Empty until there is one.
    line: String,
}

impl Writer<'_> {
    fn thread_event(
        &mut self,
        index: usize,
        event: &Event,
        ended: Option<State>,
    ) -> io::Result<()> {
        if let Some(state) = ended {
            let waker = match event.kind {
                EventKind::Woken(waker) => self.timeline.describe_waker(waker),
                _ => "nothing".into(),
            };
            self.wait(event.thread, state, event.at, &waker)?;
        }
        let (on_source, on_thread) = match event.kind {
            EventKind::Started(_) => ("spawns", "starts"),
            EventKind::Woken(_) if source(event).is_some() => ("wakes", "woken"),
            EventKind::Ended => ("", "ends"),
            EventKind::Preempted => ("", "preempted"),
            EventKind::Chosen(0) => ("", "chosen by the seed"),
            EventKind::Chosen(number) => {
                let name = format!("switch {number}");
                return self.slice(track(event.thread), &name, event.at, event.at, |_| {});
            }
            EventKind::Panicked => ("", "panics"),
            EventKind::CalendarStep => ("", "steps the calendar"),
            _ => return Ok(()),
        };
        let Some(by) = source(event) else {
            return self.slice(track(event.thread), on_thread, event.at, event.at, |_| {});
        };
        let ends = [(by, on_source, "flow_out"), (event.thread, on_thread, "flow_in")];
        ends.into_iter().try_for_each(|(thread, name, direction)| {
            self.slice(track(thread), name, event.at, event.at, |record| {
                record.number("bind_id", (index + 1) as f64).bool(direction, true);
            })
        })
    }

    fn host_event(&mut self, event: &Event, net: NetEvent) -> io::Result<()> {
        let name = self.timeline.describe_net(net);
        self.slice(track(event.thread), &name, event.at, event.at, |record| {
            let direction = match net.act {
                NetAct::Sent => "flow_out",
                NetAct::Arrived => "flow_in",
                _ => return,
            };
            record.number("bind_id", FIRST_PACKET_ID + f64::from(net.number)).bool(direction, true);
        })
    }

    fn wait(
        &mut self,
        thread: ThreadNumber,
        state: State,
        end: u64,
        waker: &str,
    ) -> io::Result<()> {
        let Some(wait) = state.wait else { return Ok(()) };
        self.slice(track(thread), &self.timeline.describe_wait(wait), state.since, end, |record| {
            record.object("args").string("woken by", waker);
        })
    }

    fn slice(
        &mut self,
        track: f64,
        name: &str,
        from: u64,
        to: u64,
        more: impl FnOnce(&mut Object<'_>),
    ) -> io::Result<()> {
        self.record("X", track, name, |record| {
            more(record.number("ts", micros(from)).number("dur", micros(to.saturating_sub(from))));
        })
    }

    fn name(&mut self, of: &str, track: f64, name: &str) -> io::Result<()> {
        self.record("M", track, of, |record| {
            record.object("args").string("name", name);
        })
    }

    fn record(
        &mut self,
        phase: &str,
        track: f64,
        name: &str,
        more: impl FnOnce(&mut Object<'_>),
    ) -> io::Result<()> {
        let separator = if self.line.is_empty() { "\n" } else { ",\n" };
        self.line.clear();
        self.line.push_str(separator);
        more(
            write_json::object(&mut self.line)
                .string("ph", phase)
                .number("pid", 1.0)
                .number("tid", track)
                .string("name", name),
        );
        self.out.write_all(self.line.as_bytes())
    }
}
