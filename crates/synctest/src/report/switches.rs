//! A switch that a failure needs, in words.

use super::stack::Stack;
use super::threads::place;
use super::words::{nanos, thread_label};
use crate::model::{State, Taken};

/// A sentence for the switch, which came at `now`. `names` are those of its two threads, and `stack` is
/// that of the first.
pub fn describe(taken: &Taken, now: u64, names: [Option<String>; 2], stack: &str) -> String {
    let from = thread_label(taken.from.1, names[0].as_deref());
    let to = thread_label(taken.switch.to, names[1].as_deref());
    let what = match (taken.point, taken.state) {
        (Some(point), _) if point.address == 0 => "is paused",
        (Some(point), _) if point.is_after() => "is paused after using an atomic or a lock",
        (Some(_), _) => "is paused before using an atomic or a lock",
        (None, State::Runnable) => "yields",
        (None, State::Blocked) => "blocks",
        (None, State::Ended) => "ends",
    };
    let turn = if taken.point.is_some() { "" } else { " out of turn" };
    let place =
        place(&Stack::parse(stack)).map(|place| format!("\n       {place}")).unwrap_or_default();
    // The clock may have jumped since a thread blocked, so the time is said of the one that runs.
    format!("{from} {what}, and {to} runs{turn} at {}{place}", nanos(now))
}
