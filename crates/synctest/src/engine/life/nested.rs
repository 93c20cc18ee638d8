//! A bubble that a program starts while a command has it in an ambient one.
//!
//! A kernel thread carries one bubble at a time. So the caller stays blocked in the ambient bubble,
//! and a new kernel thread borrows its thread-locals to run the inner one. The ambient bubble goes
//! on meanwhile, with the inner one as its outside. It needs a stack to do that on while all its
//! threads are blocked, and must not use the caller's: a stand-in waits for the new kernel thread.

use super::gate::{enter, leave, with_engine};
use super::spawn::spawn;
use crate::engine::carrier::Carrier;
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key, State};
use crate::sys::{arch, kernel, lender, tls, traps};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

struct Trip<'a> {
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
    let Some(mut engine) = enter() else { return };
    let (id, number) = (engine.model.current, engine.model.number());
    let has_helpers = engine
        .model
        .threads
        .iter()
        .any(|(_, thread)| thread.number > number && thread.state != State::Ended);
    let mask = engine.world.signals.threads[id].mask;
    let mut trip =
        Trip { thread_pointer: arch::thread_pointer(), mask, body: &mut || body(has_helpers) };
    engine.signals().set_own_mask(!0);
    if let Ok(stand_in) =
        // SAFETY: null attributes are the defaults, and the trip outlives the stand-in.
        unsafe { spawn(&mut engine, std::ptr::null(), stand_in, &raw mut trip as usize) }
    {
        let runner = engine.runner;
        engine.threads[stand_in].caller = Some(id);
        let block = Block::new(Wait::Bubble, Key::end_of(stand_in), Deadline::NONE);
        while !matches!(engine.block(&block), Some(Waker::Thread(_))) {}
        engine.runner = runner;
        engine.threads[stand_in].is_detached = true;
        engine.threads().reap(stand_in);
    }
    engine.signals().set_own_mask(mask);
    leave(engine);
}

unsafe extern "C-unwind" fn stand_in(trip: usize) -> usize {
    let traveller = with_engine(|engine| {
        let id = engine.model.current;
        if engine.threads[id].caller == Some(engine.runner) {
            engine.runner = id;
        }
        // SAFETY: null attributes are the defaults, and the caller is blocked until this returns.
        unsafe { lender::start_quiet(std::ptr::null(), travel, trip) }
    });
    if let Some(Ok(traveller)) = traveller {
        // SAFETY: the thread is joinable, and nobody else has its handle.
        unsafe { libc::pthread_join(traveller, std::ptr::null_mut()) };
    }
    with_engine(|engine| {
        let thread = &engine.threads[engine.model.current];
        if let Some(caller) = thread.caller.filter(|_| engine.runner == engine.model.current) {
            engine.runner = caller;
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
