//! Stretches with no calls, as the watchdog's pokes find them.

use super::away::{charge, while_away};
use super::spin;
use crate::engine::core::{Handle, baton, real_time};
use crate::engine::orphans;
use crate::event::{EventKind, Hold};
use crate::model::{MILLISECOND, Surroundings};
use crate::sys::arch::Interrupted;
use crate::sys::objects::Objects;

/// A preemption costs a run its replay, so the first one is put off for this much CPU time.
const FIRST_SLICE: u64 = 500 * MILLISECOND;
/// A poke may land on a thread that has only just woken. The kernel would let that one run for a while.
const SHORTEST_SLICE: u64 = MILLISECOND;
/// A thread in libc may hold a lock that a report would need, so it is preempted there only when this
/// many pokes in a row have found it nowhere else.
const MOST_POKES_IN_LIBC: u32 = 32;

/// The watchdog found the current thread running, and no thread has blocked for a while.
pub fn poked(handle: &mut Handle, interrupted: &mut Interrupted<'_>) {
    let is_in_libc = Objects::get().is_system_code(interrupted.pc());
    charge(handle);
    hide_orphans(handle);
    if !is_in_libc {
        real_time::notice_if_overdue(handle, Hold::Computation);
    }
    let is_over = end_slice_if_due(handle);
    // A thread that has taken turns since the last poke is in no spin.
    let may_spin = handle.busy.meter.since_turn != 0 || handle.model.computed() == 0;
    if may_spin && spin::probe_if_due(handle, interrupted) {
        return;
    }
    let pokes_in_libc = &mut handle.busy.meter.pokes_in_libc;
    *pokes_in_libc = if is_over && is_in_libc { *pokes_in_libc + 1 } else { 0 };
    if is_over && *pokes_in_libc % MOST_POKES_IN_LIBC == 0 {
        spin::with_pokes_allowed(|| preempt(handle));
    }
}

/// A poke came while the engine was running, and the current thread is now leaving it.
pub fn poked_late(handle: &mut Handle) {
    charge(handle);
    hide_orphans(handle);
    real_time::notice_if_overdue(handle, Hold::Computation);
    if end_slice_if_due(handle) {
        preempt(handle);
    }
}

/// Clears away the orphans that have exited while a thread was busy, and their signal.
fn hide_orphans(handle: &mut Handle) {
    let engine = &mut **handle;
    orphans::reap_exited();
    engine.world.signals.screen_for_readers(&mut engine.model);
}

/// Returns whether the current thread has had its slice, and another can run.
fn end_slice_if_due(handle: &mut Handle) -> bool {
    let may_switch = handle.may_switch();
    let engine = &mut **handle;
    baton::run_apart(engine);
    let (model, meter) = (&mut engine.model, &engine.busy.meter);
    let is_due = !model.may_replay() || meter.since_turn >= FIRST_SLICE || model.follows_cpu();
    if is_due {
        model.fire_due();
        engine.world.descriptors.look_again();
        engine.world.collect(model);
        if meter.cpu >= meter.rechecks_after {
            model.recheck();
        }
        if model.stopped && model.computed() >= FIRST_SLICE {
            model.release_idlers();
        }
    }
    let is_wanted = model.has_runnable() || (is_due && baton::is_wanted(engine));
    if engine.model.follows_cpu() || (is_wanted && !engine.model.may_replay()) {
        engine.carrier.want_poke();
    }
    is_due && may_switch && is_wanted && engine.busy.meter.slice >= SHORTEST_SLICE
}

fn preempt(handle: &mut Handle) {
    handle.model.note_unrepeatable(Hold::Computation);
    handle.model.record(EventKind::Preempted);
    let left_at = handle.busy.meter.cpu;
    while_away(handle, Handle::step_aside);
    // Stepping through the parked spins must not leave a thread that works with less than half the CPU.
    let meter = &mut handle.busy.meter;
    meter.rechecks_after = meter.cpu + (meter.cpu - left_at);
}
