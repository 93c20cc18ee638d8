//! The steps of the rule that take real time, and the account of that time.

use super::state::Engine;
use super::world::EndpointId;
use crate::config::Clock;
use crate::event::{EventKind, Hold};
use crate::heap::List;
use crate::model::{MILLISECOND, NEVER, ROOT, SECOND, Step};
use crate::report::{Cause, Notice, Summary};
use crate::sys::kernel::{self, Output};
use std::io::Write;
use std::mem::discriminant;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// What the bubble cannot be woken for, such as a child's exit, it looks at this often: more and
/// more rarely as a wait goes on.
const TICKS: std::ops::RangeInclusive<u64> = 20_000..=10 * MILLISECOND;
/// How long a listener, or a bubble among other threads, gets before it is in deadlock.
const LISTENER_GRACE: u64 = SECOND;
const SHARED_GRACE: u64 = 250 * MILLISECOND;

/// A reader of the output that is slower than this may be waiting for another thread of the bubble.
const READER_GRACE: u64 = 10 * SECOND;

#[derive(Default)]
pub struct RealTime {
    /// The real time that virtual time zero stands for, when the clock is real.
    pub origin: u64,
    /// The time spent on each sort of hold.
    held: List<(Hold, u64)>,
    pub unrepeatable: Option<Hold>,
    /// The real time spent since any thread last made progress, and that progress.
    waited: u64,
    stuck: u64,
    progress: u64,
    has_given_notice: bool,
}

impl RealTime {
    pub fn charge(&mut self, hold: Hold, span: u64) {
        match self.held.iter_mut().find(|(other, _)| discriminant(other) == discriminant(&hold)) {
            Some((_, total)) => *total += span,
            None => self.held.push((hold, span)),
        }
    }
}

impl Engine {
    #[cold]
    pub(super) fn take_real_time(&mut self, step: Step) -> Result<(), Cause> {
        self.honour_claims();
        let progress = self.carrier.progress.load(Relaxed);
        let real_time = &mut self.real_time;
        if std::mem::replace(&mut real_time.progress, progress) != progress {
            (real_time.waited, real_time.stuck) = (0, 0);
        }
        match step {
            Step::Run => Ok(()),
            Step::Fail(cause) => Err(cause),
            Step::Pause(hold) => {
                self.pause(hold, NEVER);
                Ok(())
            }
            Step::Follow(hold) => self.follow(hold),
            Step::Stuck => self.stand_stuck(),
        }
    }

    /// Waits one tick, or until a descriptor is ready, and returns how long that took.
    pub(super) fn pause(&mut self, hold: Hold, limit: u64) -> u64 {
        let tick = (self.real_time.waited / 8).clamp(*TICKS.start(), *TICKS.end());
        let began = kernel::real_now();
        self.carrier.sampling_signal.store(0, Relaxed);
        self.carrier.waiting.store(true, Relaxed);
        self.world.descriptors.await_any(tick.min(limit));
        self.carrier.waiting.store(false, Relaxed);
        let span = kernel::real_now() - began;
        self.real_time.waited += span;
        self.real_time.charge(hold, span);
        self.model.stir();
        self.notice_if_overdue(hold);
        span
    }

    /// Printing takes no time, however slowly the test runner reads it. Returns whether standard
    /// output or error, which was full, has room now.
    pub fn await_slow_reader(&mut self, id: EndpointId) -> bool {
        let endpoint = &self.world.descriptors.endpoints[id];
        if !endpoint.is_outside {
            return false;
        }
        let (fd, began) = (endpoint.fd, kernel::real_now());
        self.carrier.waiting.store(true, Relaxed);
        let mut has_room = false;
        while !has_room
            && !self.carrier.needs_attention()
            && kernel::real_now() - began < READER_GRACE
        {
            has_room = kernel::poll_one(fd, libc::POLLOUT, READER_GRACE) != 0;
        }
        self.carrier.waiting.store(false, Relaxed);
        self.real_time.charge(Hold::Pipe(fd), kernel::real_now() - began);
        has_room
    }

