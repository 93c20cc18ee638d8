//! What surrounds a bubble's threads, and the answers that it gives to the rule.

use crate::config::Config;
use crate::engine::alarms::{Alarms, AlarmsPart};
use crate::engine::carrier::Carrier;
use crate::engine::cpu_clocks::CpuClocks;
use crate::engine::io::{Descriptors, EndpointId, Files};
use crate::engine::outside::Outside;
use crate::engine::signals::Signals;
use crate::event::{Hold, Wait};
use crate::model::{Model, Surroundings};

pub struct World {
    carrier: &'static Carrier,
    pub descriptors: Descriptors,
    pub files: Files,
    pub signals: Signals,
    pub cpu_clocks: CpuClocks,
    pub alarms: Alarms,
    pub outside: Outside,
    /// Whether a bubble has started and not been released.
    pub is_live: bool,
}

impl World {
    pub fn new(carrier: &'static Carrier) -> Self {
        Self {
            carrier,
            descriptors: Descriptors::default(),
            files: Files::default(),
            signals: Signals::new(carrier),
            cpu_clocks: CpuClocks::default(),
            alarms: Alarms::default(),
            outside: Outside::default(),
            is_live: false,
        }
    }

    pub fn restart(&mut self, config: &Config, is_shared: bool) {
        self.signals.restart();
        self.cpu_clocks.restart();
        self.outside.restart(config, is_shared);
        self.descriptors.restart(self.carrier.traps_calls());
        self.is_live = true;
    }

    /// Puts what outlives the bubble back in the kernel's hands.
    pub fn hand_back(&mut self, model: &mut Model) {
        if !self.descriptors.is_unused() {
            self.alarms(model).hand_back();
            self.descriptors.hand_back();
        }
    }

    pub fn release(&mut self, model: &mut Model) {
        self.hand_back(model);
        if !self.descriptors.is_unused() {
            self.descriptors = Descriptors::default();
        }
        self.outside.release();
        self.signals.release();
        self.alarms.release();
        self.files.release();
        self.is_live = false;
    }

    pub fn alarms<'a>(&'a mut self, model: &'a mut Model) -> AlarmsPart<'a> {
        let Self { alarms, cpu_clocks, descriptors, signals, .. } = self;
        AlarmsPart { state: alarms, cpu_clocks, descriptors, signals, model }
    }

    #[cold]
    pub fn classify(&mut self, fd: i32) -> Option<EndpointId> {
        let children = &mut self.outside.children;
        self.descriptors.classify(fd, || {
            children.discover();
            !children.is_empty()
        })
    }

    /// Called before a child starts, which will inherit descriptors.
    pub fn before_child(&mut self) {
        self.descriptors.share_with_strangers();
        self.files.expect_change();
        self.outside.heard = true;
    }

    /// What may yet act, however long it has been silent.
    #[inline(always)]
    pub fn any_outside(&mut self) -> Option<Hold> {
        self.outside.any(&mut self.descriptors)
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
        if !model.due_alarms.is_empty() || self.alarms.needs_watching() {
            self.alarms(model).collect();
        }
        if self.carrier.needs_attention() {
            self.signals.collect(model);
        }
        if self.carrier.inbox.has_mail() {
            self.carrier.inbox.deliver(model, &mut self.outside.sharing.claims);
        }
        if self.descriptors.has_waiters() {
            self.descriptors.collect(model);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn on_its_way(&mut self, model: &mut Model) -> Option<Hold> {
        if self.descriptors.may_have_traffic() {
            let (progress, is_stale) =
                (self.carrier.progress() + model.jumps, &mut self.outside.is_stale);
            if let Some(hold) = self.descriptors.on_its_way(model, progress, is_stale) {
                return Some(hold);
            }
        }
        self.outside.sharing.on_its_way()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn outside(&mut self, model: &mut Model) -> Option<Hold> {
        let Some(hold) = self.any_outside() else {
            self.files.mark(model);
            return None;
        };
        self.files.note_outside();
        self.descriptors.look_again();
        (!self.outside.is_out_of_patience(&self.descriptors)).then_some(hold)
    }

    #[inline(always)]
    fn is_stale(&mut self) -> bool {
        let is_stale = self.outside.is_stale;
        if is_stale {
            self.outside.is_stale = false;
            self.descriptors.look_again();
        }
        is_stale
    }
}
