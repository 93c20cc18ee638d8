//! What a bubble tells the other bubbles while it waits for the process's other threads.
//!
//! A bubble that says it waits may be about to find its wait over. So another one *asks* by raising
//! a counter, and the first *answers* by repeating that number once it has looked again.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::SeqCst};

const RUNNING: u8 = 0;
const WAITING: u8 = 1;
const ON_REAL_TIME: u8 = 2;

static QUESTION: AtomicU64 = AtomicU64::new(0);

pub fn ask() -> u64 {
    QUESTION.fetch_add(1, SeqCst) + 1
}

/// The latest question.
pub fn question() -> u64 {
    QUESTION.load(SeqCst)
}

pub enum Status {
    Running,
    /// It cannot go on until the others are at rest. `deadline` is how long it will have waited
    /// when its next timer fires.
    Waiting {
        deadline: u64,
        answered: u64,
    },
    /// It waits for another thread, and its clock follows real time meanwhile.
    OnRealTime,
}

#[derive(Default)]
pub struct Stall {
    status: AtomicU8,
    deadline: AtomicU64,
    answered: AtomicU64,
}

impl Stall {
    pub fn wait(&self, deadline: u64, answered: u64) {
        self.deadline.store(deadline, SeqCst);
        self.answered.store(answered, SeqCst);
        self.status.store(WAITING, SeqCst);
    }

    pub fn wait_on_real_time(&self) {
        self.status.store(ON_REAL_TIME, SeqCst);
    }

    pub fn end(&self) {
        self.status.store(RUNNING, SeqCst);
    }

    pub fn status(&self) -> Status {
        match self.status.load(SeqCst) {
            WAITING => Status::Waiting {
                answered: self.answered.load(SeqCst),
                deadline: self.deadline.load(SeqCst),
            },
            ON_REAL_TIME => Status::OnRealTime,
            _ => Status::Running,
        }
    }
}
