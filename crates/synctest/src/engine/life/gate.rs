//! The way into the engine from the program's code, and the way back.

use super::eviction;
use crate::engine::core::Handle;
use crate::engine::running;
use crate::engine::threads::CANCELLED;
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key, NEVER, ROOT, State, Turn};
use crate::sys::next::next;
use crate::sys::tls;
use std::time::{Duration, SystemTime};

/// Closes the gate. `None` outside a bubble, and for calls that the engine itself makes.
#[inline(always)]
pub fn enter() -> Option<Handle> {
    Handle::enter()
}

/// Opens the gate. The thread may run signal handlers, end, or come back outside the bubble.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn leave(handle: Handle) {
    let carrier = handle.carrier;
    handle.open_gate();
    if carrier.needs_attention() {
        attend();
    }
}

/// Opens the gate and does nothing else, for a thread that was interrupted inside libc.
pub fn leave_at_once(handle: Handle) {
    handle.open_gate();
}

#[cold]
fn attend() {
    let mut saved_mask = None;
    while let Some(mut handle) = enter() {
        let (carrier, id) = (handle.carrier, handle.model.current);
        if carrier.take_attention() && !carrier.is_probing() {
            running::poked_late(&mut handle);
        }
        if handle.is_evicting() {
            return eviction::move_out(handle);
        }
        if handle.threads.take_cancellation(id, false) {
            handle.open_gate();
            // SAFETY: the program has asked for the thread to be cancelled at any point.
            unsafe { exit_thread(CANCELLED) };
        }
        let mut signals = handle.signals();
        saved_mask = saved_mask.or(signals.take_saved_mask());
        let delivery = signals.take_delivery();
        if let (None, Some(mask)) = (&delivery, saved_mask) {
            signals.set_own_mask(mask);
        }
        if signals.has_pending() || handle.threads.has_cancellations() {
            carrier.call_attention();
        }
        handle.open_gate();
        match delivery {
            Some(delivery) => delivery.run(),
            None if !carrier.has_caught() => return,
            None => {}
        }
    }
}

/// Runs `action` inside the engine, if the calling thread is in a bubble.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn with_engine<T>(action: impl FnOnce(&mut Handle) -> T) -> Option<T> {
    let Some(mut handle) = enter() else { return None };
    let result = action(&mut handle);
    leave(handle);
    Some(result)
}

/// Where the calling thread is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In no bubble.
    Outside,
    /// In the bubble that a command put around the whole program. It may start one of its own.
    Ambient,
    /// In a bubble that the program started.
    Bubble,
}

/// Where the calling thread is.
pub fn place() -> Place {
    if tls::bubble() == 0 {
        return Place::Outside;
    }
    if with_engine(|handle| handle.is_ambient) == Some(true) {
        Place::Ambient
    } else {
        Place::Bubble
    }
}

/// Virtual time since the start of the calling thread's bubble. It counts as a reading, so that a
/// loop that waits for it ends.
pub fn elapsed() -> Option<Duration> {
    with_engine(|handle| {
        handle.turn(Turn::Read);
        Duration::from_nanos(handle.model.time.elapsed())
    })
}

/// Returns once every other thread is blocked. `None` outside a bubble.
#[inline]
pub fn wait() -> Option<()> {
    const IDLE: Block = Block::new(Wait::Idle, Key::IDLE, Deadline::NONE);
    let mut waker = with_engine(|handle| handle.block(&IDLE))?;
    while matches!(waker, Some(Waker::Signal)) {
        waker = with_engine(|handle| handle.block(&IDLE)).flatten();
    }
    Some(())
}

/// Waits, sleeps until the next deadline, waits again and gives the time. The result is `None`
/// outside a bubble, and `Some(None)` if there is no deadline.
pub fn step() -> Option<Option<Duration>> {
    wait()?;
    let next = with_engine(|handle| handle.model.time.after(handle.model.headroom()).at)?;
    if next == NEVER {
        return Some(None);
    }
    sleep_until(next);
    wait()?;
    elapsed().map(Some)
}

/// Sleeps until the clock reads `time`, through any signals.
pub(super) fn sleep_until(time: u64) {
    let is_over =
        |handle: &mut Handle| handle.model.now() >= time || handle.sleep(Deadline::at(time));
    while with_engine(is_over) == Some(false) {}
}

/// Steps the calendar. `None` outside a bubble.
pub fn set_system_time(time: SystemTime) -> Option<()> {
    with_engine(|handle| handle.step_calendar(time.into()))
}

/// `pthread_exit`, for any thread.
///
/// # Safety
/// No frame on the calling thread's stack minds being unwound by force.
pub unsafe fn exit_thread(result: usize) -> ! {
    EXIT_RESULT.set(result);
    // A program's main thread is on the carrier's own stack. Its real exit would end all the others,
    // so it waits for them.
    while let Some(mut handle) = enter() {
        let is_main = handle.model.current == ROOT && handle.is_ambient;
        let has_company = is_main && await_another_end(&mut handle);
        leave(handle);
        match (is_main, has_company) {
            (false, _) => break,
            (true, false) => std::process::exit(0),
            (true, true) => {}
        }
    }
    // SAFETY: the caller's promise.
    unsafe { next!(pthread_exit(result) -> ()) };
    unreachable!("pthread_exit does not return")
}

thread_local! {
    /// What the calling thread gave to `pthread_exit`.
    pub(super) static EXIT_RESULT: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// Blocks until some thread other than the root ends. Returns false if there is none.
fn await_another_end(handle: &mut Handle) -> bool {
    let threads = &handle.model.threads;
    let living = threads.iter().find(|(id, thread)| *id != ROOT && thread.state != State::Ended);
    let Some((id, number)) = living.map(|(id, thread)| (id, thread.number)) else { return false };
    handle.block(&Block::new(Wait::Join(number), Key::end_of(id), Deadline::NONE));
    true
}
