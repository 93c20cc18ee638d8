//! A bubble that a program starts while a command has it in an ambient one.
//!
//! A kernel thread carries one bubble at a time. So the caller stays blocked in the ambient bubble,
//! and a new kernel thread borrows its thread-locals to run the inner one. The ambient bubble goes
//! on meanwhile, with the inner one as its outside. It needs a stack to do that on while all its
//! threads are blocked, and must not use the caller's: a stand-in waits for the new kernel thread.

use super::gate::{enter, leave, with_engine};
use super::spawn::spawn;
use crate::engine::carrier::Carrier;
use crate::engine::threads::Start;
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Id, Key, State};
use crate::sys::attributes::Attributes;
use crate::sys::{arch, kernel, lender, tls, traps};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

struct Trip<'a> {
    caller: Id,
    thread_pointer: usize,
    mask: u64,
    body: &'a mut dyn FnMut(),
}

/// Runs `body` where it can start a bubble. Its argument says whether the caller has live helpers
/// in an ambient bubble.
#[inline(always)]
pub fn apart_from_ambient<T>(body: impl FnOnce(bool) -> T) -> T {
    if tls::bubble() == 0 {
        return body(false);
    }
    let (mut body, mut result) = (Some(body), None);
    make_trip(&mut |has_helpers| {
        result = body.take().map(|body| catch_unwind(AssertUnwindSafe(|| body(has_helpers))))
    });
    result
        .expect("synctest cannot start a thread for the bubble")
        .unwrap_or_else(|panic| resume_unwind(panic))
}

fn make_trip(body: &mut dyn FnMut(bool)) {
    // SAFETY: null attributes are the defaults.
    let attributes = unsafe { Attributes::of(std::ptr::null()) };
    let Some(mut handle) = enter() else { return };
    let (caller, number) = (handle.model.current, handle.model.number());
    let has_helpers = handle
        .model
        .threads
        .iter()
        .any(|(_, thread)| thread.number > number && thread.state != State::Ended);
    let mask = handle.signals().mask();
    let thread_pointer = arch::thread_pointer();
    let mut trip = Trip { caller, thread_pointer, mask, body: &mut || body(has_helpers) };
    handle.signals().set_own_mask(!0);
    // SAFETY: the trip outlives the stand-in.
    let start = unsafe { Start::new(stand_in, &raw mut trip as usize) };
    if let Ok(stand_in) = spawn(&mut handle, &attributes, start) {
        let runner = handle.runner;
        let block = Block::new(Wait::Bubble, Key::end_of(stand_in), Deadline::NONE);
        while !matches!(handle.block(&block), Some(Waker::Thread(_))) {}
        handle.runner = runner;
        handle.threads().detach(stand_in);
    }
    handle.signals().set_own_mask(mask);
    leave(handle);
}

/// If the caller runs the errands, the stand-in does so in its place.
unsafe extern "C-unwind" fn stand_in(trip: usize) -> usize {
    // SAFETY: the caller is blocked until this returns, and nothing else has its trip yet.
    let caller = unsafe { (*(trip as *const Trip<'_>)).caller };
    let traveller = with_engine(|handle| {
        if handle.runner == caller {
            handle.runner = handle.model.current;
        }
        // SAFETY: null attributes are the defaults, and the caller is blocked until this returns.
        unsafe { lender::start_quiet(std::ptr::null(), travel, trip) }
    });
    if let Some(Ok(traveller)) = traveller {
        // SAFETY: the thread is joinable, and nobody else has its handle.
        unsafe { libc::pthread_join(traveller, std::ptr::null_mut()) };
    }
    with_engine(|handle| {
        if handle.runner == handle.model.current {
            handle.runner = caller;
        }
    });
    0
}

extern "C" fn travel(trip: usize) -> usize {
    traps::release_counter();
    // SAFETY: the caller is blocked, so its trip and its thread-locals are this thread's to use.
    unsafe {
        let trip = &mut *(trip as *mut Trip<'_>);
        arch::as_thread(trip.thread_pointer, || {
            let slots = tls::slots_at(trip.thread_pointer).cast_mut();
            let ambient = slots.replace(tls::Slots::default());
            let quiet = kernel::swap_mask(Some(trip.mask));
            (trip.body)();
            Carrier::release();
            kernel::swap_mask(Some(quiet));
            slots.write(ambient);
        });
    }
    0
}
