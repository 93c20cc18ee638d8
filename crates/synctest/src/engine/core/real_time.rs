//! The steps of the rule that take real time.

use super::handle::Handle;
use super::review;
use super::state::Engine;
use crate::config::Clock;
use crate::event::Hold;
use crate::model::tree::{FIRST, news, standing};
use crate::model::{MILLISECOND, NEVER, Passage, SECOND, Step, Surroundings};
use crate::report::{Cause, Notice};
use crate::sys::kernel::{self, Output};
use crate::sys::processes;
use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// What the bubble cannot be woken for, such as a child's exit, it looks at this often: more and
/// more rarely as a wait goes on.
const TICKS: std::ops::RangeInclusive<u64> = 20_000..=10 * MILLISECOND;
/// The rule assumes that unrelated processes do not act unasked, and that other tests touch only static
/// locks. A deadlock ends the run, so its report is put off this long in case one of them does.
const CLIENT_DELAY: u64 = SECOND;
const OTHER_TEST_DELAY: u64 = 5 * SECOND;

/// Takes a step of the rule while no thread can run.
#[cold]
pub fn take(engine: &mut Engine, step: Step) -> Result<(), Cause> {
    engine.account.note_progress(engine.carrier.progress());
    match step {
        Step::Run | Step::Again | Step::HandOver => Ok(()),
        // The first process has been stopped, and only it could give a report.
        Step::Fail | Step::Stuck if engine.is_child() => {
            pause(engine, Hold::Listener, NEVER);
            Ok(())
        }
        Step::Fail => Err(limit_or_failure(engine)),
        Step::Pause(hold) => {
            pause(engine, hold, NEVER);
            Ok(())
        }
        Step::Follow(hold) => follow(engine, hold),
        Step::Stuck if engine.stands_by => follow(engine, Hold::RealClock),
        Step::Stuck => stand_stuck(engine),
    }
}

fn limit_or_failure(engine: &mut Engine) -> Cause {
    match engine.world.live_tree().map(|tree| (std::mem::take(&mut tree.trouble), tree.page)) {
        Some((trouble, page)) if trouble & news::FAILURE != 0 => {
            Cause::InChild(page.journal.reason())
        }
        _ => engine.model.limit(),
    }
}

/// Waits one tick, or until a descriptor is ready, and returns how long that took.
pub fn pause(engine: &mut Engine, hold: Hold, limit: u64) -> u64 {
    let tick = (engine.account.waited() / 8).clamp(*TICKS.start(), *TICKS.end());
    let began = kernel::real_now();
    let covers_tree = hold != Hold::Traffic && engine.world.live_tree().is_some();
    engine
        .carrier
        .while_waiting(|| engine.world.descriptors.await_any(tick.min(limit), covers_tree));
    engine.world.signals.screen_for_readers(&mut engine.model);
    let span = kernel::real_now() - began;
    let is_computing = engine.world.live_tree().is_some_and(|tree| tree.others().running.is_some());
    engine.account.charge_wait(if is_computing { Hold::Computation } else { hold }, span);
    engine.model.stir();
    engine.world.after_pause(hold, &mut engine.model);
    notice_if_overdue(engine, hold);
    span
}

fn follow(engine: &mut Engine, hold: Hold) -> Result<(), Cause> {
    let is_early = hold == Hold::Helper && engine.world.outside.may_helpers_be_exiting();
    let span = pause(engine, hold, if is_early { NEVER } else { engine.model.headroom() });
    if is_early {
        return Ok(());
    }
    engine.model.note_unrepeatable(hold);
    let is_real = engine.model.clock == Clock::Real;
    let span = if is_real { engine.account.lag(engine.model.now()) } else { span };
    match engine.model.pass(span, Passage::Real(hold), &mut engine.world) {
        Step::Fail if !engine.is_child() => Err(engine.model.limit()),
        _ => Ok(()),
    }
}

