//! The start of a bubble's thread.

use super::frames;
use crate::engine::core::Handle;
use crate::engine::threads::Routine;
use crate::model::Id;
use crate::sys::lender::{self, Lender};

/// Adds a runnable thread, or gives the `errno` of `pthread_create`.
///
/// # Safety
/// As for `pthread_create`.
pub unsafe fn spawn(
    handle: &mut Handle,
    attributes: *const libc::pthread_attr_t,
    routine: Routine,
    argument: usize,
) -> Result<Id, i32> {
    // SAFETY: the caller's promise.
    let (attributes, is_detached, reusable) = unsafe { lender::study(attributes) };
    let (lender, is_reused) = match handle.threads.take_spare_lender(reusable) {
        Some(lender) => (lender, true),
        // SAFETY: `study` made the attributes joinable.
        None => (
            unsafe { Lender::start(&raw const attributes, |create| call_out(handle, create)) }?,
            false,
        ),
    };
    let (carrier, context) = (handle.carrier, lender.context(frames::begin));
    let id = handle.threads().add(carrier, lender, context);
    let engine = &mut **handle;
    let thread = &mut engine.threads[id];
    (thread.reusable, thread.is_reused, thread.is_detached) = (reusable, is_reused, is_detached);
    thread.start = Some((routine, argument));
    engine.world.signals.inherit(engine.model.current, id);
    carrier.note_progress();
    Ok(id)
}

/// Runs `create` as the program's own code, because the allocator's lock may be with a thread that
/// has been preempted. The new thread inherits a mask that keeps the program's signals from it.
fn call_out(handle: &mut Handle, create: &mut dyn FnMut() -> i32) -> i32 {
    handle.world.signals.hold_back();
    handle.model.call_outs += 1;
    let result = handle.call_out(create);
    let engine = &mut **handle;
    engine.model.call_outs -= 1;
    let mask = engine.world.signals.threads[engine.model.current].mask;
    engine.world.signals.set_mask(&engine.model, mask);
    result
}
