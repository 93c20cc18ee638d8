//! A thread that is blocked in a call that the bubble cannot take over.

use crate::engine::carrier::watchdog::UNSEEN_LIMIT;
use crate::engine::core::{Handle, real_time};
use crate::event::Hold;
use crate::model::{MILLISECOND, NEVER, Passage, Surroundings};
use crate::sys::kernel;

/// Pokes at one place that are closer together than this have found the same call.
const UNSEEN_GAP: u64 = 100 * MILLISECOND;

/// The current thread has spent a tick in such a call, and will make it again. Another thread may
/// be about to end it, so the others run, and the clock follows real time. Returns whether that has
/// gone on too long. `waited` is what the watchdog has seen of it.
pub fn sit_out_unseen_call(handle: &mut Handle, pc: usize, waited: u64) -> bool {
    let (engine, now) = (&mut **handle, kernel::real_now());
    let (since, last) = engine.threads().note_unseen_call(pc, now, UNSEEN_GAP);
    engine.world.collect(&mut engine.model);
    engine.model.recheck();
    if engine.model.stopped {
        engine.model.release_idlers();
    }
    engine.model.note_unrepeatable(Hold::Computation);
    real_time::pass(handle, now - last, Passage::Real(Hold::Computation));
    if handle.model.has_runnable()
        || handle.model.headroom() != NEVER
        || handle.world.descriptors.has_waiters()
        || handle.world.tree.is_some()
    {
        handle.carrier.want_poke();
    }
    handle.step_aside();
    // A child would have got through the call if it had been left outside.
    waited.max(now - since) >= UNSEEN_LIMIT && !handle.is_child()
}
