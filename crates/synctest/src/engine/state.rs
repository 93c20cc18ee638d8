//! Everything that a carrier knows about its bubble.

use super::block::Errand;
use super::busy::Pace;
use super::carrier::Carrier;
use super::counter::Counter;
use super::lifecycle::Fatal;
use super::probe::Probe;
use super::real_time::RealTime;
use super::stretch::Stretch;
use super::threads::Threads;
use super::world::World;
use crate::config::{Clock, Config};
use crate::model::{Deadline, Id, Model, Scale, Stamp, Turn};
use crate::report::Failure;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

/// Whether a bubble has its process to itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Process {
    /// Other tests may run beside it. Leftovers are a failure, and live on outside.
    #[default]
    Shared,
    /// Leftovers stay blocked until the process ends.
    Own,
}

/// Every thread of the bubble holds a `&mut Engine` while it is switched away from. Only the
/// running one uses its own, and each switch hands the reference on, so none sees a stale value.
pub struct Engine {
    pub carrier: &'static Carrier,
    pub model: Model,
    pub world: World,
    pub threads: Threads,
    pub(super) config: Config,
    /// Whether a command put this bubble around the whole program.
    pub(super) is_ambient: bool,
    /// Whether to keep waiting for clients instead of reporting a deadlock.
    pub(super) may_serve: bool,
    /// Takes failures. Without it they are left in `failure`, for a root that supervises.
    pub(super) fatal: Option<Fatal<'static>>,
    pub(super) failure: Option<Box<Failure>>,
    pub(super) errand: Errand,
    /// The thread that runs errands.
    pub(super) runner: Id,
    pub(super) real_time: RealTime,
    pub(super) pace: Pace,
    pub(super) stretch: Stretch,
    pub probe: Probe,
    pub(super) counter: Counter,
    pub(super) entropy: Option<Xoshiro256PlusPlus>,
}

impl Engine {
    pub(super) fn new(carrier: &'static Carrier, config: Config) -> Self {
        Self {
            carrier,
            model: Model::default(),
            world: World::new(carrier),
            threads: Threads::default(),
            config,
            is_ambient: false,
            may_serve: false,
            fatal: None,
            failure: None,
            errand: Errand::None,
            runner: 0,
            real_time: RealTime::default(),
            pace: Pace::default(),
            stretch: Stretch::default(),
            probe: Probe::default(),
            counter: Counter::default(),
            entropy: None,
        }
    }

    /// A reading of the clock by the program.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn read_clock(&mut self, scale: Scale) -> Stamp {
        self.turn(Turn::Read);
        self.model.time.read(scale)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn deadline_in(&mut self, span: u64) -> Deadline {
        if matches!(self.model.clock, Clock::Real) {
            self.catch_up();
        }
        self.model.time.after(span)
    }

    pub fn has_entropy(&self) -> bool {
        self.config.entropy.is_some()
    }

    /// Fills `bytes` from the seed.
    pub fn draw_entropy(&mut self, bytes: &mut [u8]) {
        let (seed, salt) = (self.config.seed, self.config.entropy.unwrap_or_default());
        let start = || Xoshiro256PlusPlus::seed_from_u64(seed).next_u64() ^ salt;
        self.entropy
            .get_or_insert_with(|| Xoshiro256PlusPlus::seed_from_u64(start()))
            .fill_bytes(bytes);
    }

    pub fn step_calendar(&mut self, stamp: Stamp) {
        self.world.files.mark(&self.model);
        let step = self.model.set_calendar(stamp);
        self.world.step_alarms(&mut self.model, step);
    }
}