/// Nothing in the bubble can wake a thread. Something outside still may.
fn stand_stuck(engine: &mut Engine) -> Result<(), Cause> {
    let world = &mut engine.world;
    // Each process first says whether it has anything left to wait for.
    if let Some(tree) = world.live_tree().filter(|tree| !tree.page.is_stuck.swap(true, SeqCst)) {
        tree.rouse_each(news::LOOK, |_| true);
        engine.account.forget_stuck();
        return Ok(());
    }
    if let Some(hold) = world.hold_of_other(standing::HELD_SILENTLY) {
        world.outside.overrule(hold);
    }
    if let Some(hold) = world.own_outside(&engine.model) {
        if !world.outside.is_silent_for_good(&world.descriptors) {
            return follow(engine, hold);
        }
        world.outside.overrule(hold);
    }
    let listens = world.is_listening(&engine.model);
    if listens && engine.may_serve {
        if engine.account.waited() >= CLIENT_DELAY {
            give_notice(engine, Hold::Listener);
        }
        return follow(engine, Hold::Listener);
    }
    let (hold, delay) =
        if world.outside.is_process_shared() && !world.outside.are_others_at_rest(&engine.model) {
            (Hold::Thread, OTHER_TEST_DELAY)
        } else if listens {
            (Hold::Listener, CLIENT_DELAY)
        } else {
            (Hold::Thread, 0)
        };
    if engine.account.stuck() > delay && !world.is_stale() {
        if delay == OTHER_TEST_DELAY {
            engine.model.note_unrepeatable(Hold::Thread);
        }
        return Err(Cause::Deadlock);
    }
    let span = pause(engine, hold, NEVER);
    engine.account.note_stuck(span);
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
            Step::Fail if engine.is_child() => {
                return engine
                    .world
                    .live_tree()
                    .into_iter()
                    .for_each(|tree| tree.rouse(FIRST, news::LIMIT));
            }
            // If the thread cannot be switched from, it meets the same limit again later.
            Step::Fail if engine.may_switch() => {
                handle.fail_unless_rescued(handle.model.limit());
                return;
            }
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
    if let Some(hold) = review::blame(engine, hold) {
        give_notice(engine, hold);
    }
}

/// The command of the process that a hold is about, unless that is this one.
fn command_behind(engine: &mut Engine, hold: Hold) -> Option<String> {
    let process = match hold {
        Hold::Child(process) | Hold::Process(process) => process,
        _ => {
            engine
                .world
                .live_tree()?
                .hold_of_other(standing::ANY_HOLD)
                .filter(|other| other.0 == hold)?
                .1
        }
    };
    let command =
        String::from_utf8_lossy(processes::command_of(process, &mut [0; 200])).into_owned();
    (!command.is_empty()).then_some(command)
}

fn give_notice(engine: &mut Engine, hold: Hold) {
    let is_for_test = engine.has_started_test && matches!(hold, Hold::Child(_));
    // Nothing holds a program that is meant to be on real time, as pytest is before its first test.
    let is_real = engine.may_serve && engine.config.clock == crate::config::Clock::Real;
    if engine.is_child() || is_real || is_for_test || !engine.account.take_notice() {
        return;
    }
    let is_threads = |hold| matches!(hold, Hold::Computation | Hold::BusyLoop);
    let notice = Notice {
        hold,
        command: command_behind(engine, hold),
        real: Duration::from_nanos(engine.carrier.age().max(engine.account.waited())),
        elapsed: Duration::from_nanos(engine.model.time.elapsed()),
        name: engine.name(),
        thread: engine.threads.name(engine.model.current).filter(|_| is_threads(hold)),
        time_limit: engine.config.time_limit,
        outside_patience: engine.config.outside_patience,
        is_process_shared: engine.world.outside.is_process_shared(),
    };
    // There is nowhere else to say it if this fails.
    let _ = Output(engine.config.notices).write_all(format!("{notice}\n").as_bytes());
}
