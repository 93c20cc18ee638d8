//! What the other processes of a tree tell the first: their events, and their part of a report.

use super::page::Shared;
use crate::event::{Event, ThreadNumber, Wait};
use crate::model::Model;
use crate::report::ThreadReport;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

const MOST_EVENTS: usize = 1 << 20;
/// The names of this many of the latest threads are kept.
const MOST_NAMES: usize = 1 << 16;
/// The threads of one process that a report can show, and the bytes of their names and stacks.
const MOST_THREADS: usize = 1 << 12;
const MOST_TEXT: usize = 4 << 20;

/// A command line, cut short if need be, and padded with zeros.
pub type Command = [u8; 60];

#[repr(C)]
struct Name {
    number: AtomicU32,
    command: Shared<Command>,
}

#[derive(Clone, Copy)]
struct Stand {
    number: ThreadNumber,
    wait: Option<Wait>,
    since: Duration,
    deadline: Option<Duration>,
    /// Where its name and its stack end in the text.
    ends: [usize; 2],
}

/// Only the holder of the baton uses it. A count goes up after what it counts has been written.
#[repr(C)]
pub struct Journal {
    /// The events since the first process last had the baton, and those of them that were not kept.
    written: AtomicU64,
    dropped: AtomicU64,
    threads: AtomicU32,
    reason_length: AtomicU32,
    events: [Shared<Event>; MOST_EVENTS],
    names: [Name; MOST_NAMES],
    reason: [Shared<u8>; 1024],
    stands: [Shared<Stand>; MOST_THREADS],
    text: [Shared<u8>; MOST_TEXT],
}

/// Copies as much as there is room for, and returns how much that is.
fn put(text: &str, room: &[Shared<u8>]) -> usize {
    room.iter().zip(text.bytes()).map(|(cell, byte)| cell.set(byte)).count()
}

fn take(cells: &[Shared<u8>]) -> String {
    String::from_utf8_lossy(&cells.iter().map(Shared::read).collect::<Vec<_>>()).into_owned()
}

impl Journal {
    /// One entry more than a log holds, so that a write which was cut short is never read.
    fn ring(&self, model: &Model) -> &[Shared<Event>] {
        &self.events[..(model.log.capacity as usize + 1).min(MOST_EVENTS)]
    }

    /// Moves the events of a process other than the first here. Its threads go by its `command`.
    pub fn add_events(&self, model: &mut Model, command: &Command) {
        if model.log.is_empty() {
            return;
        }
        let (ring, mut written) = (self.ring(model), self.written.load(SeqCst));
        self.dropped.fetch_add(model.log.dropped(), SeqCst);
        for event in model.log.events() {
            if self.names[event.thread as usize % MOST_NAMES].number.load(SeqCst) != event.thread {
                self.set_name(event.thread, command);
            }
            ring[written as usize % ring.len()].set(event);
            written += 1;
            self.written.store(written, SeqCst);
        }
        model.log.clear();
    }

    /// Moves the events to the log of the first process.
    pub fn take_events(&self, model: &mut Model) {
        let (ring, written) = (self.ring(model), self.written.swap(0, SeqCst));
        let first = written.saturating_sub(ring.len() as u64 - 1);
        model.log.note_dropped(first + self.dropped.swap(0, SeqCst));
        for index in first..written {
            // SAFETY: it is below the count, and has not been written over since.
            model.log.extend(unsafe { ring[index as usize % ring.len()].get() });
        }
    }

    pub fn set_name(&self, number: ThreadNumber, command: &Command) {
        let name = &self.names[number as usize % MOST_NAMES];
        name.command.set(*command);
        name.number.store(number, SeqCst);
    }

    /// The command of the process that has or had this thread.
    pub fn name(&self, number: ThreadNumber) -> Option<String> {
        let name = &self.names[number as usize % MOST_NAMES];
        let command = name.command.read();
        let text = command.split(|&byte| byte == 0).next().filter(|text| !text.is_empty())?;
        (name.number.load(SeqCst) == number).then(|| String::from_utf8_lossy(text).into_owned())
    }

    /// Says why a process other than the first has failed.
    pub fn set_reason(&self, reason: &str) {
        self.reason_length.store(put(reason, &self.reason) as u32, SeqCst);
    }

    pub fn reason(&self) -> String {
        take(&self.reason[..self.reason_length.load(SeqCst) as usize])
    }

    pub fn set_threads(&self, threads: &[ThreadReport]) {
        let mut end = 0;
        for (cell, thread) in self.stands.iter().zip(threads) {
            let ends = [thread.name.as_deref().unwrap_or_default(), &thread.stack].map(|text| {
                end += put(text, &self.text[end..]);
                end
            });
            let &ThreadReport { number, wait, since, deadline, .. } = thread;
            cell.set(Stand { number, wait, since, deadline, ends });
        }
        self.threads.store(threads.len().min(MOST_THREADS) as u32, SeqCst);
    }

    pub fn take_threads(&self) -> Vec<ThreadReport> {
        let (stands, mut start) = (&self.stands[..self.threads.swap(0, SeqCst) as usize], 0);
        let report = |cell: &Shared<Stand>| {
            // SAFETY: it is below the count.
            let Stand { number, wait, since, deadline, ends } = unsafe { cell.get() };
            let [name, stack] =
                ends.map(|end| take(&self.text[std::mem::replace(&mut start, end)..end]));
            ThreadReport { number, name: Some(name), wait, since, deadline, stack }
        };
        stands.iter().map(report).collect()
    }
}
