//! Which async tasks wait, and where.
//!
//! A task that is about to wait leaves a clone of its waker with what it waits for, or checks with
//! `will_wake` that one is there. The stack at that moment is its chain of `.await`s. The wait lasts until
//! a clone is woken, or the last one is dropped.

use super::Part;
use crate::event::{EventKind, FIRST_TASK, Wait, Waker};
use crate::heap::{List, scatter};
use crate::model::{Id, Model};
use crate::report::{Awaits, TaskReport, Timeline};
use crate::sys::atomics;
use crate::sys::callers::{Callers, Namer, Path};
use crate::sys::wakers::{RawWaker, have_ended};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// A task may wait at several places at once, as in a `select!`. This many of the latest are kept.
const PLACES: usize = 8;
const NONE: u32 = u32::MAX;

/// What is known of the task with one waker. A later task at the same address takes its place.
struct Task {
    waker: RawWaker,
    /// The next task in its bucket.
    next: u32,
    /// How many clones of the waker there are.
    clones: u32,
    /// The thread that polled it last, and when.
    thread: Id,
    since: u64,
    /// Tells which of two tasks began to wait later.
    order: u64,
    /// Where it has begun to wait since it was last woken, oldest first.
    paths: [Path; PLACES],
    count: usize,
}

#[derive(Default)]
pub struct Tasks {
    all: List<Task>,
    /// The first task of each bucket. There are as many buckets as tasks, or more.
    buckets: List<u32>,
    waits: u64,
    callers: Callers,
    is_ignoring: bool,
}

static IS_IGNORING: AtomicBool = AtomicBool::new(false);

/// Has the process's later bubbles follow no tasks.
pub fn ignore_in_process() {
    IS_IGNORING.store(true, Relaxed);
}

impl Tasks {
    #[inline(always)]
    pub fn restart(&mut self) {
        self.all.clear();
        self.buckets.clear();
        self.is_ignoring = atomics::load_flag(&IS_IGNORING);
    }

    /// For a child in a tree. The first process gives the reports, and could not name its paths.
    pub fn ignore(&mut self) {
        self.restart();
        self.is_ignoring = true;
    }

    /// The first task of the bucket for `data`.
    #[inline(always)]
    fn first(&self, data: usize) -> u32 {
        match self.buckets.len() {
            0 => NONE,
            buckets => self.buckets[scatter(data as u64) & (buckets - 1)],
        }
    }

    #[inline(never)]
    fn add(&mut self, waker: RawWaker) -> u32 {
        let (index, paths) = (self.all.len(), [0; PLACES]);
        let (next, clones, thread, since, order, count) = (NONE, 0, 0, 0, 0, 0);
        self.all.push(Task { waker, next, clones, thread, since, order, paths, count });
        let mut unplaced = index;
        if index == self.buckets.len() {
            let buckets = (index * 4).max(16);
            (self.buckets, unplaced) = (List::with_capacity(buckets), 0);
            while self.buckets.len() < buckets {
                self.buckets.push(NONE);
            }
        }
        while unplaced <= index {
            let (task, last) = (&mut self.all[unplaced], self.buckets.len() - 1);
            let first = &mut self.buckets[scatter(task.waker.data as u64) & last];
            (task.next, *first) = (*first, unplaced);
            unplaced += 1;
        }
        index
    }
}

impl Part<'_, Tasks> {
    /// The current thread has left `waker` with something to wait for, as a new clone or an old one.
    /// A runtime keeps the waker that it lends in the frame that polls the task, so what lies beyond
    /// that frame is no part of the task.
    #[inline(always)]
    pub fn wait(self, waker: &RawWaker, is_new: bool) {
        let (tasks, model) = (self.state, self.model);
        if tasks.is_ignoring {
            return;
        }
        let path = tasks.callers.identify(waker as *const RawWaker as usize);
        let mut index = tasks.first(waker.data);
        let task = loop {
            if index == NONE {
                index = tasks.add(*waker);
            }
            match &mut tasks.all[index] {
                task if task.waker.data == waker.data => break task,
                other => index = other.next,
            }
        };
        tasks.waits += 1;
        task.clones += (is_new || task.clones == 0) as u32;
        (task.waker.table, task.order) = (waker.table, tasks.waits);
        (task.thread, task.since) = (model.current, model.now());
        if task.count != 0 {
            task.make_room_for(path);
        }
        task.paths[task.count] = path;
        task.count += 1;
        if model.log.is_tracing() {
            let kind = EventKind::Blocked(Wait::Await(path));
            model.log.record(model.now(), FIRST_TASK + index, kind);
        }
    }

    /// The current thread wakes the task with this `data`, or drops a clone of its waker, or both.
    #[inline(always)]
    pub fn release(self, data: usize, wakes: bool, drops: bool) {
        let (tasks, model) = (self.state, self.model);
        let mut index = tasks.first(data);
        let task = loop {
            if index == NONE {
                return;
            }
            match &mut tasks.all[index] {
                task if task.waker.data == data => break task,
                other => index = other.next,
            }
        };
        task.clones -= (drops && task.clones != 0) as u32;
        if task.count != 0 && (wakes || task.clones == 0) {
            task.count = 0;
            if model.log.is_tracing() {
                let woken = EventKind::Woken(Waker::Thread(model.number()));
                let kind = if wakes { woken } else { EventKind::Ended };
                model.log.record(model.now(), FIRST_TASK + index, kind);
            }
        }
    }
}

impl Task {
    /// Forgets an earlier wait on the same path, or else the oldest if there is no room.
    fn make_room_for(&mut self, path: Path) {
        let mut index = 0;
        while index < self.count && self.paths[index] != path {
            index += 1;
        }
        if index < self.count || self.count == PLACES {
            index %= PLACES;
            self.count -= 1;
            while index < self.count {
                self.paths[index] = self.paths[index + 1];
                index += 1;
            }
        }
    }
}

impl Tasks {
    /// The tasks that have left a waker and have not been woken, in the order that they began to wait,
    /// and the calls of each of their paths and of those in `timeline`.
    pub fn report(&self, model: &Model, timeline: &Timeline) -> Awaits {
        let mut waiting: Vec<_> = (0..).zip(&*self.all).filter(|(_, t)| t.count != 0).collect();
        waiting.sort_by_key(|(_, task)| task.order);
        let wakers: Vec<_> = waiting.iter().map(|(_, task)| task.waker).collect();
        let report = |((number, task), ignores_wakes): ((u32, &Task), bool)| TaskReport {
            number,
            thread: model.threads.get(task.thread).map(|thread| thread.number),
            since: Duration::from_nanos(task.since),
            paths: task.paths[..task.count].to_vec(),
            ignores_wakes,
        };
        let tasks: Vec<_> = waiting.into_iter().zip(have_ended(&wakers)).map(report).collect();
        let traced = timeline.events.iter().filter_map(|event| match event.kind {
            EventKind::Blocked(Wait::Await(path)) => Some(path),
            _ => None,
        });
        let mut paths: BTreeSet<Path> = traced.collect();
        paths.extend(tasks.iter().flat_map(|task| &task.paths));
        let paths: BTreeMap<_, _> =
            paths.into_iter().map(|path| (path, self.callers.addresses(path))).collect();
        let (addresses, mut namer) = (BTreeSet::from_iter(paths.values().flatten()), None);
        let name = |&address| (address, namer.get_or_insert_with(Namer::new).name(address));
        Awaits { names: addresses.into_iter().map(name).collect(), paths, tasks }
    }
}
