//! What `describe.py` says about the interpreter's threads and tasks.

use crate::event::{ThreadNumber, Wait};
use crate::report::{Failure, Plain, ThreadReport};
use crate::sys::python;
use std::ffi::CStr;

/// Of the tasks that wait at one place, this many are named.
const NAMED: usize = 6;

const SOURCE: &CStr = {
    let text = concat!(include_str!("describe.py"), "\0");
    let Ok(source) = CStr::from_bytes_with_nul(text.as_bytes()) else { panic!("it has a NUL") };
    source
};

/// One thread or task.
struct Entry {
    /// A thread's `pthread_t`. A task has none.
    pthread: Option<libc::pthread_t>,
    name: String,
    /// What its Python line waits for: `lock`, `condition`, the `pthread_t` to join, or nothing.
    wait: String,
    /// A thread's calls as `std::backtrace::Backtrace` displays them, or a line for each of a task's.
    stack: String,
}

pub struct Description(Vec<Entry>);

/// Waits for the interpreter's lock. `None` if Python cannot answer.
pub fn describe() -> Option<Description> {
    let bytes = python::run(SOURCE, c"DESCRIPTION")?;
    let text = String::from_utf8_lossy(&bytes);
    let fields: Vec<_> = text.split('\0').collect();
    let entries = fields.as_chunks().0.iter().map(|&[pthread, name, wait, stack]| Entry {
        pthread: pthread.parse().ok(),
        name: name.into(),
        wait: wait.into(),
        stack: stack.into(),
    });
    Some(Description(entries.collect()))
}

impl Description {
    fn tasks(&self) -> String {
        let mut groups: Vec<(&str, Vec<String>)> = Vec::new();
        for task in self.0.iter().filter(|entry| entry.pthread.is_none()) {
            let name = format!("\"{}\"", Plain(&task.name));
            match groups.iter_mut().find(|(stack, _)| *stack == task.stack) {
                Some((_, names)) => names.push(name),
                None => groups.push((&task.stack, vec![name])),
            }
        }
        let mut text = String::new();
        for (stack, names) in groups {
            text += &format!("\n  {}", names[..names.len().min(NAMED)].join(", "));
            text += &match names.len() {
                1 => " waits".to_owned(),
                2..=NAMED => " wait".to_owned(),
                count => format!(" and {} more wait", count - NAMED),
            };
            text.extend(stack.lines().map(|line| format!("\n      {}", Plain(line))));
        }
        text
    }

    /// Adds the tasks, and puts Python's names and lines in the place of the interpreter's own.
    pub fn add_to(&self, failure: &mut Failure, pthreads: &[(ThreadNumber, libc::pthread_t)]) {
        failure.python_tasks = self.tasks().into();
        self.add_to_threads(&mut failure.threads, pthreads);
        let named = |thread: &ThreadReport| Some((thread.number, thread.name.clone()?));
        failure.timeline.names.extend(failure.threads.iter().filter_map(named));
    }

    pub fn add_to_threads(
        &self,
        threads: &mut [ThreadReport],
        pthreads: &[(ThreadNumber, libc::pthread_t)],
    ) {
        let number_of = |pthread| Some(pthreads.iter().find(|pair| pair.1 == pthread)?.0);
        for entry in &self.0 {
            let number = entry.pthread.and_then(number_of);
            let Some(thread) = threads.iter_mut().find(|thread| Some(thread.number) == number)
            else {
                continue;
            };
            if !entry.name.is_empty() {
                thread.name = Some(entry.name.clone());
            }
            thread.stack.clone_from(&entry.stack);
            // CPython builds all of these from semaphores.
            if thread.wait == Some(Wait::Semaphore) {
                let joined = entry.wait.parse().ok().and_then(number_of);
                thread.wait = Some(match entry.wait.as_str() {
                    "lock" => Wait::Mutex,
                    "condition" => Wait::Condition,
                    _ => joined.map_or(Wait::Semaphore, Wait::Join),
                });
            }
        }
    }
}
