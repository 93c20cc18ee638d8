//! The steps of the rule that take real time.

use super::handle::Handle;
use super::state::Engine;
use super::survey::summary;
use crate::config::Clock;
use crate::engine::carrier::watchdog::OVERDUE;
use crate::event::Hold;
use crate::model::{MILLISECOND, NEVER, Passage, ROOT, SECOND, Step};
use crate::report::{Cause, Notice};
use crate::sys::kernel::{self, Output};
use std::io::Write;
use std::time::Duration;

/// What the bubble cannot be woken for, such as a child's exit, it looks at this often: more and
/// more rarely as a wait goes on.
const TICKS: std::ops::RangeInclusive<u64> = 20_000..=10 * MILLISECOND;
/// How long a listener, or a bubble among other threads, gets before it is in deadlock.
const LISTENER_GRACE: u64 = SECOND;
const SHARED_GRACE: u64 = 250 * MILLISECOND;

/// Takes a step of the rule while no thread can run.
#[cold]
pub fn take(engine: &mut Engine, step: Step) -> Result<(), Cause> {
    engine.account.note_progress(engine.carrier.progress());
    match step {
        Step::Run => Ok(()),
        Step::Fail(cause) => Err(cause),
        Step::Pause(hold) => {
            pause(engine, hold, NEVER);
            Ok(())
        }
        Step::Follow(hold) => follow(engine, hold),
        Step::Stuck => stand_stuck(engine),
    }
}

/// Waits one tick, or until a descriptor is ready, and returns how long that took.
pub fn pause(engine: &mut Engine, hold: Hold, limit: u64) -> u64 {
    let tick = (engine.account.waited / 8).clamp(*TICKS.start(), *TICKS.end());
    let began = kernel::real_now();
    engine.carrier.while_waiting(|| engine.world.descriptors.await_any(tick.min(limit)));
    let span = kernel::real_now() - began;
    engine.account.waited += span;
    engine.account.charge(hold, span);
    engine.model.stir();
    notice_if_overdue(engine, hold);
    span
}

fn follow(engine: &mut Engine, hold: Hold) -> Result<(), Cause> {
    let sharing = &mut engine.world.outside.sharing;
    if let Some(thread) = sharing.culprit {
        return Err(Cause::Shared(thread));
    }
    let is_early = hold == Hold::Helper && sharing.may_be_exiting();
    let span = pause(engine, hold, if is_early { NEVER } else { engine.model.headroom() });
    if is_early {
        return Ok(());
    }
    engine.model.note_unrepeatable(hold);
    let is_real = engine.model.clock == Clock::Real;
    let span = if is_real { engine.account.lag(engine.model.now()) } else { span };
    match engine.model.pass(span, Passage::Real(hold), &mut engine.world) {
        Step::Fail(cause) => Err(cause),
        _ => Ok(()),
    }
}

/// Nothing in the bubble can wake a thread. Something outside still may.
fn stand_stuck(engine: &mut Engine) -> Result<(), Cause> {
    if let Some(hold) = engine.world.any_outside() {
        return follow(engine, hold);
    }
    let listens = engine.world.is_listening(&engine.model);
    if listens && engine.may_serve {
        if engine.account.waited >= LISTENER_GRACE {
            give_notice(engine, Hold::Listener);
        }
        return follow(engine, Hold::Listener);
    }
    let (hold, grace) = match () {
        () if listens => (Hold::Listener, LISTENER_GRACE),
        () if engine.world.outside.sharing.is_shared => (Hold::Helper, SHARED_GRACE),
        () => (Hold::Helper, 0),
    };
    if engine.account.stuck > grace {
        return Err(Cause::Deadlock);
    }
    engine.account.stuck += pause(engine, hold, NEVER);
    Ok(())
}

/// Lets time pass while threads are running, as far as the rule allows.
#[inline(always)]
pub fn pass(handle: &mut Handle, span: u64, why: Passage) {
    loop {
        let engine = &mut **handle;
        match engine.model.pass(span, why, &mut engine.world) {
            // The number of turns must not depend on the kernel's speed, so a loop waits for it.
            Step::Pause(hold @ Hold::Traffic) => _ = pause(engine, hold, NEVER),
            // If the thread cannot be switched from, it meets the same limit again later.
            Step::Fail(cause) if engine.may_switch() => return handle.fail(cause),
            _ => return,
        }
    }
}

/// Brings a real clock up to date.
pub fn catch_up(handle: &mut Handle) {
    let lag = handle.account.lag(handle.model.now());
    pass(handle, lag, Passage::Real(Hold::RealClock));
}

pub fn notice_if_overdue(engine: &mut Engine, hold: Hold) {
    if engine.carrier.is_overdue() {
        give_notice(engine, hold);
    }
}

fn give_notice(engine: &mut Engine, hold: Hold) {
    if std::mem::replace(&mut engine.account.has_given_notice, true) {
        return;
    }
    let is_threads = |hold| matches!(hold, Hold::Computation | Hold::BusyLoop);
    // A poke may have caught a thread at work in a run that mostly waits.
    let hold = summary(engine).held.filter(|_| is_threads(hold)).map_or(hold, |(most, _)| most);
    let waited = Duration::from_nanos(engine.account.waited);
    let notice = Notice {
        hold,
        real: if engine.carrier.is_overdue() { OVERDUE } else { waited },
        elapsed: Duration::from_nanos(engine.model.now()),
        name: engine.config.name.map(String::from).or_else(|| engine.threads.name(ROOT)),
        thread: engine.threads.name(engine.model.current).filter(|_| is_threads(hold)),
    };
    // There is nowhere else to say it if this fails.
    let _ = Output(engine.config.notices).write_all(format!("{notice}\n").as_bytes());
}
