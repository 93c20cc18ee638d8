//! The end of a bubble that has failed.

use super::handle::Handle;
use super::state::Engine;
use super::survey::survey;
use crate::report::Cause;

/// Called on the runner. The bubble's threads stay as they are for good.
pub fn conclude(handle: &mut Handle, cause: Cause) {
    let failure = survey(handle, cause);
    stop(handle);
    match handle.fatal {
        #[expect(unreachable_code, reason = "the match says that `fatal` never returns")]
        Some(fatal) => match fatal(*failure) {},
        None => handle.failure = Some(failure),
    }
}

/// Takes the root out of the bubble, and gives back what the bubble took.
pub fn stop(engine: &mut Engine) {
    engine.threads.release_spare_lenders();
    engine.world.release(&mut engine.model);
    engine.carrier.deactivate();
    engine.carrier.take_attention();
}
