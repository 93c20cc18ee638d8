//! What the handlers that block have in common.

use super::Reply;
use crate::engine::Handle;
use crate::event::Wait;
use crate::model::{Deadline, NEVER, SECOND, Stamp};

/// Whether the kernel would accept this `timespec`.
#[inline(always)]
pub fn is_valid(stamp: Stamp) -> bool {
    stamp.seconds >= 0 && stamp.nanos >= 0 && stamp.nanos < SECOND as i64
}

/// The result of a call that a signal ended. As signal(7) has it, only some calls
/// restart after a handler with `SA_RESTART`, and none with a timeout.
#[cold]
pub fn interrupted(engine: &mut Handle, may_restart: bool) -> Reply {
    Err(super::signals::interruption(engine, may_restart))
}

/// Whether the current thread's last wait ended because it was cancelled.
pub fn was_cancelled(engine: &Handle) -> bool {
    engine
        .threads
        .is_cancelling(engine.model.current, engine.model.threads[engine.model.current].wait)
}

/// Whether a futex or condition wait is over before it begins. One that has just timed out and
/// is repeated with the same deadline is given a nanosecond instead, because some callers loop
/// until strictly more than their timeout has passed.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn has_expired(engine: &mut Handle, deadline: &mut Deadline) -> bool {
    if deadline.at == NEVER {
        return false;
    }
    let engine = &mut **engine;
    let (id, now) = (engine.model.current, engine.model.now());
    let was_nudged = &mut engine.threads[id].was_nudged;
    if deadline.at > now {
        *was_nudged = false;
        return false;
    }
    let thread = &mut engine.model.threads[id];
    let is_repeat =
        thread.timed_out_at == now && matches!(thread.wait, Wait::Futex | Wait::Condition);
    if is_repeat && deadline.at == now && !*was_nudged {
        (*was_nudged, deadline.at) = (true, now + 1);
        return false;
    }
    (thread.timed_out_at, thread.wait) = (now, Wait::Futex);
    true
}
