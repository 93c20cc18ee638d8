//! The waits that only futexes have: one that is moved to another key, and one on several keys.

use super::queues::Key;
use super::scheduler::{Id, Model, State};
use crate::event::Waker;
use crate::heap::List;

/// One of the keys of a thread that waits on several.
pub struct Choice {
    thread: Id,
    key: Key,
    was_woken: bool,
}

impl Model {
    /// Moves up to `most` waiters to another key, and returns how many. One that has a recheck would
    /// go back to its first key, so it is woken instead.
    pub fn requeue(&mut self, from: Key, to: Key, most: u32) -> u32 {
        let moved: List<Id> = self.waiters(from).take(most as usize).collect();
        for &id in moved.iter() {
            if self.rechecks.contains(&id) || self.threads[id].state != State::Blocked {
                self.queues.leave(id);
                self.timers.cancel(super::scheduler::thread_slot(id));
                self.ready(id, Waker::Thread(self.number()));
            } else {
                self.queues.transfer(id, to);
            }
        }
        moved.len() + self.wake_choosers(from, most - moved.len(), Waker::Thread(self.number()))
    }

    /// Has a wake on `key` end the current thread's next wait too.
    pub fn add_choice(&mut self, key: Key) {
        self.choices.push(Choice { thread: self.current, key, was_woken: false });
    }

    pub fn is_choice_woken(&self) -> bool {
        self.choices.iter().any(|choice| choice.thread == self.current && choice.was_woken)
    }

    /// Takes back the current thread's choices, and gives the place of the one that was woken.
    pub fn take_choice(&mut self) -> Option<usize> {
        let current = self.current;
        let mut own = self.choices.iter().filter(|choice| choice.thread == current);
        let woken = own.position(|choice| choice.was_woken);
        self.choices.retain(|choice| choice.thread != current);
        woken
    }

    /// Wakes up to `most` of the threads that have `key` among their choices, and returns how many.
    #[cold]
    pub(super) fn wake_choosers(&mut self, key: Key, most: u32, waker: Waker) -> u32 {
        let mut woken = 0;
        for index in 0..self.choices.len() {
            let choice = &mut self.choices[index];
            if woken < most && choice.key == key && !choice.was_woken {
                choice.was_woken = true;
                woken += 1;
                let thread = choice.thread;
                self.interrupt(thread, waker);
            }
        }
        woken
    }
}
