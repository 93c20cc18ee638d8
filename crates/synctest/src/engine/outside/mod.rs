//! What may act and is not in the bubble: other processes, other threads and the kernel.

mod account;
mod children;
pub mod family;
mod sharing;

pub use account::Account;
pub use family::start_outside;

use super::carrier::waiters::Presence;
use super::io::Descriptors;
use crate::config::Config;
use crate::event::Hold;
use crate::heap::List;
use crate::model::{Id, NEVER, nanoseconds};
use crate::sys::{kernel, tls};
use sharing::Sharing;

#[derive(Default)]
pub struct Outside {
    pub children: children::Children,
    pub sharing: Sharing,
    pub presence: Presence,
    /// Holds that blocked threads have declared.
    pub holds: List<(Id, Hold)>,
    /// Set whenever the outside is spoken to or heard from, which renews its patience.
    pub heard: bool,
    heard_at: u64,
    /// What was last polled for other than through a descriptor, and until when that holds.
    polled: Option<(Hold, u64)>,
    patience: u64,
    /// Set when a hold has ended since the last collection.
    pub is_stale: bool,
    had_helpers: bool,
    /// Whether glibc has been given work for threads of its own.
    pub has_libc_threads: bool,
}

impl Outside {
    pub fn restart(&mut self, config: &Config, is_shared: bool) {
        self.holds.clear();
        (self.polled, self.has_libc_threads) = (None, false);
        self.sharing = Sharing::default();
        self.sharing.is_shared = is_shared;
        if is_shared {
            self.sharing.family = tls::slots().family.get();
        }
        self.patience = config.outside_patience.map_or(NEVER, nanoseconds);
        (self.heard, self.had_helpers) = (true, false);
    }

    pub fn release(&mut self) {
        self.presence.withdraw();
        self.children = children::Children::default();
    }

    /// Whether other tests may run in this process.
    #[inline(always)]
    pub fn is_process_shared(&self) -> bool {
        self.sharing.is_shared
    }

    /// Whether a thread that the root started before the bubble is alive.
    pub fn has_helpers(&self) -> bool {
        self.sharing.has_helpers()
    }

    /// Whether a child or another descendant may be alive.
    pub fn has_children(&mut self) -> bool {
        self.children.is_any_running()
    }

    /// Notes that the outside has been spoken to or heard from, which renews the patience.
    pub fn note_contact(&mut self) {
        self.heard = true;
    }

    /// Notes that a thread outside the bubble may have been given work.
    pub fn note_work_sent(&mut self) {
        self.heard = true;
    }

    /// From now on, a wake for `address` from outside reaches this bubble.
    #[inline(always)]
    pub fn expect_wake(&mut self, address: usize) {
        self.presence.count(address);
    }

    /// A call that could not wait found that the outside has yet to act.
    pub fn note_poll(&mut self, hold: Hold) {
        self.polled = Some((hold, kernel::real_now() + crate::model::SECOND));
    }

    /// What may yet act, however long it has been silent.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn any(&mut self, descriptors: &mut Descriptors) -> Option<Hold> {
        if !self.children.is_empty()
            && let Some(hold) = self.child_hold()
        {
            return Some(hold);
        }
        if !self.holds.is_empty() {
            return Some(self.holds[0].1);
        }
        if let Some((hold, until)) = self.polled {
            if kernel::real_now() < until {
                return Some(hold);
            }
            self.polled = None;
        }
        if descriptors.has_outside()
            && let Some(hold) = descriptors.hold(&mut self.is_stale)
        {
            return Some(hold);
        }
        let has_helpers = self.sharing.may_act();
        self.is_stale |= self.had_helpers && !has_helpers;
        self.had_helpers = has_helpers;
        if has_helpers { Some(Hold::Helper) } else { None }
    }

    /// Whether the outside has been silent for so long that it no longer holds the clock.
    pub fn is_out_of_patience(&mut self, descriptors: &Descriptors) -> bool {
        let now = kernel::real_now();
        if std::mem::take(&mut self.heard) {
            self.heard_at = now;
        }
        now - self.heard_at.max(descriptors.last_contact()) >= self.patience
            && self.sharing.culprit.is_none()
    }
}
