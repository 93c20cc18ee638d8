//! Counting a busy thread's CPU time, and taking it off the CPU when it has not blocked.

use crate::config::Clock;
use crate::engine::core::{Handle, real_time};
use crate::event::Hold;

/// Counts the CPU time since this was last done, and lets time pass for it if an allowance has run out.
pub fn charge(handle: &mut Handle) {
    let engine = &mut **handle;
    let (progress, thread) = (engine.carrier.progress(), engine.model.current);
    let (cpu, is_stretch) = engine.busy.meter.read(progress, engine.busy.turns, thread);
    engine.busy.meter.has_probed = engine.carrier.skips_turns();
    if is_stretch {
        engine.world.cpu_clocks.note_stretch(engine.model.current, cpu);
    }
    if engine.alarms().collect_on_cpu_clocks() {
        engine.carrier.want_poke();
    }
    let is_loop = engine.busy.meter.since_turn == 0;
    if !is_loop || engine.model.follows_cpu() {
        engine.account.charge(if is_loop { Hold::BusyLoop } else { Hold::Computation }, cpu);
    }
    match engine.model.charge(cpu, is_stretch, engine.busy.cores()) {
        _ if engine.model.clock == Clock::Real => real_time::catch_up(handle),
        Some((span, why)) => real_time::pass(handle, span, why),
        None => {}
    }
}

/// Runs `leave`, by which the current thread lets others run although it has made no call.
pub fn while_away(handle: &mut Handle, leave: impl FnOnce(&mut Handle)) {
    let jumps = handle.model.jumps;
    charge(handle);
    handle.busy.meter.restart();
    leave(handle);
    handle.model.note_preemption(jumps);
    charge(handle);
    handle.busy.meter.restart();
}
