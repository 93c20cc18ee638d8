//! Everything that a carrier knows about its bubble.

use super::review::Review;
use super::world::World;
use crate::config::Config;
use crate::engine::busy::Busy;
use crate::engine::carrier::Carrier;
use crate::engine::outside::{Account, Process};
use crate::engine::tasks::Tasks;
use crate::engine::threads::Threads;
use crate::model::{Entropy, Id, Model, ROOT};
use crate::report::{Cause, Failure};

/// Takes a failure that cannot be returned, and ends the process. It runs outside the bubble.
pub type Fatal<'a> = &'a dyn Fn(Failure) -> std::convert::Infallible;

/// Takes a deadlock or a limit, and returns whether it has given the bubble a way to go on.
pub type Rescue = fn(&mut super::Handle, &Cause) -> bool;

/// Why a thread has been switched to out of turn.
#[derive(Default)]
pub enum Errand {
    #[default]
    None,
    /// To give back the stack of that thread, which has ended.
    Reap(Id),
    /// To report this failure.
    Fail(Cause),
    /// To say what keeps the clock jumping, and then go back to that thread.
    Review(Id),
    /// To capture its own stack for a report.
    Describe(Option<std::backtrace::Backtrace>),
    /// To finish its call and go on outside the bubble.
    Evict,
}

/// The parts of a bubble. Only a [`Handle`](super::Handle) lends it out.
pub struct Engine {
    pub(in crate::engine) carrier: &'static Carrier,
    pub(in crate::engine) model: Model,
    pub(in crate::engine) world: World,
    pub(in crate::engine) threads: Threads,
    pub(in crate::engine) tasks: Tasks,
    pub(in crate::engine) review: Review,
    pub(in crate::engine) busy: Busy,
    pub(in crate::engine) account: Account,
    pub(in crate::engine) entropy: Entropy,
    pub(in crate::engine) config: Config,
    /// Whether a command put this bubble around the whole program.
    pub(in crate::engine) is_ambient: bool,
    /// Whether to keep waiting for clients instead of reporting a deadlock.
    pub(in crate::engine) may_serve: bool,
    /// Takes failures. Without it they are left in `failure`, for a root that supervises.
    pub(in crate::engine) fatal: Option<Fatal<'static>>,
    pub(in crate::engine) failure: Option<Box<Failure>>,
    pub(in crate::engine) rescue: Option<Rescue>,
    /// Set between the tests of a program that runs only some on virtual time. The bubble then has
    /// nothing to report, however long it waits.
    pub(in crate::engine) stands_by: bool,
    /// Whether it has started a process for a test with the attribute. That gives its own notices.
    pub has_started_test: bool,
    pub(in crate::engine) errand: Errand,
    /// The thread that is crashing a host, while the threads of that host finish their calls.
    pub(in crate::engine) crasher: Option<Id>,
    /// The thread that runs errands.
    pub(in crate::engine) runner: Id,
}

impl Engine {
    pub(in crate::engine) fn new(carrier: &'static Carrier, config: Config) -> Self {
        Self {
            carrier,
            model: Model::default(),
            world: World::new(carrier),
            threads: Threads::default(),
            tasks: Tasks::default(),
            review: Review::NEW,
            busy: Busy::default(),
            account: Account::default(),
            entropy: Entropy::default(),
            config,
            is_ambient: false,
            may_serve: false,
            fatal: None,
            failure: None,
            rescue: None,
            stands_by: false,
            has_started_test: false,
            errand: Errand::None,
            crasher: None,
            runner: ROOT,
        }
    }

    /// Makes the calling thread the root of a new bubble, whose clock starts at `now`.
    pub(in crate::engine) fn restart(&mut self, config: &Config, process: Process, now: u64) {
        (self.config, self.errand, self.runner) = (*config, Errand::None, ROOT);
        (self.is_ambient, self.may_serve) = (false, false);
        (self.busy, self.account) = (Busy::default(), Account::starting(config.clock, now));
        self.review = Review::NEW;
        self.tasks.restart();
        self.entropy = Entropy::new(config);
        self.model.restart(config, now);
        self.threads.restart(self.carrier.thread_id());
        self.world.restart(config, process);
    }

    /// What notices call the bubble.
    pub(super) fn name(&self) -> Option<String> {
        self.config.name.map(String::from).or_else(|| self.threads.name(ROOT))
    }

    /// Whether the bubble has ended, and the current thread is to finish its call and move out.
    #[inline(always)]
    pub fn is_evicting(&self) -> bool {
        matches!(self.errand, Errand::Evict)
    }

    /// A signal handler may be on the alternate stack, which all the threads share.
    #[inline(always)]
    pub(in crate::engine) fn may_switch(&self) -> bool {
        !self.is_evicting() && !self.carrier.is_alternate_stack(crate::sys::stack::pointer())
    }
}
