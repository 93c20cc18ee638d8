//! The threads that can run, in the order in which they became able to.

use crate::heap::List;

#[derive(Default)]
#[repr(C)]
pub struct RunQueue {
    pub len: u32,
    /// Atomics and locks are points only while `len` is at least this. Patched code reads the two.
    pub(super) least_for_points: u32,
    /// A ring whose length is a power of two. Under a seed, `head` stays at zero.
    pub(super) ring: List<u32>,
    head: u32,
}

impl RunQueue {
    pub fn restart(&mut self) {
        (self.head, self.len, self.least_for_points) = (0, 0, u32::MAX);
    }

    /// Makes room for a new thread.
    pub fn admit(&mut self, thread: u32) {
        if self.ring.len() <= thread {
            self.straighten();
            (0..self.ring.len().max(1)).for_each(|_| self.ring.push(0));
        }
    }

    pub(super) fn straighten(&mut self) {
        self.ring.rotate_left(self.head as usize);
        self.head = 0;
    }

    #[inline(always)]
    fn place(&self, offset: u32) -> u32 {
        (self.head + offset) & (self.ring.len() - 1)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn push(&mut self, thread: u32) {
        let place = self.place(self.len);
        self.ring[place] = thread;
        self.len += 1;
    }

    pub(super) fn first(&self) -> Option<u32> {
        (self.len != 0).then(|| self.ring[self.head])
    }

    /// Moves a thread that is in the queue to its front.
    pub fn promote(&mut self, thread: u32) {
        self.straighten();
        let queue = &mut (*self.ring)[..self.len as usize];
        if let Some(place) = queue.iter().position(|&other| other == thread) {
            queue[..=place].rotate_right(1);
        }
    }

    /// Drops the thread that has just been promoted.
    pub fn remove_first(&mut self) {
        (*self.ring)[..self.len as usize].rotate_left(1);
        self.len -= 1;
    }

    /// Takes the first thread. The queue must not be empty.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn pop(&mut self) -> u32 {
        let thread = self.ring[self.head];
        self.head = self.place(1);
        self.len -= 1;
        thread
    }

    /// The whole queue, under a seed.
    pub(super) fn all(&self) -> &[u32] {
        &(*self.ring)[..self.len as usize]
    }

    /// Takes the thread at `place`, under a seed.
    pub(super) fn take(&mut self, mut place: u32) -> u32 {
        let thread = self.ring[place];
        self.len -= 1;
        while place < self.len {
            self.ring[place] = self.ring[place + 1];
            place += 1;
        }
        thread
    }
}
