//! What surrounds a bubble's threads: descriptors, children, signals, alarms and other threads.

mod alarms;
mod children;
mod classify;
mod deferred;
mod descriptors;
mod files;
mod numbers;
mod outside;
mod readiness;
mod signals;
mod sockets;
mod traffic;

pub use alarms::{Alarm, Bell};
pub use descriptors::{Descriptors, EndpointId, Kind, READABLE, TROUBLE, WRITABLE};
pub use files::{Inode, Timestamp};
pub use numbers::{note_close, protect};
pub use signals::{DELIVERY, signal_info};
pub use sockets::{Protocol, Socket};

use super::carrier::Carrier;
use super::sharing::Sharing;
use super::state::Process;
use super::waiters::Presence;
use crate::config::Config;
use crate::event::{Hold, Wait};
use crate::heap::{List, Slab};
use crate::model::{Id, Model, NEVER, Surroundings, nanoseconds};
use crate::sys::{kernel, tls};

pub struct World {
    carrier: &'static Carrier,
    pub descriptors: Descriptors,
    pub children: children::Children,
    pub signals: signals::Signals,
    pub alarms: Slab<Alarm>,
    pub files: files::Files,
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
    is_stale: bool,
    had_helpers: bool,
    /// Whether glibc has been given work for threads of its own.
    pub has_libc_threads: bool,
    /// Whether a bubble has started and not been released.
    pub is_live: bool,
}

impl World {
    pub fn new(carrier: &'static Carrier) -> Self {
        Self {
            carrier,
            descriptors: Descriptors::default(),
            children: children::Children::default(),
            signals: signals::Signals::new(carrier),
            alarms: Slab::default(),
            files: files::Files::default(),
            sharing: Sharing::default(),
            presence: Presence::default(),
            holds: List::new(),
            heard: false,
            heard_at: 0,
            polled: None,
            patience: NEVER,
            is_stale: false,
            had_helpers: false,
            has_libc_threads: false,
            is_live: false,
        }
    }

    pub fn restart(&mut self, config: &Config, process: Process) {
        self.signals.restart();
        self.holds.clear();
        (self.polled, self.has_libc_threads) = (None, false);
        self.sharing = Sharing::default();
        self.sharing.is_shared = process == Process::Shared;
        if self.sharing.is_shared {
            self.sharing.family = tls::slots().family;
        }
        self.patience = config.outside_patience.map_or(NEVER, nanoseconds);
        (self.heard, self.had_helpers, self.is_live) = (true, false, true);
        self.descriptors.sees_all_writes = self.carrier.traps_calls();
    }

    /// Puts what outlives the bubble back in the kernel's hands.
    pub fn hand_back(&mut self, model: &Model) {
        if !self.descriptors.is_unused() {
            self.arm_real_timers(model);
            self.descriptors.hand_back();
        }
    }

    pub fn release(&mut self, model: &Model) {
        self.hand_back(model);
        if !self.descriptors.is_unused() {
            self.descriptors = Descriptors::default();
        }
        self.presence.withdraw();
        self.signals.release();
        self.alarms.clear();
        self.children = children::Children::default();
        self.files.release();
        self.is_live = false;
    }

    /// Called before a child starts, which will inherit descriptors.
    pub fn before_child(&mut self) {
        self.descriptors.share_with_strangers();
        self.files.expect_change();
        self.heard = true;
    }

    /// What may yet act, however long it has been silent.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn any_outside(&mut self) -> Option<Hold> {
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
        if !self.descriptors.outside.is_empty()
            && let Some(hold) = self.descriptor_hold()
        {
            return Some(hold);
        }
        let has_helpers = self.sharing.may_act();
        self.is_stale |= self.had_helpers && !has_helpers;
        self.had_helpers = has_helpers;
        if has_helpers { Some(Hold::Helper) } else { None }
    }

    /// Whether a client, a change to a file or a signal from outside would wake a thread.
    pub fn is_listening(&self, model: &Model) -> bool {
        self.descriptors.is_listening()
            || model.has_blocked_on(Wait::Signal)
            || model.has_blocked_on(Wait::Fifo)
    }
}

impl Surroundings for World {
    #[inline(always)]
    fn has_signal(&self) -> bool {
        self.carrier.needs_attention()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn collect(&mut self, model: &mut Model) {
        if !model.due_alarms.is_empty() {
            self.ring_alarms(model);
        }
        if self.carrier.needs_attention() {
            self.signals.collect(model);
        }
        if self.carrier.inbox.has_mail() {
            self.carrier.inbox.deliver(model, &mut self.sharing.claims);
        }
        if self.descriptors.waiting != 0 {
            self.heard |= self.descriptors.collect(model);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn on_its_way(&mut self, model: &mut Model) -> Option<Hold> {
        if !self.descriptors.traffic.streams.is_empty() {
            self.descriptors.unsettle_streams(
                self.carrier.progress.load(std::sync::atomic::Ordering::Relaxed) + model.jumps,
            );
        }
        if self.descriptors.traffic.is_unsettled() {
            self.is_stale = true;
            if !self.descriptors.settle() {
                return Some(Hold::Traffic);
            }
        }
        self.sharing.on_its_way()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn outside(&mut self, model: &mut Model) -> Option<Hold> {
        let Some(hold) = self.any_outside() else {
            if self.files.has_changes {
                self.files.mark(model);
            }
            return None;
        };
        self.files.has_changes = true;
        self.descriptors.touch();
        let now = kernel::real_now();
        if std::mem::take(&mut self.heard) {
            self.heard_at = now;
        }
        (now - self.heard_at < self.patience || self.sharing.culprit.is_some()).then_some(hold)
    }

    #[inline(always)]
    fn is_stale(&mut self) -> bool {
        let is_stale = self.is_stale;
        if is_stale {
            self.is_stale = false;
            self.descriptors.touch();
        }
        is_stale
    }
}
