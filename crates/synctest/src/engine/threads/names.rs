//! The names of threads, for the program and for reports.

use super::Threads;
use crate::event::ThreadNumber;
use crate::heap::List;
use crate::model::{Id, ROOT};
use crate::sys::arch;

/// The kernel's limit on a thread's name.
pub const LONGEST_NAME: usize = 15;

/// A name as the kernel keeps it, ending in NUL.
pub type ShortName = [u8; LONGEST_NAME + 1];

#[derive(Default)]
pub struct Name {
    whole: List<u8>,
    short: ShortName,
}

impl Name {
    /// A new thread has its creator's name in the kernel, and none in a report.
    pub fn inherited(&self) -> Self {
        Self { whole: List::new(), short: self.short }
    }
}

/// The names of the latest threads to have been forgotten, as a ring.
#[derive(Default)]
pub struct PastNames {
    names: List<(ThreadNumber, List<u8>)>,
    count: u32,
}

impl PastNames {
    pub fn clear(&mut self) {
        self.names.clear();
        self.count = 0;
    }

    pub fn keep(&mut self, number: ThreadNumber, name: &mut Name, capacity: u32) {
        if name.whole.is_empty() {
            return;
        }
        let past = (number, std::mem::take(&mut name.whole));
        if self.names.len() < capacity {
            self.names.push(past);
        } else {
            self.names[self.count % capacity] = past;
        }
        self.count = self.count.wrapping_add(1);
    }
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

impl Threads {
    /// The name that a report gives the thread.
    pub fn name(&self, id: Id) -> Option<String> {
        let thread = &self.all[id];
        if !thread.name.whole.is_empty() {
            Some(text(&thread.name.whole))
        } else if id == ROOT {
            // SAFETY: the root is the caller or is stopped, and std finds its thread afresh.
            unsafe {
                arch::as_thread(thread.context.thread_pointer, || {
                    std::thread::current().name().map(String::from)
                })
            }
        } else {
            None
        }
    }

    pub fn past_names(&self) -> impl Iterator<Item = (ThreadNumber, String)> {
        self.past_names.names.iter().map(|(number, name)| (*number, text(name)))
    }

    /// `None` if the thread has the carrier's name.
    pub fn short_name(&self, id: Id) -> Option<ShortName> {
        Some(self.all[id].name.short).filter(|short| short[0] != 0)
    }

    /// Gives one of synctest's own threads a name that only reports show.
    pub(in crate::engine) fn set_report_name(&mut self, id: Id, name: &[u8]) {
        self.all[id].name.whole = name.iter().copied().collect();
    }

    /// `whole` may be longer than the kernel allows.
    pub fn set_name(&mut self, id: Id, whole: &[u8]) {
        let (mut short, length) = (ShortName::default(), whole.len().min(LONGEST_NAME));
        short[..length].copy_from_slice(&whole[..length]);
        self.all[id].name = Name { whole: whole.iter().copied().collect(), short };
    }
}
