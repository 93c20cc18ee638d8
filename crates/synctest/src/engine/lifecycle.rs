//! How a bubble starts and ends.

use super::block::Errand;
use super::carrier::Carrier;
use super::gate::{Place, enter, place, with_engine};
use super::state::{Engine, Process};
use super::{counter, family, nested, process};
use crate::config::{Clock, Config};
use crate::event::Wait;
use crate::model::{Block, Deadline, Key, ROOT, nanoseconds};
use crate::report::{Cause, Failure, Summary, Timeline};
use crate::sys::{kernel, tls, traps};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// What a bubble leaves behind.
pub struct Ending {
    /// Its totals.
    pub summary: Summary,
    /// Its events, if it was tracing or its body panicked. A failure carries its own.
    pub timeline: Option<Timeline>,
}

/// What the body returned or panicked with, unless the bubble failed.
pub type Outcome<T> = Result<(std::thread::Result<T>, Ending), Box<Failure>>;

/// Takes a failure that cannot be returned, and ends the process. Runs outside the bubble.
pub type Fatal<'a> = &'a dyn Fn(Failure) -> std::convert::Infallible;

/// Makes the calling thread the root of a new bubble, with the gate closed.
fn start(config: &Config, process: Process, fatal: Option<Fatal<'static>>) -> &'static mut Engine {
    let carrier = Carrier::own().unwrap_or_else(|| {
        process::prepare();
        family::clean_up_at_exit();
        Carrier::acquire(config)
    });
    // SAFETY: the carrier is this kernel thread's, and is between bubbles.
    let engine = unsafe { carrier.engine() };
    (engine.config, engine.fatal, engine.errand, engine.runner) =
        (*config, fatal, Errand::None, ROOT);
    (engine.is_ambient, engine.may_serve, engine.entropy) = (false, false, None);
    (engine.real_time, engine.pace) = Default::default();
    (engine.stretch, engine.counter) = Default::default();
    engine.model.restart(config);
    engine.threads.restart(carrier.thread_id());
    engine.world.restart(config, process);
    if config.clock == Clock::Real {
        engine.real_time.origin = kernel::real_now();
    }
    carrier.overdue.store(false, Relaxed);
    carrier.waiting.store(false, Relaxed);
    carrier.sampling_signal.store(0, Relaxed);
    carrier.generation.store(carrier.generation.load(Relaxed) + 1, Relaxed);
    carrier.activate();
    if !tls::slots().traps_counter {
        tls::slots().traps_counter = traps::trap_counter();
        if !tls::slots().traps_counter {
            counter::warn_if_read(config.notices);
        }
    }
    engine
}

impl Engine {
    /// Stops the clock, and lets the other threads run until they end or block.
    fn drain(&mut self) {
        self.model.stopped = true;
        if self.model.threads.len() > 1 {
            self.await_drained();
        }
    }

    /// Blocks the root, out of reach of signals, until the clock has stopped and nothing can run.
    fn await_drained(&mut self) {
        let block = Block::new(Wait::Idle, Key::DRAIN, Deadline::NONE);
        let mask = self.world.signals.threads[ROOT].mask;
        self.world.signals.set_mask(&self.model, !0);
        self.model.block(&block);
        self.schedule();
        if self.failure.is_some() {
            kernel::swap_mask(Some(mask));
        } else {
            self.model.resume(&block);
            self.world.signals.set_mask(&self.model, mask);
        }
    }

    /// Takes the root out of the bubble, and gives back what the bubble took.
    fn stop(&mut self) {
        self.probe.release();
        self.threads.release_spare_lenders();
        self.world.release(&self.model);
        self.carrier.deactivate();
        self.carrier.attention.store(false, Relaxed);
    }

    /// Called on the runner. The bubble's threads stay as they are for good.
    pub(super) fn conclude(&mut self, cause: Cause) {
        let failure = self.survey(cause);
        self.stop();
        match self.fatal {
            #[expect(unreachable_code, reason = "the match says that `fatal` never returns")]
            Some(fatal) => match fatal(*failure) {},
            None => self.failure = Some(failure),
        }
    }

    fn leftovers(&mut self, cause: Cause) -> Option<Box<Failure>> {
        let has_any = self.model.threads.len() > 1 && self.living().next().is_some();
        has_any.then(|| self.survey(cause))
    }

    fn ending(&self, wants_events: bool) -> Ending {
        let timeline = (wants_events || self.config.trace).then(|| self.timeline());
        Ending { summary: self.summary(), timeline }
    }

    /// Ends a bubble that shares its process, once it has been drained.
    fn dissolve<T>(&mut self, result: std::thread::Result<T>) -> Outcome<T> {
        // After a panic, that is the news, and leftovers are only to be expected.
        let failure = if result.is_ok() { self.leftovers(Cause::Leftover) } else { None };
        let ending = self.ending(result.is_err());
        if self.model.threads.len() > 1 {
            self.world.hand_back(&self.model);
            self.evict_all();
        }
        self.stop();
        failure.map_or(Ok((result, ending)), Err)
    }
}

/// Runs `body` in a bubble on the calling thread. Only a leftover is returned as a failure: a
/// stuck body cannot be abandoned, so the other failures go to `fatal`.
pub fn run<T>(config: &Config, fatal: Fatal<'_>, body: impl FnOnce() -> T) -> Outcome<T> {
    nested::apart_from_ambient(|has_helpers| {
        // SAFETY: the engine forgets `fatal` before the next bubble, and uses it only in this one.
        let fatal = unsafe { std::mem::transmute::<Fatal<'_>, Fatal<'static>>(fatal) };
        let engine = start(config, Process::Shared, Some(fatal));
        engine.world.sharing.has_ambient_helpers = has_helpers;
        super::leave(engine);
        let result = catch_unwind(AssertUnwindSafe(body));
        // A child that the body forked comes back here outside the bubble.
        let Some(engine) = enter() else {
            return Ok((result, Ending { summary: Summary::default(), timeline: None }));
        };
        engine.drain();
        engine.dissolve(result)
    })
}

/// Runs `body` in a bubble, on a new thread with the caller's name.
pub fn supervise<T: Send + 'static>(
    config: &Config,
    process: Process,
    body: impl FnOnce() -> T + Send + 'static,
) -> Outcome<T> {
    nested::apart_from_ambient(|has_helpers| {
        let mut builder = std::thread::Builder::new();
        if let Some(name) = std::thread::current().name() {
            builder = builder.name(name.into());
        }
        let slot = std::sync::Arc::new(std::sync::Mutex::new(None));
        let result = slot.clone();
        let engine = start(config, process, None);
        engine.world.sharing.has_ambient_helpers = has_helpers;
        engine.model.holds_switches = true;
        engine.model.hide_root();
        super::leave(engine);
        let spawned = builder.spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(body));
            *result.lock().expect("nothing panics under this lock") = Some(outcome);
        });
        // Detached, so that the thread's end is all that there is to wait for.
        let spawned = spawned.map(drop);
        let engine = enter().expect("the root is in its bubble");
        engine.model.holds_switches = false;
        if let Err(error) = spawned {
            engine.stop();
            panic!("synctest cannot start the bubble's thread: {error}");
        }
        engine.model.body = Some(engine.threads.hosts.len() - 1);
        engine.await_drained();
        if let Some(failure) = engine.failure.take() {
            return Err(failure);
        }
        let result = slot.lock().expect("nothing panics under this lock").take();
        let result = result.unwrap_or_else(|| {
            Err(Box::new("the bubble's thread exited before its body returned"))
        });
        if process == Process::Shared {
            return engine.dissolve(result);
        }
        let failure = if config.deny_leaks && result.is_ok() {
            engine.leftovers(Cause::DeniedLeak)
        } else {
            None
        };
        let ending = engine.ending(result.is_err());
        engine.probe.release();
        engine.carrier.deactivate();
        failure.map_or(Ok((result, ending)), Err)
    })
}

