//! The part of a report that says where each thread stands.

use super::activity::Activity;
use super::stack::{Frame, Owner, Stack};
use super::words::{Plain, count, thread_label, time};
use super::{Cause, Failure, ThreadReport};
use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::mem::discriminant;

/// Threads that wait the same way at one place get an entry each, up to this many.
pub const LISTED: usize = 6;
/// The most of the user's lines that an entry has. Recursion can make any number.
const PLACES: usize = 12;

/// How much of each thread's stack a report shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stacks {
    /// The user's line.
    Line,
    /// Each of the user's lines.
    Short,
    /// Every frame.
    Full,
}

/// Threads that wait the same way at one place.
pub struct Group<'a> {
    pub members: Vec<(&'a ThreadReport, Activity)>,
    place: Option<String>,
    stack: Stack<'a>,
}

/// Groups the threads that pass `filter`, in the order that the first of each started.
pub fn group(failure: &Failure, filter: impl Fn(&ThreadReport) -> bool) -> Vec<Group<'_>> {
    let mut groups: Vec<Group<'_>> = Vec::new();
    for thread in failure.threads.iter().filter(|thread| filter(thread)) {
        let stack = Stack::parse(&thread.stack);
        let (activity, place) = (Activity::of(thread.wait, &stack), place(&stack));
        let alike = |group: &&mut Group<'_>| {
            let (first, first_activity) = group.members[0];
            let same_wait = match (first_activity, activity) {
                (Activity::Waiting(a), Activity::Waiting(b)) => {
                    discriminant(&a) == discriminant(&b)
                }
                (a, b) => a == b,
            };
            let is_blamed = |t: &ThreadReport| failure.cause.thread() == Some(t.number);
            same_wait && group.place == place && !is_blamed(first) && !is_blamed(thread)
        };
        match groups.iter_mut().find(alike) {
            Some(group) => group.members.push((thread, activity)),
            None => groups.push(Group { members: vec![(thread, activity)], place, stack }),
        }
    }
    groups
}

/// The user's line, or the next best thing.
pub fn place(stack: &Stack<'_>) -> Option<String> {
    let Some(frame) = stack.user_frame().map(|index| stack.frames[index]) else {
        return stack.entry_package().map(|package| format!("in {}", Plain(package)));
    };
    Some(frame.describe())
}

impl Group<'_> {
    /// Writes the group's entries, each line with a newline before it.
    pub fn write(&self, f: &mut Formatter<'_>, failure: &Failure, stacks: Stacks) -> fmt::Result {
        let crowded = self.members.len() > LISTED;
        for &(thread, activity) in &self.members[..if crowded { 1 } else { self.members.len() }] {
            let label = thread_label(thread.number, thread.name.as_deref())
                + &failure.timeline.hosts.suffix(thread.number, thread.name.as_deref());
            write!(f, "\n  {label} {}", activity.describe(&failure.timeline))?;
            match (thread.wait, thread.deadline) {
                (None, _) => {}
                (_, None) => write!(f, " (since {})", time(thread.since))?,
                (_, Some(end)) => write!(f, " (from {} until {})", time(thread.since), time(end))?,
            }
            if let Some(place) = &self.place {
                write!(f, "\n      {place}")?;
            }
            let unseen = matches!(failure.cause, Cause::UnseenCall(n, _) if n == thread.number);
            match stacks {
                _ if unseen || stacks == Stacks::Full => {
                    write_stack(f, &Stack::parse(&thread.stack), stacks)?;
                }
                Stacks::Short => write_places(f, &outer_places(&Stack::parse(&thread.stack)))?,
                _ => {}
            }
        }
        if crowded {
            let others = &self.members[1..];
            write!(f, "\n      and {} more like it: {}", others.len(), names(others))?;
        }
        Ok(())
    }

    /// Whether there are frames, but none that names a line.
    pub fn lacks_debug_info(&self) -> bool {
        self.stack.user_frame().is_some_and(|index| self.stack.frames[index].place.is_none())
    }
}

/// The user's lines beyond the innermost.
fn outer_places(stack: &Stack<'_>) -> Vec<String> {
    let users = stack.frames.iter().filter(|frame| frame.owner == Owner::User);
    let mut places: Vec<_> = users.map(Frame::describe).collect();
    places.dedup();
    places.into_iter().skip(1).collect()
}

/// Writes the places, each with a newline before it.
pub fn write_places(f: &mut Formatter<'_>, places: &[String]) -> fmt::Result {
    places.iter().take(PLACES).try_for_each(|place| write!(f, "\n      {place}"))?;
    match places.len().saturating_sub(PLACES) {
        0 => Ok(()),
        more => write!(f, "\n      and {} further out", count(more as u64, "line")),
    }
}

fn write_stack(f: &mut Formatter<'_>, stack: &Stack<'_>, stacks: Stacks) -> fmt::Result {
    for (index, frame) in stack.frames.iter().enumerate() {
        if stacks == Stacks::Full || frame.owner != Owner::Synctest {
            write!(f, "\n      {index:>4}: {}", Plain(frame.function))?;
            if let Some(place) = frame.place {
                write!(f, "\n                at {}", Plain(place))?;
            }
        }
    }
    Ok(())
}

/// The names in a crowd, with those that differ only in a final number as one range.
fn names(members: &[(&ThreadReport, Activity)]) -> String {
    let mut families: BTreeMap<Option<&str>, Vec<&ThreadReport>> = BTreeMap::new();
    for &(thread, _) in members {
        let stem = thread.name.as_deref().map(|n| n.trim_end_matches(|c: char| c.is_ascii_digit()));
        families.entry(stem).or_default().push(thread);
    }
    let label = |thread: &ThreadReport| thread_label(thread.number, thread.name.as_deref());
    let mut families: Vec<_> = families.into_values().collect();
    families.sort_by_key(|family| family[0].number);
    let mut parts: Vec<_> = (families.iter().take(4 * LISTED))
        .map(|family| match family[..] {
            [first, _, .., last] => format!("{} to {}", label(first), label(last)),
            _ => label(family[0]),
        })
        .collect();
    if parts.len() < families.len() {
        parts.push("and others".into());
    }
    parts.join(", ")
}
