//! What surrounds a bubble's threads, and the answers that it gives to the rule.

use crate::config::Config;
use crate::engine::alarms::{Alarms, AlarmsPart};
use crate::engine::carrier::Carrier;
use crate::engine::cpu_clocks::CpuClocks;
use crate::engine::io::{Descriptors, EndpointId, Files};
use crate::engine::outside::{Outside, Process};
use crate::engine::signals::Signals;
use crate::engine::tree::Tree;
use crate::event::{Hold, Wait};
use crate::heap::List;
use crate::model::tree::standing;
use crate::model::{Id, Model, Step, Surroundings};
use crate::report::JumpNotice;
use crate::sys::arch;
use crate::sys::kernel::Output;
use crate::sys::timers;
use std::io::Write;
use std::time::Duration;

pub struct World {
    pub(super) carrier: &'static Carrier,
    pub descriptors: Descriptors,
    pub files: Files,
    pub signals: Signals,
    pub cpu_clocks: CpuClocks,
    pub alarms: Alarms,
    pub outside: Outside,
    /// Its other processes, once it has started one.
    pub tree: Option<Tree>,
    /// Until then, the threads that wait on shared memory, with their addresses.
    pub early_waits: List<(Id, usize)>,
    /// The hold that was out of patience at the last look.
    silent: Option<Hold>,
    /// Where to mention an open connection, until that has been done.
    notices: Option<i32>,
    /// What to call the bubble then: this name, or that of the thread with this thread pointer.
    name: (Option<&'static str>, usize),
    /// Whether a bubble has started and not been released.
    pub is_live: bool,
    had_real_timer: bool,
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
            outside: Outside::new(carrier),
            tree: None,
            early_waits: List::new(),
            silent: None,
            notices: None,
            name: (None, 0),
            is_live: false,
            had_real_timer: false,
        }
    }

    pub fn restart(&mut self, config: &Config, process: Process) {
        self.early_waits.clear();
        self.signals.restart();
        self.cpu_clocks.restart();
        self.outside.restart(config, process);
        self.descriptors.restart(self.carrier.traps_calls());
        self.descriptors.configure_network(config);
        (self.notices, self.name) = (Some(config.notices), (config.name, arch::thread_pointer()));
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
        if matches!(self.tree, Some(_)) {
            self.end_tree(model);
        }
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
        self.descriptors.classify(fd, || self.outside.has_children())
    }

    /// Called before a child starts, which will inherit descriptors.
    pub fn before_child(&mut self) {
        self.descriptors.share_with_strangers();
        self.files.expect_change();
        self.outside.note_contact();
    }

    /// What may yet act on this process, however long it has been silent.
    #[inline(always)]
    pub fn own_outside(&mut self, model: &Model) -> Option<Hold> {
        match self.outside.any(&mut self.descriptors, model) {
            None if self.had_real_timer || timers::may_be_armed() => self.real_timer(),
            hold => hold,
        }
    }

    /// A timer that was set outside the bubble. Once it has expired, its signal is still to be collected.
    #[cold]
    fn real_timer(&mut self) -> Option<Hold> {
        let is_armed = timers::is_any_on_real_time();
        let was_armed = std::mem::replace(&mut self.had_real_timer, is_armed);
        if !is_armed && (was_armed || self.carrier.has_signal()) {
            self.outside.note_change();
        }
        is_armed.then_some(Hold::Timer)
    }

    /// Whether the outside has been silent for so long that it no longer holds the clock.
    pub fn is_out_of_patience(&mut self) -> bool {
        self.outside.is_silent(&self.descriptors, 0)
    }

    /// Says what the user may not expect: the clock is about to leave an outside server behind.
    #[cold]
    fn mention_connection(&mut self, model: &Model) {
        let Some(fd) = self.descriptors.open_connection() else { return };
        let (Some(notices), (name, root)) = (self.notices.take(), self.name) else { return };
        // SAFETY: the root is the caller or is stopped, and std finds its thread afresh.
        let name = name.map(String::from).or_else(|| unsafe {
            arch::as_thread(root, || std::thread::current().name().map(String::from))
        });
        let notice = JumpNotice { name, fd, elapsed: Duration::from_nanos(model.now()) };
        // There is nowhere else to say it if this fails.
        let _ = Output(notices).write_all(format!("{notice}\n").as_bytes());
    }

    /// Whether a client, a change to a file or a signal from outside would wake a thread.
    pub fn is_listening(&self, model: &Model) -> bool {
        self.descriptors.is_listening()
            || self.tree.as_ref().is_some_and(Tree::is_other_listening)
            || model.has_blocked_on(Wait::Signal)
            || model.has_blocked_on(Wait::Fifo)
    }
}

