//! The part of a report that says where each async task waits, and the tasks of a timeline.

use super::chain::{self, Chain};
use super::stack::{Frame, Stack};
use super::threads::{LISTED, write_places};
use super::words::{Plain, count, time};
use super::{ThreadReport, Timeline};
use crate::event::{Event, EventKind, FIRST_TASK, ThreadNumber, Wait, lane_host};
use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::time::Duration;

/// The most groups of tasks that a report lists.
const GROUPS: usize = 20;

/// What the engine knows of a bubble's tasks.
#[derive(Clone, Debug, Default)]
pub struct Awaits {
    /// The tasks that have left a waker and have not been woken, in the order that they began to wait.
    pub tasks: Vec<TaskReport>,
    /// The return addresses of each path, innermost first.
    pub paths: BTreeMap<u32, Vec<usize>>,
    /// The frames of each address, as `std::backtrace::Backtrace` displays them.
    pub names: BTreeMap<usize, String>,
}

/// Where one task stands.
#[derive(Clone, Debug)]
pub struct TaskReport {
    /// Tasks are numbered as they first wait. One may get the number of a task that has ended.
    pub number: u32,
    /// The thread that polled it last, unless that has ended.
    pub thread: Option<ThreadNumber>,
    /// When that was.
    pub since: Duration,
    /// The paths by which it has begun to wait since it was last woken, oldest first.
    pub paths: Vec<u32>,
    /// Whether a wake is known to do nothing.
    pub ignores_wakes: bool,
}

type Chains<'a> = BTreeMap<u32, Chain<'a>>;

fn current<'c, 'a>(chains: &'c Chains<'a>, paths: &[u32]) -> Vec<&'c Chain<'a>> {
    chain::current(&paths.iter().filter_map(|path| chains.get(path)).collect::<Vec<_>>())
}

impl Awaits {
    fn chains(&self) -> Chains<'_> {
        self.paths.iter().map(|(&path, calls)| (path, Chain::new(calls, &self.names))).collect()
    }

    /// Forgets the tasks that have ended, and only left a waker behind. `threads` are those that live.
    pub fn forget_ended(&mut self, threads: &[ThreadReport]) {
        if self.tasks.is_empty() {
            return;
        }
        let mut tasks = std::mem::take(&mut self.tasks);
        let chains = self.chains();
        let is_in_block_on = |thread: &&ThreadReport| {
            Stack::parse(&thread.stack).frames.iter().any(Frame::is_block_on)
        };
        let mut blockers: Vec<_> =
            threads.iter().filter(is_in_block_on).map(|t| t.number).collect();
        // The waker of a `block_on` may outlive it and still work. A thread is in its latest at most.
        tasks.reverse();
        tasks.retain(|task| match task.paths.last().and_then(|path| chains.get(path)) {
            Some(chain) if chain.is_blocked_on => {
                let blocker = blockers.iter().position(|&thread| Some(thread) == task.thread);
                blocker.map(|index| blockers.swap_remove(index)).is_some()
            }
            _ => !task.ignores_wakes,
        });
        tasks.reverse();
        self.tasks = tasks;
    }

    /// Groups the tasks that pass `filter`. The user's own come first, and then the longest waits.
    pub fn group(&self, filter: impl Fn(&TaskReport) -> bool) -> Vec<Group<'_>> {
        let (chains, mut groups) = (self.chains(), Vec::<Group<'_>>::new());
        let mut known: BTreeMap<&[u32], usize> = BTreeMap::new();
        for task in self.tasks.iter().filter(|task| filter(task)) {
            let index = *known.entry(&task.paths).or_insert_with(|| {
                let group = Group::of(&current(&chains, &task.paths));
                groups.iter().position(|other| other.waits == group.waits).unwrap_or_else(|| {
                    groups.push(group);
                    groups.len() - 1
                })
            });
            groups[index].members.push(task);
        }
        groups.sort_by_key(|group| !group.is_users);
        groups
    }
}

/// Tasks that wait at the same places.
pub struct Group<'a> {
    members: Vec<&'a TaskReport>,
    /// Each chain of places, and what is awaited at its end.
    waits: Vec<(Vec<String>, Vec<String>)>,
    is_users: bool,
}