/// Ends the process normally after `supervise` with `Process::Own`. Exit handlers may join
/// leftovers, so they run in the bubble.
pub fn exit(code: i32) -> ! {
    // SAFETY: the carrier is this kernel thread's, and its gate is closed between bubbles.
    let engine = Carrier::own()
        .filter(|_| place() == Place::Outside)
        .map(|carrier| unsafe { carrier.engine() });
    if let Some(engine) = engine.filter(|engine| {
        engine.model.stopped && engine.world.is_live && engine.living().next().is_some()
    }) {
        // The verdict has been given, so a handler that gets stuck changes nothing.
        engine.fatal = Some(crate::heap::leak(move |_| {
            // SAFETY: takes no pointers, and does not return.
            unsafe { libc::_exit(code) }
        }));
        engine.model.stopped = false;
        engine.carrier.activate();
        engine.model.holds_switches = true;
        super::leave(engine);
    }
    std::process::exit(code)
}

/// Puts the calling thread, for good, in an ambient bubble whose clock has already run `elapsed`.
/// With `may_serve`, a program that waits only for clients gets a notice instead of a deadlock.
pub fn adopt(config: &Config, elapsed: Duration, may_serve: bool, fatal: Fatal<'static>) {
    let engine = start(config, Process::Own, Some(fatal));
    (engine.is_ambient, engine.may_serve) = (true, may_serve);
    engine.model.time.now = nanoseconds(elapsed);
    engine.real_time.origin = engine.real_time.origin.wrapping_sub(engine.model.time.now);
    engine.world.children.discover();
    super::leave(engine);
}

/// The state of the calling thread's ambient bubble, for when its process exits or execs. With
/// `exiting` and `deny_leaks`, leftovers go to the bubble's `fatal` first.
pub fn ambient_ending(exiting: bool) -> Option<Ending> {
    with_engine(|engine| {
        if !engine.is_ambient {
            return None;
        }
        if exiting && engine.config.deny_leaks && engine.model.current == ROOT {
            engine.drain();
            if engine.living().next().is_some() {
                engine.fail(Cause::DeniedLeak);
            }
        }
        Some(engine.ending(true))
    })?
}