    fn follow(&mut self, hold: Hold) -> Result<(), Cause> {
        if let Some(thread) = self.world.sharing.culprit {
            return Err(Cause::Shared(thread));
        }
        let is_early = hold == Hold::Helper && self.world.sharing.may_be_exiting();
        let span = self.pause(hold, if is_early { NEVER } else { self.model.headroom() });
        if is_early {
            return Ok(());
        }
        self.real_time.unrepeatable.get_or_insert(hold);
        let span = if self.model.clock == Clock::Real { self.lag() } else { span };
        self.model.creep(span, Some(EventKind::RealTime))
    }

    /// Nothing in the bubble can wake a thread. Something outside still may.
    fn stand_stuck(&mut self) -> Result<(), Cause> {
        if let Some(hold) = self.world.any_outside() {
            return self.follow(hold);
        }
        let listens = self.world.is_listening(&self.model);
        if listens && self.may_serve {
            if self.real_time.waited >= LISTENER_GRACE {
                self.give_notice(Hold::Listener);
            }
            return self.follow(Hold::Listener);
        }
        let (hold, grace) = match () {
            () if listens => (Hold::Listener, LISTENER_GRACE),
            () if self.world.sharing.is_shared => (Hold::Helper, SHARED_GRACE),
            () => (Hold::Helper, 0),
        };
        if self.real_time.stuck > grace {
            return Err(Cause::Deadlock);
        }
        self.real_time.stuck += self.pause(hold, NEVER);
        Ok(())
    }

    /// How far a real clock is behind.
    fn lag(&self) -> u64 {
        kernel::real_now().wrapping_sub(self.real_time.origin).saturating_sub(self.model.time.now)
    }

    /// Brings a real clock up to date.
    pub(super) fn catch_up(&mut self) {
        self.real_time.unrepeatable = Some(Hold::RealClock);
        if !self.model.stopped {
            self.model.time.now += self.lag();
            self.advance(0, None);
        }
    }

    /// Moves the clock while threads are running, and fires what comes due.
    pub(super) fn advance(&mut self, span: u64, kind: Option<fn(u64) -> EventKind>) {
        if let Err(cause) = self.model.creep(span, kind) {
            self.fail(cause);
        }
        self.model.fire_due();
        if !self.model.due_alarms.is_empty() {
            self.world.ring_alarms(&mut self.model);
        }
    }

    pub(super) fn notice_if_overdue(&mut self, hold: Hold) {
        if self.carrier.overdue.load(Relaxed) {
            self.give_notice(hold);
        }
    }

    fn give_notice(&mut self, hold: Hold) {
        if std::mem::replace(&mut self.real_time.has_given_notice, true) {
            return;
        }
        let is_threads = |hold| matches!(hold, Hold::Computation | Hold::BusyLoop);
        // A poke may have caught a thread at work in a run that mostly waits.
        let hold = self.summary().held.filter(|_| is_threads(hold)).map_or(hold, |(most, _)| most);
        let is_threads = is_threads(hold);
        let is_overdue = self.carrier.overdue.load(Relaxed);
        let notice = Notice {
            hold,
            real: if is_overdue {
                super::watchdog::OVERDUE
            } else {
                Duration::from_nanos(self.real_time.waited)
            },
            elapsed: Duration::from_nanos(self.model.time.now),
            name: self.threads.name(ROOT),
            thread: self.threads.name(self.model.current).filter(|_| is_threads),
        };
        // There is nowhere else to say it if this fails.
        let _ = Output(self.config.notices).write_all(format!("{notice}\n").as_bytes());
    }

    pub(super) fn summary(&self) -> Summary {
        let held = &self.real_time.held;
        let most = held.iter().max_by_key(|(_, span)| span);
        let total = || Duration::from_nanos(held.iter().map(|(_, span)| span).sum());
        Summary {
            seed: self.config.seed,
            elapsed: Duration::from_nanos(self.model.time.now),
            skipped: Duration::from_nanos(self.model.skipped),
            held: most.map(|&(hold, _)| (hold, total())),
            unrepeatable: self.real_time.unrepeatable,
        }
    }
}
