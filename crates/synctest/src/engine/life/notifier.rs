//! The thread behind `SIGEV_THREAD`, which starts another for each expiry, as glibc's does.
//!
//! A bubble has one for as long as it has such timers and its body runs, so it is never a leftover.

use super::gate::with_engine;
use super::spawn::spawn;
use crate::engine::alarms::{Callback, NOTIFIER};
use crate::engine::core::Handle;
use crate::engine::threads::Start;
use crate::event::Wait;
use crate::model::{Block, Deadline};
use crate::sys::attributes::Attributes;

/// Called once a timer with a callback has been added. Fails as `pthread_create` does.
pub fn start_notifier(handle: &mut Handle) -> Result<(), i32> {
    if handle.alarms().has_notifier() {
        return Ok(());
    }
    // SAFETY: the routine takes no argument.
    let start = unsafe { Start::new(notify, 0) };
    let id = spawn(handle, &Attributes::detached().blocking_signals(), start)?;
    handle.threads.set_report_name(id, b"SIGEV_THREAD timers");
    handle.alarms().note_notifier();
    Ok(())
}

extern "C-unwind" fn notify(_: usize) -> usize {
    while let Some(Some(callback)) = with_engine(await_callback) {
        let attributes = Attributes::detached_with_stack(callback.stack_size);
        // As in glibc, an expiry is lost if its thread cannot start.
        with_engine(|handle| _ = spawn(handle, &attributes, callback.start));
    }
    0
}

/// `None` if the notifier is to end.
fn await_callback(handle: &mut Handle) -> Option<Callback> {
    // The recheck is what tells it that the body has returned.
    let block = Block::new(Wait::Condition, NOTIFIER, Deadline::NONE).rechecked(true);
    while !handle.alarms().dismiss_notifier() && !handle.is_evicting() {
        if let Some(callback) = handle.alarms().take_callback() {
            return Some(callback);
        }
        handle.block_until(&block, |handle| handle.model.stopped);
    }
    None
}
