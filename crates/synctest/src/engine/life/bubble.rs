//! How a bubble starts and ends.

use super::gate::{Place, enter, leave, place, with_engine};
use super::{eviction, nested, process};
use crate::config::Config;
use crate::engine::busy::warn_if_counter_is_read;
use crate::engine::carrier::Carrier;
use crate::engine::core::{
    Engine, Fatal, Handle, Process, living, stop, summary, survey, timeline,
};
use crate::engine::outside;
use crate::event::Wait;
use crate::heap;
use crate::model::{Block, Deadline, Key, ROOT, nanoseconds};
use crate::report::{Cause, Failure, Summary, Timeline};
use crate::sys::{kernel, std_threads, tls, traps};
use std::panic::{AssertUnwindSafe, catch_unwind};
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

/// Makes the calling thread the root of a new bubble, whose clock starts at `now`.
pub(super) fn start(
    config: &Config,
    process: Process,
    now: u64,
    fatal: Option<Fatal<'static>>,
) -> Handle {
    let carrier = Carrier::own().unwrap_or_else(|| {
        process::prepare();
        outside::clean_up_at_exit();
        Carrier::acquire()
    });
    if carrier.engine().is_null() {
        carrier.set_engine(std::ptr::from_mut(heap::leak(Engine::new(carrier, *config))).cast());
    }
    // SAFETY: the carrier is this kernel thread's, and is between bubbles.
    let mut handle = unsafe { Handle::of(carrier) };
    handle.restart(config, process, now);
    handle.fatal = fatal;
    carrier.restart();
    carrier.activate();
    if !tls::slots().traps_counter.get() && !traps::trap_counter() {
        warn_if_counter_is_read(config.notices);
    }
    handle
}

/// Stops the clock, and lets the other threads run until they end or block.
fn drain(handle: &mut Handle) {
    handle.model.stopped = true;
    if handle.model.threads.len() > 1 || matches!(handle.world.tree, Some(_)) {
        await_drained(handle);
    }
}

/// Blocks the root, out of reach of signals, until the clock has stopped and nothing can run.
fn await_drained(handle: &mut Handle) {
    let block = Block::new(Wait::Idle, Key::DRAIN, Deadline::NONE);
    let mask = handle.signals().mask();
    handle.signals().set_own_mask(!0);
    handle.model.block(&block);
    handle.schedule();
    if handle.failure.is_some() {
        kernel::swap_mask(Some(mask));
    } else {
        handle.model.resume(&block);
        handle.signals().set_own_mask(mask);
    }
}

fn leftovers(handle: &mut Handle, cause: Cause) -> Option<Box<Failure>> {
    has_leftovers(handle).then(|| survey(handle, cause))
}

fn has_leftovers(handle: &mut Handle) -> bool {
    (handle.model.threads.len() > 1 && living(handle).next().is_some())
        || handle.world.live_tree().is_some_and(|tree| tree.others().count != 0)
}

fn ending(handle: &Handle, wants_events: bool) -> Ending {
    let timeline = (wants_events || handle.config.trace).then(|| timeline(handle));
    Ending { summary: summary(handle), timeline }
}

/// Ends a bubble that shares its process, once it has been drained.
fn dissolve<T>(handle: &mut Handle, result: std::thread::Result<T>) -> Outcome<T> {
    // After a panic, that is the news, and leftovers are only to be expected.
    let failure = if result.is_ok() { leftovers(handle, Cause::Leftover) } else { None };
    let ending = ending(handle, result.is_err());
    if handle.model.threads.len() > 1 {
        let engine = &mut **handle;
        engine.world.hand_back(&mut engine.model);
        eviction::evict_all(handle);
    }
    stop(handle);
    failure.map_or(Ok((result, ending)), Err)
}

/// Runs `body` in a bubble on the calling thread. Only a leftover is returned as a failure: a
/// stuck body cannot be abandoned, so the other failures go to `fatal`.
pub fn run<T>(config: &Config, fatal: Fatal<'_>, body: impl FnOnce() -> T) -> Outcome<T> {
    std_threads::learn();
    nested::apart_from_ambient(|has_helpers| {
        // SAFETY: the engine forgets `fatal` before the next bubble, and uses it only in this one.
        let fatal = unsafe { std::mem::transmute::<Fatal<'_>, Fatal<'static>>(fatal) };
        let mut handle = start(config, Process::Shared, 0, Some(fatal));
        if has_helpers {
            handle.outside().add_ambient_helpers();
        }
        leave(handle);
        let result = catch_unwind(AssertUnwindSafe(body));
        // A child that the body forked comes back here outside the bubble.
        let Some(mut handle) = enter() else {
            return Ok((result, Ending { summary: Summary::default(), timeline: None }));
        };
        drain(&mut handle);
        dissolve(&mut handle, result)
    })
}

