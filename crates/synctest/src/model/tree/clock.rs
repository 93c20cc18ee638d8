//! The clock that the processes of a tree share. Each has a copy in its model.

use crate::config::Clock;
use crate::event::{EventKind, HOME, HostNumber, ThreadNumber};
use crate::model::time::Time;
use crate::model::{Id, Model, NEVER, Scale, Stamp};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// A loop through several processes makes few turns in each, so its steps are counted for the whole
/// tree. A hand-over is one step, and the start of a process takes about as long as this many.
const STEPS_OF_A_START: u64 = 64;
/// The steps between two jumps that take no time, when the clock is to stay exact or the run is to
/// replay, and otherwise.
const FREE_STEPS: u64 = 1 << 18;
const FEW_FREE_STEPS: u64 = 1 << 14;

/// What a model knows of the other processes of its tree.
pub struct Elsewhere {
    /// The earliest deadline of those that are idle. The clock stops there too.
    pub deadline: u64,
    /// Whether one has a thread in `wait()`, and whether that is now to be released.
    pub has_idlers: bool,
    pub owes_release: bool,
    /// Whether one runs at the same time as this one, and so may move the clock.
    pub is_running: bool,
}

impl Default for Elsewhere {
    fn default() -> Self {
        Self { deadline: NEVER, has_idlers: false, owes_release: false, is_running: false }
    }
}

#[derive(Default)]
#[repr(C)]
pub struct SharedClock {
    now: AtomicU64,
    jumps: AtomicU64,
    skipped: AtomicU64,
    next_number: AtomicU32,
    /// The steps since the last jump.
    steps: AtomicU64,
    /// These are the first process's to set.
    kind: AtomicU32,
    time_limit: AtomicU64,
    limits_jumps: AtomicBool,
    stopped: AtomicBool,
}

impl SharedClock {
    pub fn now(&self) -> u64 {
        self.now.load(SeqCst)
    }

    /// Moves the clock to `time`, unless it is past that. Returns where it is then.
    pub fn advance(&self, time: u64) -> u64 {
        self.now.fetch_max(time, SeqCst).max(time)
    }

    /// Returns false if the clock has left `from`, as it has when a process that was stopped just
    /// before its jump goes on.
    pub fn jump(&self, from: u64, to: u64) -> bool {
        self.steps.store(0, SeqCst);
        self.now.fetch_update(SeqCst, SeqCst, |now| (now <= from).then_some(to)).is_ok()
    }

    /// Called before the baton is handed over.
    pub fn store(&self, model: &Model, is_first: bool) {
        self.now.fetch_max(model.time.now, SeqCst);
        self.jumps.store(model.jumps, SeqCst);
        self.skipped.fetch_max(model.skipped, SeqCst);
        self.next_number.fetch_max(model.next_number, SeqCst);
        if is_first {
            self.kind.store(model.clock as u32, SeqCst);
            self.time_limit.store(model.time_limit, SeqCst);
            self.limits_jumps.store(model.limits_jumps, SeqCst);
            self.stopped.store(model.stopped, SeqCst);
        }
    }

    /// Called once the baton has been received.
    pub fn load(&self, model: &mut Model, is_first: bool) {
        self.catch_up(model);
        let jumps = self.jumps.load(SeqCst);
        if std::mem::replace(&mut model.jumps, jumps) != jumps {
            model.allowance.renew();
        }
        model.skipped = model.skipped.max(self.skipped.load(SeqCst));
        model.next_number = model.next_number.max(self.next_number.load(SeqCst));
        if !is_first {
            let kinds = [Clock::Exact, Clock::Ticking, Clock::Real];
            model.clock = kinds[self.kind.load(SeqCst) as usize];
            model.time_limit = self.time_limit.load(SeqCst);
            model.limits_jumps = self.limits_jumps.load(SeqCst);
            model.stopped = self.stopped.load(SeqCst);
        }
    }

    pub fn catch_up(&self, model: &mut Model) {
        model.time.now = model.time.now.max(self.now());
    }

    /// Counts a hand-over or a start. Returns whether the tree is past its allowance of those.
    pub fn count_step(&self, model: &Model, is_start: bool) -> bool {
        let steps = self.steps.fetch_add(if is_start { STEPS_OF_A_START } else { 1 }, SeqCst);
        let is_exact = model.must_replay || matches!(model.clock, Clock::Exact);
        steps > if is_exact { FREE_STEPS } else { FEW_FREE_STEPS }
    }
}

impl Model {
    /// Gives a number to the main thread of a process that the current thread starts.
    pub fn number_child(&mut self) -> ThreadNumber {
        let (number, kind) = (self.next_number, EventKind::Started(self.number()));
        self.next_number = number.wrapping_add(1);
        self.log.record(self.time.now, number, kind);
        if self.host() != HOME {
            self.record_for(number, EventKind::OnHost(self.host()));
        }
        number
    }

    pub fn record_for(&mut self, thread: ThreadNumber, kind: EventKind) {
        self.log.record(self.time.now, thread, kind);
    }

    /// The earliest deadline of this process's own.
    pub fn own_deadline(&self) -> u64 {
        self.timers.earliest()
    }

    /// Whether any thread has a recheck, apart from those that are `excepted`.
    pub fn has_recheck_but(&self, excepted: impl Fn(Id) -> bool) -> bool {
        !self.rechecks.is_empty() && !self.rechecks.iter().copied().all(excepted)
    }

    /// What the calendar read, or would have read, at the start.
    pub fn calendar_origin(&self) -> Stamp {
        self.time.origin(Scale::Calendar)
    }

    /// Takes on a calendar that another process has set, and returns how far its timers have moved.
    pub fn follow_calendar(&mut self, origin: Stamp, moves_timers: bool) -> i128 {
        let reading = Time::starting(origin, self.time.now).read(Scale::Calendar);
        let step = self.time.set_calendar(reading) * i128::from(moves_timers);
        self.follow_step(step);
        step
    }

    /// Makes this the model of that process.
    pub fn become_child(&mut self, number: ThreadNumber, host: HostNumber) {
        let thread = &mut self.threads[self.current];
        (thread.number, thread.host, thread.born_on) = (number, host, host);
        self.renumber_running();
    }

    /// The tree has ended and this process has not. It goes on at real speed.
    pub fn outlive_tree(&mut self) {
        (self.clock, self.time_limit, self.stopped) = (Clock::Real, NEVER, false);
        self.elsewhere = Elsewhere::default();
    }
}
