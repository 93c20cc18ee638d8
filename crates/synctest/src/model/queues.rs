//! Wait queues: which threads wait on which key, first come first.

use crate::heap::{List, scatter};

/// What a waker names. Addresses stand for themselves; the rest lie above any address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub u64);

impl Key {
    /// No waker can name this wait.
    pub const NONE: Self = Self(0);
    /// Threads in `wait()` or `idle()`.
    pub const IDLE: Self = Self(1 << 63);
    /// Threads that poll several descriptors.
    pub const POLLERS: Self = Self(Self::IDLE.0 + 1);
    /// The root, once the body has returned.
    pub const DRAIN: Self = Self(Self::IDLE.0 + 2);

    pub const fn is_address(self) -> bool {
        self.0 != Self::NONE.0 && self.0 < Self::IDLE.0
    }

    #[inline(always)]
    pub const fn endpoint(index: u32) -> Self {
        Self(Self::IDLE.0 | 1 << 32 | index as u64)
    }

    pub const fn alarm(alarm: u32) -> Self {
        Self(Self::IDLE.0 | 3 << 32 | alarm as u64)
    }

    pub const fn end_of(thread: u32) -> Self {
        Self(Self::IDLE.0 | 2 << 32 | thread as u64)
    }
}

pub const END: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Link {
    key: u64,
    mask: u32,
    previous: u32,
    next: u32,
}

#[derive(Clone, Copy)]
struct Bucket {
    first: u32,
    last: u32,
}

/// A hash table of doubly linked lists, with one link for each thread.
#[derive(Default)]
pub struct Queues {
    links: List<Link>,
    buckets: List<Bucket>,
}

impl Queues {
    pub fn clear(&mut self) {
        self.links.clear();
        self.buckets.clear();
    }

    /// Makes room for this thread, keeping two buckets or more for each.
    pub fn admit(&mut self, thread: u32) {
        if thread < self.links.len() {
            return;
        }
        self.links.push(Link { key: 0, mask: 0, previous: END, next: END });
        let old = self.buckets.len();
        if old >= 2 * self.links.len() {
            return;
        }
        for _ in 0..old.max(2) {
            self.buckets.push(Bucket { first: END, last: END });
        }
        // Each old bucket splits between itself and one new bucket, in order.
        for bucket in 0..old {
            let mut waiter = self.buckets[bucket].first;
            self.buckets[bucket] = Bucket { first: END, last: END };
            while waiter != END {
                let link = self.links[waiter];
                self.join(waiter, Key(link.key), link.mask);
                waiter = link.next;
            }
        }
    }

    #[inline(always)]
    fn bucket(&self, key: u64) -> u32 {
        scatter(key) & (self.buckets.len() - 1)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn join(&mut self, thread: u32, key: Key, mask: u32) {
        let bucket = self.bucket(key.0);
        let bucket = &mut self.buckets[bucket];
        let previous = bucket.last;
        bucket.last = thread;
        match previous {
            END => bucket.first = thread,
            _ => self.links[previous].next = thread,
        }
        self.links[thread] = Link { key: key.0, mask, previous, next: END };
    }

    /// Does nothing if the thread is in no queue.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn leave(&mut self, thread: u32) {
        let link = &mut self.links[thread];
        if link.key == 0 {
            return;
        }
        let Link { key, previous, next, .. } = *link;
        link.key = 0;
        let bucket = self.bucket(key);
        match previous {
            END => self.buckets[bucket].first = next,
            _ => self.links[previous].next = next,
        }
        match next {
            END => self.buckets[bucket].last = previous,
            _ => self.links[next].previous = previous,
        }
    }

    /// The first thread that waits on `key` with a bit of `mask`, or [`END`].
    #[inline(always)]
    pub fn first(&self, key: Key, mask: u32) -> u32 {
        self.search(self.buckets[self.bucket(key.0)].first, key, mask)
    }

    /// The one after `thread`.
    #[inline(always)]
    pub fn after(&self, thread: u32, key: Key, mask: u32) -> u32 {
        self.search(self.links[thread].next, key, mask)
    }

    #[inline(always)]
    fn search(&self, mut thread: u32, key: Key, mask: u32) -> u32 {
        while thread != END {
            let link = &self.links[thread];
            if link.key == key.0 && link.mask & mask != 0 {
                break;
            }
            thread = link.next;
        }
        thread
    }

    /// Moves a thread to the end of another key's queue.
    pub fn transfer(&mut self, thread: u32, key: Key) {
        self.leave(thread);
        self.join(thread, key, self.links[thread].mask);
    }

    pub fn key_of(&self, thread: u32) -> Key {
        Key(self.links[thread].key)
    }
}
