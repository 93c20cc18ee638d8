//! How code outside the engine reaches each part.

use super::state::Engine;
use crate::engine::Part;
use crate::engine::alarms::AlarmsPart;
use crate::engine::cpu_clocks::CpuClocks;
use crate::engine::io::{Descriptors, EndpointId, Files};
use crate::engine::outside::Outside;
use crate::engine::signals::Signals;
use crate::engine::tasks::Tasks;
use crate::engine::threads::Threads;
use crate::event::{EventKind, Hold};
use crate::model::tree::news;
use crate::model::{Entropy, Model, Stamp};

impl Engine {
    #[inline(always)]
    pub fn model(&self) -> &Model {
        &self.model
    }

    #[inline(always)]
    pub fn threads(&mut self) -> Part<'_, Threads> {
        Part { state: &mut self.threads, model: &mut self.model }
    }

    #[inline(always)]
    pub fn signals(&mut self) -> Part<'_, Signals> {
        Part { state: &mut self.world.signals, model: &mut self.model }
    }

    #[inline(always)]
    pub fn descriptors(&mut self) -> Part<'_, Descriptors> {
        Part { state: &mut self.world.descriptors, model: &mut self.model }
    }

    /// Whether this is a process of a tree, and not the first. Only the first gives reports and notices.
    pub fn is_child(&self) -> bool {
        matches!(&self.world.tree, Some(tree) if !tree.is_first())
    }

    #[inline(always)]
    pub fn tasks(&mut self) -> Part<'_, Tasks> {
        Part { state: &mut self.tasks, model: &mut self.model }
    }

    pub fn note_panic(&mut self) {
        self.model.record(EventKind::Panicked);
    }

    pub fn files(&mut self) -> Part<'_, Files> {
        Part { state: &mut self.world.files, model: &mut self.model }
    }

    pub fn cpu_clocks(&mut self) -> Part<'_, CpuClocks> {
        Part { state: &mut self.world.cpu_clocks, model: &mut self.model }
    }

    pub fn alarms(&mut self) -> AlarmsPart<'_> {
        self.world.alarms(&mut self.model)
    }

    #[inline(always)]
    pub fn outside(&mut self) -> Part<'_, Outside> {
        Part { state: &mut self.world.outside, model: &mut self.model }
    }

    /// The current thread is about to start a child, and will then give the outside its id.
    pub fn expect_child(&mut self) {
        self.world.descriptors.expect_outsider();
        crate::engine::tree::expect_outsider();
        self.world.before_child();
        self.world.outside.expect_child();
        self.model.note_unrepeatable(Hold::Child(0));
    }

    pub fn entropy(&mut self) -> &mut Entropy {
        &mut self.entropy
    }

    /// The endpoint of a descriptor, or `None` if it is not open.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn endpoint(&mut self, fd: i32) -> Option<EndpointId> {
        match self.world.descriptors.known(fd) {
            None => self.world.classify(fd),
            known => known,
        }
    }

    /// Steps the calendar, and with it the timers that count on it.
    pub fn step_calendar(&mut self, stamp: Stamp) {
        self.world.files.mark(&self.model);
        let step = self.model.set_calendar(stamp);
        self.alarms().step(step);
        self.world.share_calendar(&self.model, news::CALENDAR);
    }
}
