//! What the handlers that block have in common.

use super::Reply;
use crate::engine::Handle;
use crate::model::{SECOND, Stamp};

/// Whether the kernel would accept this `timespec`.
#[inline(always)]
pub fn is_valid(stamp: Stamp) -> bool {
    stamp.seconds >= 0 && stamp.nanos >= 0 && stamp.nanos < SECOND as i64
}

/// The result of a call that a signal ended. As signal(7) has it, only some calls
/// restart after a handler with `SA_RESTART`, and none with a timeout.
#[cold]
pub fn interrupted(handle: &mut Handle, may_restart: bool) -> Reply {
    Err(super::signals::interruption(handle, may_restart))
}