/// Runs `body` in a bubble, on a new thread with the caller's name.
pub fn supervise<T: Send + 'static>(
    config: &Config,
    process: Process,
    body: impl FnOnce() -> T + Send + 'static,
) -> Outcome<T> {
    std_threads::learn();
    nested::apart_from_ambient(|has_helpers| {
        let mut builder = std::thread::Builder::new();
        if let Some(name) = std::thread::current().name() {
            builder = builder.name(name.into());
        }
        let slot = std::sync::Arc::new(std::sync::Mutex::new(None));
        let result = slot.clone();
        let mut handle = start(config, process, 0, None);
        if has_helpers {
            handle.outside().add_ambient_helpers();
        }
        handle.model.holds_switches = true;
        handle.model.hide_root();
        leave(handle);
        let spawned = builder.spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(body));
            *result.lock().expect("nothing panics under this lock") = Some(outcome);
        });
        // Detached, so that the thread's end is all that there is to wait for.
        let spawned = spawned.map(drop);
        let mut handle = enter().expect("the root is in its bubble");
        handle.model.holds_switches = false;
        if let Err(error) = spawned {
            stop(&mut handle);
            panic!("synctest cannot start the bubble's thread: {error}");
        }
        handle.model.body = Some(handle.threads.newest());
        await_drained(&mut handle);
        if let Some(failure) = handle.failure.take() {
            return Err(failure);
        }
        let result = slot.lock().expect("nothing panics under this lock").take();
        let result = result.unwrap_or_else(|| {
            Err(Box::new("the bubble's thread exited before its body returned"))
        });
        if process == Process::Shared {
            return dissolve(&mut handle, result);
        }
        let failure = if config.deny_leaks && result.is_ok() {
            leftovers(&mut handle, Cause::DeniedLeak)
        } else {
            None
        };
        let ending = ending(&handle, result.is_err());
        if failure.is_some() {
            handle.world.live_tree().into_iter().for_each(|tree| tree.kill_others(|_| true));
        }
        let engine = &mut *handle;
        engine.world.end_tree(&mut engine.model);
        engine.config.children = synctest_options::Children::Outside;
        handle.carrier.deactivate();
        failure.map_or(Ok((result, ending)), Err)
    })
}

/// Ends the process normally after `supervise` with `Process::Own`. Exit handlers may join
/// leftovers, so they run in the bubble.
pub fn exit(code: i32) -> ! {
    // SAFETY: the carrier is this kernel thread's, and its gate is closed between bubbles.
    let handle = Carrier::own()
        .filter(|_| place() == Place::Outside)
        .map(|carrier| unsafe { Handle::of(carrier) });
    if let Some(mut handle) = handle.filter(|handle| {
        handle.model.stopped && handle.world.is_live && living(handle).next().is_some()
    }) {
        // The verdict has been given, so a handler that gets stuck changes nothing.
        handle.fatal = Some(heap::leak(move |_| {
            // SAFETY: takes no pointers, and does not return.
            unsafe { libc::_exit(code) }
        }));
        handle.model.stopped = false;
        handle.carrier.activate();
        handle.model.holds_switches = true;
        leave(handle);
    }
    std::process::exit(code)
}

/// Puts the calling thread, for good, in an ambient bubble whose clock has already run `elapsed`.
/// With `may_serve`, a program that waits only for clients gets a notice instead of a deadlock.
pub fn adopt(config: &Config, elapsed: Duration, may_serve: bool, fatal: Fatal<'static>) {
    let mut handle = start(config, Process::Own, nanoseconds(elapsed), Some(fatal));
    (handle.is_ambient, handle.may_serve) = (true, may_serve);
    leave(handle);
}

/// The state of the calling thread's ambient bubble, for when its process exits or execs. With
/// `exiting` and `deny_leaks`, leftovers go to the bubble's `fatal` first.
pub fn ambient_ending(exiting: bool) -> Option<Ending> {
    with_engine(|handle| {
        if !handle.is_ambient {
            return None;
        }
        if exiting && handle.config.deny_leaks && handle.model.current == ROOT {
            drain(handle);
            if has_leftovers(handle) {
                handle.fail(Cause::DeniedLeak);
            }
        }
        Some(ending(handle, true))
    })?
}
