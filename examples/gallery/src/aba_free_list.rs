//! A lock-free list of free slots compares only its head. While one thread is about to take the head,
//! another takes two slots and gives the first back, so the second is handed out twice.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

const SLOT: u64 = 0xFF;

struct FreeList {
    /// A slot, and above it a version.
    head: AtomicU64,
    next: [AtomicU64; 4],
    /// What each change adds to the version.
    step: u64,
}

impl FreeList {
    fn replace_head(&self, head: u64, slot: u64) -> bool {
        let new = (head & !SLOT) + self.step + slot;
        self.head.compare_exchange(head, new, SeqCst, SeqCst).is_ok()
    }

    fn take(&self) -> u64 {
        loop {
            let head = self.head.load(SeqCst);
            if self.replace_head(head, self.next[(head & SLOT) as usize].load(SeqCst)) {
                return head & SLOT;
            }
        }
    }

    fn give_back(&self, slot: u64) {
        loop {
            let head = self.head.load(SeqCst);
            self.next[slot as usize].store(head & SLOT, SeqCst);
            if self.replace_head(head, slot) {
                return;
            }
        }
    }
}

fn take_three_slots(step: u64) {
    let list = FreeList { head: AtomicU64::new(0), next: [1, 2, 3, 0].map(AtomicU64::new), step };
    let held = thread::scope(|scope| {
        let one = scope.spawn(|| list.take());
        let other = scope.spawn(|| {
            let (first, second) = (list.take(), list.take());
            list.give_back(first);
            second
        });
        [one.join().unwrap(), other.join().unwrap()]
    });
    assert!(!held.contains(&list.take()), "a slot was handed out twice");
}

#[synctest::test]
fn buggy() {
    take_three_slots(0);
}

#[synctest::test]
fn fixed() {
    take_three_slots(SLOT + 1);
}