impl Group<'_> {
    fn of(chains: &[&Chain<'_>]) -> Self {
        let mut waits: Vec<(Vec<String>, Vec<String>)> = Vec::new();
        for chain in chains {
            let places = chain.places();
            let index = waits.iter().position(|(other, _)| *other == places).unwrap_or_else(|| {
                waits.push((places, Vec::new()));
                waits.len() - 1
            });
            let (callees, callee) =
                (&mut waits[index].1, chain.callee().map(|c| Plain(c).to_string()));
            callees.extend(callee.filter(|callee| !callees.contains(callee)));
        }
        // `select!` polls its branches in a random order, which must not keep like tasks apart.
        waits.iter_mut().for_each(|(_, callees)| callees.sort());
        waits.sort();
        Self { members: Vec::new(), waits, is_users: chains.iter().any(|chain| chain.is_users()) }
    }

    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (first, last) = (self.members[0], self.members[self.members.len() - 1]);
        let mut numbers: Vec<_> =
            self.members.iter().take(LISTED).map(|task| format!("#{}", task.number)).collect();
        if self.members.len() > LISTED {
            numbers.push("...".into());
        }
        match self.members.len() {
            1 => write!(f, "\n  task #{} waits", first.number)?,
            all => write!(f, "\n  {all} tasks ({}) wait", numbers.join(", "))?,
        }
        for (index, (places, callees)) in self.waits.iter().enumerate() {
            if index != 0 {
                f.write_str(if callees.is_empty() { "\n    and also" } else { "\n    and" })?;
            }
            if !callees.is_empty() {
                write!(f, " for {}", callees.join(" and "))?;
            }
            match (index, time(first.since)) {
                (0, since) if first.since == last.since => write!(f, " (since {since})")?,
                (0, since) => write!(f, " (since {since}, the last since {})", time(last.since))?,
                _ => {}
            }
            write_places(f, places)?;
        }
        Ok(())
    }
}

/// Writes the groups' entries, each line with a newline before it.
pub fn write(f: &mut Formatter<'_>, groups: &[Group<'_>]) -> fmt::Result {
    let (listed, rest) = groups.split_at(groups.len().min(GROUPS));
    listed.iter().try_for_each(|group| group.write(f))?;
    match rest.iter().map(|group| group.members.len() as u64).sum() {
        0 => Ok(()),
        tasks => write!(f, "\n  and {} at other places", count(tasks, "more task")),
    }
}

impl Timeline {
    /// Turns the engine's record of wakers into one event for the start of each wait and one for its
    /// end. A wait that the task went past, or that it left behind when it ended, is taken out.
    pub fn resolve_tasks(&mut self, awaits: &Awaits) {
        let chains = awaits.chains();
        // The events by which each task has begun to wait since it was last woken.
        let mut open: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
        let mut waits: Vec<(Vec<usize>, Option<usize>)> = Vec::new();
        for (index, event) in self.events.iter().enumerate() {
            match (event.task(), event.kind) {
                (None, _) => {}
                (Some(task), EventKind::Blocked(_)) => open.entry(task).or_default().push(index),
                (Some(task), kind) => {
                    // A waker that is dropped at once was for a branch that lost.
                    let has_lasted = |starts: &Vec<usize>| {
                        kind != EventKind::Ended || !starts.contains(&(index - 1))
                    };
                    waits.extend(open.remove(&task).filter(has_lasted).map(|s| (s, Some(index))));
                }
            }
        }
        waits.extend(
            awaits.tasks.iter().filter_map(|task| Some((open.remove(&task.number)?, None))),
        );

        let mut kept: Vec<_> = self.events.iter().map(|event| event.task().is_none()).collect();
        let mut lanes: BTreeMap<(u32, Option<&str>), ThreadNumber> = BTreeMap::new();
        let mut known: BTreeMap<Vec<u32>, (u32, Option<&str>)> = BTreeMap::new();
        for (starts, end) in waits {
            let start = starts[starts.len() - 1];
            let mut paths = Vec::new();
            for &index in &starts {
                if let EventKind::Blocked(Wait::Await(path)) = self.events[index].kind {
                    paths.retain(|&other| other != path);
                    paths.push(path);
                }
            }
            let (place, name) = *known.entry(paths).or_insert_with_key(|paths| {
                let chains = current(&chains, paths);
                self.awaits.push(describe(&chains));
                (self.awaits.len() as u32 - 1, chains.last().and_then(|chain| chain.name()))
            });
            let (task, next) =
                (self.events[start].thread - FIRST_TASK, FIRST_TASK + lanes.len() as u32);
            let lane = *lanes.entry((task, name)).or_insert(next);
            self.events[start].kind = EventKind::Blocked(Wait::Await(place));
            for index in [start].into_iter().chain(end) {
                (self.events[index].thread, kept[index]) = (lane, true);
            }
        }
        let mut kept = kept.into_iter();
        self.events.retain(|_| kept.next() == Some(true));
        self.tasks.extend(lanes.into_iter().map(|((task, name), lane)| match name {
            Some(name) => (lane, format!("task {} #{task}", Plain(name))),
            None => (lane, format!("task #{task}")),
        }));
    }
}

/// Completes a sentence that starts with the task.
fn describe(chains: &[&Chain<'_>]) -> String {
    let mut lines: Vec<_> = chains.iter().filter_map(|chain| chain.line()).collect();
    lines.sort_unstable();
    lines.dedup();
    match (lines.join(" and "), chains.iter().any(|chain| chain.is_users())) {
        (lines, _) if lines.is_empty() => "waits".into(),
        (lines, true) => format!("waits at {}", Plain(&lines)),
        (packages, false) => format!("waits in {}", Plain(&packages)),
    }
}

impl Event {
    /// Which task this is an event of, if it is no thread's.
    pub(super) fn task(&self) -> Option<u32> {
        self.thread.checked_sub(FIRST_TASK).filter(|_| lane_host(self.thread).is_none())
    }
}
