//! Probing a thread for a spin, parking it there, and letting spins take turns at shared memory.

use super::away::while_away;
use crate::engine::busy::spins::STEPS;
use crate::engine::busy::{Finding, Probe};
use crate::engine::carrier::Carrier;
use crate::engine::core::{Handle, real_time};
use crate::event::{Hold, Wait};
use crate::model::{Block, Deadline, Key, Recheck};
use crate::sys::actions::{self, bit};
use crate::sys::arch::{self, Interrupted};
use crate::sys::kernel;
use crate::sys::objects::Objects;

/// A lap that yields passes through the engine, so its probe has at least this many steps.
const STEPS_THROUGH_A_TURN: u32 = 4096;
/// A longer loop gets one step for this many of its turns.
const TURNS_FOR_A_STEP: u64 = 256;

/// Starts a probe of a stretch, if the thread is due one. Returns whether it has.
pub fn probe_if_due(handle: &mut Handle, interrupted: &mut Interrupted<'_>) -> bool {
    if interrupted.blocks(libc::SIGTRAP) || !handle.may_switch() || !handle.busy.can_step() {
        return false;
    }
    let (thread, computed) = (handle.model.current, handle.model.computed());
    let Some(steps) = handle.busy.spins.steps_due(thread, computed) else { return false };
    go_on(handle.carrier, Probe::new(steps, false), Finding::Unsure, interrupted);
    interrupted.is_stepping()
}

/// Starts a probe of a loop that has yielded or polled `count` times. It depends on the count alone,
/// so that it replays.
#[cold]
pub fn probe_turns(handle: &mut Handle, count: u64) {
    let may_trap = kernel::swap_mask(None) & bit(libc::SIGTRAP) == 0;
    if may_trap && handle.may_switch() && handle.busy.can_step() {
        let steps =
            (count / TURNS_FOR_A_STEP).clamp(STEPS_THROUGH_A_TURN.into(), (*STEPS.end()).into());
        handle.busy.meter.has_probed = true;
        handle.carrier.keep_probe(Probe::new(steps as u32, true), true);
        arch::set_stepping(true);
    }
}

/// The current thread has run one instruction. There is no `handle` while it is inside the engine.
pub fn stepped(carrier: &Carrier, handle: Option<&mut Handle>, interrupted: &mut Interrupted<'_>) {
    let Some(mut probe) = carrier.take_probe() else { return interrupted.set_stepping(false) };
    let finding = match handle {
        _ if !probe.is_for_this_thread() => Finding::Working,
        Some(handle) if handle.may_switch() && !Objects::get().is_system_code(interrupted.pc()) => {
            let finding;
            (probe, finding) = act_on_step(handle, probe, interrupted);
            if handle.is_evicting() { Finding::Working } else { finding }
        }
        _ => {
            probe.finish_step();
            Finding::Unsure
        }
    };
    go_on(carrier, probe, finding, interrupted);
}

/// Has the thread take its next step, unless the probe is over.
fn go_on(carrier: &Carrier, mut probe: Probe, finding: Finding, interrupted: &mut Interrupted<'_>) {
    // The gate and the watchdog's notes change whatever the thread does.
    let start = std::ptr::from_ref(carrier) as usize;
    let is_live = finding == Finding::Unsure
        && probe.begin_step(interrupted, &(start..start + size_of::<Carrier>())) == Finding::Unsure;
    interrupted.set_stepping(is_live);
    carrier.keep_probe(probe, is_live);
}

fn act_on_step(handle: &mut Handle, mut probe: Probe, at: &Interrupted<'_>) -> (Probe, Finding) {
    probe.finish_step();
    // While the run may still replay, the order of threads must not depend on where a probe began.
    // A thread whose wait has just ended keeps the CPU, or it might never get past a few steps.
    let may_give_way = !handle.model.may_replay() && !probe.was_waiting;
    let (engine, mut has_roused) = (&mut **handle, false);
    while let Some(address) = probe.take_change() {
        for user in engine.busy.spins.users(address).rev().filter(|_| may_give_way) {
            engine.model.recheck_first(user);
            has_roused = true;
        }
    }
    if has_roused {
        return (give_way(handle, probe, at), Finding::Unsure);
    }
    if probe.judge(at) != Finding::Spinning {
        return (probe, Finding::Unsure);
    }
    if probe.footprint.contains(engine.model.clock_address()) || engine.world.alarms.waits_for_cpu()
    {
        return (probe, Finding::Working);
    }
    let disturbs = engine.busy.spins.disturbs(engine.model.current, &probe);
    if disturbs || probe.changes_shared_memory() {
        engine.model.note_unrepeatable(Hold::BusyLoop);
        // What the lap does for a while may be just what another thread waits for.
        if disturbs || engine.model.has_other_rechecks() {
            engine.model.recheck();
            probe.steps_left = probe.steps_left.max(probe.lap);
            return (give_way(handle, probe, at), Finding::Unsure);
        }
    }
    (park(handle, probe, at), Finding::Unsure)
}

/// Lets other threads see the memory as it is at this step.
fn give_way(handle: &mut Handle, mut probe: Probe, interrupted: &Interrupted<'_>) -> Probe {
    let thread = handle.model.current;
    handle.busy.spins.probe_sooner(thread, *STEPS.start());
    handle.model.note_contest();
    real_time::notice_if_overdue(handle, Hold::BusyLoop);
    with_pokes_allowed(|| while_away(handle, Handle::step_aside));
    (probe.rank, probe.was_waiting) = (None, false);
    probe.start_lap(interrupted);
    probe
}

/// Blocks the thread until it could do something, and then has it prove its spin again.
fn park(handle: &mut Handle, probe: Probe, interrupted: &Interrupted<'_>) -> Probe {
    let thread = handle.model.current;
    let recheck = if probe.rank.is_some() { Recheck::Again } else { Recheck::Yes };
    let block = Block { recheck, ..Block::new(Wait::Spin, Key::NONE, Deadline::NONE) };
    handle.busy.spins.park(thread, interrupted.stack_pointer(), probe);
    let mut waker = None;
    with_pokes_allowed(|| {
        while_away(handle, |handle| {
            waker = handle.block_until(&block, |handle| {
                handle.busy.spins.must_run(thread) || handle.world.alarms.waits_for_cpu()
            });
        })
    });
    let mut probe = handle.busy.spins.unpark(thread);
    probe.rank.take_if(|_| waker.is_some());
    handle.busy.spins.probe_sooner(thread, 0);
    probe.was_waiting = !probe.changes_shared_memory();
    probe.steps_left = 2 * probe.lap + STEPS.start();
    probe.start_lap(interrupted);
    probe
}

/// A signal handler runs with pokes blocked, and the threads that it switches to must not.
pub fn with_pokes_allowed(switch: impl FnOnce()) {
    actions::allow_pokes(true);
    switch();
    actions::allow_pokes(false);
}