impl Surroundings for World {
    #[inline(always)]
    fn has_signal(&self) -> bool {
        self.carrier.has_signal()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn collect(&mut self, model: &mut Model) {
        if matches!(self.tree, Some(_)) {
            self.hear(model);
        }
        if !model.due_alarms.is_empty() || self.alarms.needs_watching(&self.descriptors) {
            self.alarms(model).collect();
        }
        if self.carrier.has_signal() {
            self.signals.collect(model);
        }
        if self.carrier.inbox.has_mail() {
            self.outside.deliver(self.carrier, model);
        }
        if self.descriptors.has_waiters() {
            self.descriptors.collect(model);
            // This comes second, so that a reader that an orphan has woken finds nothing.
            if self.signals.has_readers() {
                self.signals.screen_for_readers(model);
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn on_its_way(&mut self, model: &mut Model) -> Option<Hold> {
        if self.descriptors.may_have_traffic() {
            let (progress, mut has_changed) = (self.carrier.progress() + model.jumps, false);
            let hold = self.descriptors.on_its_way(model, progress, &mut has_changed);
            if has_changed {
                self.outside.note_change();
            }
            if matches!(hold, Some(_)) {
                return hold;
            }
        }
        if self.outside.has_lock_waits()
            && self.outside.must_await_locks(&mut self.descriptors, model)
        {
            return Some(Hold::StaticLock);
        }
        None
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn answer_due(&mut self, model: &mut Model) -> Option<Hold> {
        match self.own_outside(model) {
            Some(hold) if self.outside.is_answer_due(&self.descriptors) => {
                model.note_unrepeatable(hold);
                Some(hold)
            }
            _ => self.hold_of_other(standing::AWAITS_ANSWER),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn outside(&mut self, model: &mut Model) -> Option<Hold> {
        self.silent = None;
        if matches!(self.tree, Some(_))
            && let Some(hold) = self.hold_of_other(standing::HELD)
        {
            model.note_unrepeatable(hold);
            return Some(hold);
        }
        let mut hold = self.own_outside(model);
        if matches!(self.tree, Some(_)) {
            hold = self.sweep(hold);
        }
        let Some(hold) = hold else {
            if self.outside.do_locks_need_time() {
                return Some(Hold::StaticLock);
            }
            if matches!(self.tree, Some(_)) {
                self.silent = self.settle_others(model);
            }
            self.files.mark(model);
            return None;
        };
        self.files.note_outside();
        if matches!(hold, Hold::Helper | Hold::Thread | Hold::Child(_) | Hold::KernelIo) {
            self.descriptors.expose_network();
        }
        self.descriptors.look_again();
        model.note_unrepeatable(hold);
        if !self.is_out_of_patience() {
            return Some(hold);
        }
        self.settle_others(model);
        self.silent = Some(hold);
        self.outside.do_locks_need_time().then_some(Hold::StaticLock)
    }

    #[inline(always)]
    fn others(&mut self, model: &mut Model) -> Option<Step> {
        if matches!(self.tree, Some(_)) { self.step_for_others(model) } else { None }
    }

    #[inline(always)]
    fn after_passage(&mut self, time: u64) -> u64 {
        match &self.tree {
            Some(tree) if !tree.is_over => tree.page.clock.advance(time),
            _ => time,
        }
    }

    #[inline(always)]
    fn before_jump(&mut self, model: &mut Model, time: u64) -> bool {
        if matches!(self.tree, Some(_)) && !self.jump_together(model, time) {
            return false;
        }
        if let Some(hold) = self.silent {
            self.outside.overrule(hold);
        }
        if self.descriptors.has_outside_endpoints() && matches!(self.notices, Some(_)) {
            self.mention_connection(model);
        }
        true
    }

    #[inline(always)]
    fn is_stale(&mut self) -> bool {
        let is_stale = self.outside.take_change();
        if is_stale {
            self.descriptors.look_again();
        }
        is_stale
    }
}
