//! Whether a thread may treat the carrier as its own kernel thread.

use crate::engine::core::Handle;
use crate::model::{ROOT, State};

/// Whether a change to the carrier would reach no thread but the current one and those that it goes on
/// to start. A root that supervises counts, unless it will only end its process.
pub fn owns_carrier(handle: &Handle) -> bool {
    let model = &handle.model;
    let root_counts = handle.fatal.is_some() || handle.world.outside.is_process_shared();
    let mut living = model.threads.iter().filter(|(_, thread)| thread.state != State::Ended);
    living.all(|(id, _)| id == model.current || (id == ROOT && !root_counts))
}

/// Whether the bubble is around a whole program, which would have no other threads without it.
pub fn is_whole_program(handle: &Handle) -> bool {
    handle.is_ambient
}
