//! The threads that can run, in the order that they will.

use super::chooser::{Act, Policy};
use crate::heap::List;

#[derive(Default)]
pub struct RunQueue {
    /// A ring whose length is a power of two. Under a policy, `head` stays at zero.
    ring: List<u32>,
    head: u32,
    pub len: u32,
    policy: Option<Policy>,
    /// How many choices the policy has made.
    pub choices: u64,
}

impl RunQueue {
    pub fn restart(&mut self, policy: Option<Policy>) {
        (self.head, self.len, self.choices) = (0, 0, 0);
        self.policy = policy;
    }

    /// Makes room for a new thread.
    pub fn admit(&mut self, thread: u32) {
        if self.ring.len() <= thread {
            self.straighten();
            (0..self.ring.len().max(1)).for_each(|_| self.ring.push(0));
        }
        self.note(thread, Act::Started);
    }

    fn straighten(&mut self) {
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

    /// Moves a thread that is in the queue to its front.
    pub fn promote(&mut self, thread: u32) {
        self.straighten();
        let queue = &mut (*self.ring)[..self.len as usize];
        if let Some(place) = queue.iter().position(|&other| other == thread) {
            queue[..=place].rotate_right(1);
        }
    }

    /// Takes the first thread. The queue must not be empty.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn pop(&mut self) -> u32 {
        let thread = self.ring[self.head];
        self.head = self.place(1);
        self.len -= 1;
        thread
    }

    /// Takes the thread that the policy chooses.
    pub fn pop_chosen(&mut self, current: u32) -> u32 {
        let place = match &mut self.policy {
            Some(policy) if self.len > 1 => {
                self.choices += 1;
                policy.chooser().choose(current, &(*self.ring)[..self.len as usize]) as u32
            }
            _ => 0,
        };
        self.len -= 1;
        let (thread, last) = (self.ring[place], self.ring[self.len]);
        self.ring[place] = last;
        thread
    }

    #[inline(always)]
    pub fn is_seeded(&self) -> bool {
        !matches!(self.policy, None)
    }

    pub fn note(&mut self, thread: u32, act: Act) {
        if let Some(policy) = &mut self.policy {
            policy.chooser().note(thread, act);
        }
    }
}
