//! The end of a timeline as text.

use super::Timeline;
use super::words::nanos;
use crate::event::{Event, EventKind};
use std::fmt::Display;

/// How many events a report ends with.
const SHOWN: usize = 12;

impl Timeline {
    /// A heading and a line for each of the last events, or nothing if there were none. Any hosts
    /// come first.
    pub fn last_events(&self) -> impl Display + use<> {
        let shown = &self.events[self.events.len().saturating_sub(SHOWN)..];
        let total = self.dropped + self.events.len() as u64;
        let mut text = match shown.len() as u64 {
            0 => String::new(),
            all if all == total => "Last events:".into(),
            some => format!("Last events ({some} of {total}):"),
        };
        let times: Vec<_> = shown.iter().map(|event| nanos(event.at).to_string()).collect();
        let width = times.iter().map(String::len).max().unwrap_or(0);
        for (event, time) in shown.iter().zip(times) {
            text += &format!("\n  {time:>width$}  {}", self.describe(event));
        }
        match self.hosts.summary() {
            hosts if hosts.is_empty() => text,
            hosts => format!("{hosts}\n\n{text}"),
        }
    }

    /// Takes out the last panic of the body's thread, which stood for an error that it returned.
    pub fn forget_last_panic(&mut self) {
        let is_bodys = |event: &Event| (event.thread, event.kind) == (0, EventKind::Panicked);
        if let Some(index) = self.events.iter().rposition(is_bodys) {
            self.events.remove(index);
        }
    }

    /// One event as a sentence.
    pub(super) fn describe(&self, event: &Event) -> String {
        let thread = self.label(event.thread);
        match event.kind {
            EventKind::Started(by) if by == event.thread => format!("{thread} starts"),
            EventKind::Started(by) => format!("{thread} is started by {}", self.label(by)),
            EventKind::Blocked(wait) => format!("{thread} {}", self.describe_wait(wait)),
            EventKind::Woken(by) => format!("{thread} is woken by {}", self.describe_waker(by)),
            EventKind::Ended if event.task().is_some() => format!("{thread} stops waiting"),
            EventKind::Ended => format!("{thread} ends"),
            EventKind::Preempted => format!("{thread} is preempted in a long computation"),
            EventKind::Chosen(0) => format!("the seed switches to {thread}"),
            EventKind::Chosen(number) => format!("switch {number} goes to {thread}"),
            EventKind::Panicked => format!("{thread} panics"),
            EventKind::CalendarStep => format!("{thread} steps the calendar"),
            EventKind::OnHost(host) => format!("{thread} is on {}", self.hosts.label(host)),
            EventKind::Net(net) => format!("{thread} {}", self.describe_net(net)),
            EventKind::Jump(by) => format!("the clock jumps {}", nanos(by)),
            EventKind::RealTime(by) => format!("the clock follows real time for {}", nanos(by)),
            EventKind::Busy(by) => format!("a busy loop moves the clock {}", nanos(by)),
        }
    }
}
