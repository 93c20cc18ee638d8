//! Signals that came while the engine was running, kept until it can route them.

use libc::siginfo_t;
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Only the carrier and its handlers use it.
pub struct Caught {
    written: AtomicUsize,
    read: AtomicUsize,
    ring: [Cell<MaybeUninit<siginfo_t>>; 64],
}

impl Default for Caught {
    fn default() -> Self {
        Self {
            written: 0.into(),
            read: 0.into(),
            ring: [const { Cell::new(MaybeUninit::uninit()) }; _],
        }
    }
}

impl Caught {
    pub fn push(&self, info: &siginfo_t) {
        if self.written.load(SeqCst) - self.read.load(SeqCst) < self.ring.len() {
            self.ring[self.written.fetch_add(1, SeqCst) % self.ring.len()]
                .set(MaybeUninit::new(*info));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.read.load(SeqCst) == self.written.load(SeqCst)
    }

    pub fn pop(&self) -> Option<siginfo_t> {
        (!self.is_empty()).then(|| {
            // SAFETY: a handler fills its slot before the code that it interrupted goes on.
            let info =
                unsafe { self.ring[self.read.load(SeqCst) % self.ring.len()].get().assume_init() };
            self.read.fetch_add(1, SeqCst);
            info
        })
    }
}
