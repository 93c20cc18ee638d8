//! A switch that a failure needs, in words.

use super::stack::Stack;
use super::threads::place;
use super::words::{nanos, thread_label};
use crate::model::{Point, Taken};

/// A sentence for the switch, which came at `now`. `names` are those of its two threads. `stack` is
/// that of the one that is paused, or else of the one that runs.
pub fn describe(taken: &Taken, now: u64, names: [Option<String>; 2], stack: &str) -> String {
    let from = thread_label(taken.from, names[0].as_deref());
    let to = thread_label(taken.switch.to, names[1].as_deref());
    let stack = Stack::parse(stack);
    let in_std = || stack.frames.iter().any(|frame| frame.function.contains("thread_start"));
    let place =
        place(&stack).or_else(|| in_std().then(|| "in std, as the thread starts or ends".into()));
    let place = place.map(|place| format!("\n       {place}")).unwrap_or_default();
    match taken.point {
        Some(point) => {
            format!("at {}, {from} is paused{}, and {to} runs{place}", nanos(now), when(point))
        }
        None => format!("at {}, {to} runs out of turn{place}", nanos(now)),
    }
}

fn when(point: Point) -> &'static str {
    match (point.address, point.is_after()) {
        _ if point.site < Point::LOCK => "",
        (0, false) => " before a system call",
        (0, true) => " after a system call",
        (_, false) => " before using an atomic or a lock",
        (_, true) => " after using an atomic or a lock",
    }
}
