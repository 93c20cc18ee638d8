//! The start of a bubble's thread.

use super::frames;
use crate::engine::core::Handle;
use crate::engine::threads::Start;
use crate::model::Id;
use crate::sys::attributes::Attributes;
use crate::sys::lender::{self, Lender};
use crate::sys::signals::NO_ALTERNATE_STACK;

const MANY_THREADS: Id = 1024;

/// Adds a runnable thread, or gives the error number of `pthread_create`.
pub fn spawn(handle: &mut Handle, attributes: &Attributes, start: Start) -> Result<Id, i32> {
    super::points::before_thread(handle);
    let lender = match handle.threads.take_spare_lender(attributes.fit()) {
        Some(lender) => lender,
        None => start_lender(handle, attributes)?,
    };
    let carrier = handle.carrier;
    let stack = if start.is_from_std() { lender.alternate_stack() } else { NO_ALTERNATE_STACK };
    let id =
        handle.threads().add(carrier, (lender, stack.ss_size), attributes, frames::begin, start);
    if id == MANY_THREADS && id == handle.threads.newest() {
        lender::expect_many();
    }
    handle.world.cpu_clocks.admit(id);
    handle.signals().admit(id, attributes.mask(), stack);
    carrier.note_progress();
    Ok(id)
}

pub(super) fn start_lender(handle: &mut Handle, attributes: &Attributes) -> Result<Lender, i32> {
    Lender::start(attributes, |create| call_out(handle, create))
}

/// Runs `create` as the program's own code, because the allocator's lock may be with a thread that
/// has been preempted. The new thread inherits a mask that keeps the program's signals from it.
fn call_out(handle: &mut Handle, create: &mut dyn FnMut() -> i32) -> i32 {
    handle.signals().hold_back();
    handle.model.call_outs += 1;
    // The thread that happens to be current at a failure may be blocked, and so cannot run.
    let result = if handle.carrier.is_reporting() { create() } else { handle.call_out(create) };
    handle.model.call_outs -= 1;
    handle.signals().stop_holding_back();
    result
}
