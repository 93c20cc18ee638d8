//! The end of a bubble that has failed.

use super::handle::Handle;
use super::state::Engine;
use super::survey::survey;
use crate::report::Cause;

/// Called on the runner. The bubble's threads stay as they are for good.
pub fn conclude(handle: &mut Handle, cause: Cause) {
    let failure = survey(handle, cause);
    // The body's destructors will not run, so nothing else would end them.
    handle.world.live_tree().into_iter().for_each(|tree| tree.kill_others(|_| true));
    stop(handle);
    match handle.fatal {
        #[expect(unreachable_code, reason = "the match says that `fatal` never returns")]
        Some(fatal) => match fatal(*failure) {},
        None => handle.failure = Some(failure),
    }
}

/// A process other than the first cannot go on.
pub fn in_child(handle: &mut Handle, cause: Cause) -> ! {
    super::baton::ensure(handle);
    let reason = cause.headline(&[], &super::timeline(handle)).1;
    super::baton::fail_in_child(handle, &reason)
}

/// Takes the root out of the bubble, and gives back what the bubble took.
pub fn stop(engine: &mut Engine) {
    engine.threads.release_spare_lenders();
    engine.world.release(&mut engine.model);
    engine.carrier.deactivate();
    engine.carrier.take_attention();
}
