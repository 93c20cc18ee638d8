//! How a call on a descriptor waits.

use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::engine::io::EndpointId;
use crate::engine::running::await_slow_reader;
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key, NEVER, Turn};
use crate::report::Cause;
use crate::sys::kernel::{self, error};

pub const WOULD_BLOCK: isize = error(libc::EAGAIN);

/// Makes sure that the endpoint's readiness will wake its waiters.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn watch(engine: &mut Handle, id: EndpointId) {
    if !engine.world.descriptors.watch(id) {
        let (what, needs) = ("a wait for I/O", "two more descriptors than the process may open");
        engine.fail(Cause::Unsupported { thread: engine.model.number(), what, needs });
    }
}

/// Blocks until the endpoint, which the caller has retained, may be ready for `events`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn await_endpoint(
    engine: &mut Handle,
    id: EndpointId,
    wait: Wait,
    events: u32,
    deadline: Deadline,
) -> Option<Waker> {
    watch(engine, id);
    engine.world.descriptors.endpoints[id].waiters += 1;
    engine.world.descriptors.waiting += 1;
    let waker =
        engine.block(&Block { mask: events, ..Block::new(wait, Key::endpoint(id), deadline) });
    engine.world.descriptors.waiting -= 1;
    engine.world.descriptors.endpoints[id].waiters -= 1;
    waker
}

/// Runs a call on an endpoint, which stays open until the call is over.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn using(
    engine: &mut Handle,
    id: EndpointId,
    call: impl FnOnce(&mut Handle) -> isize,
) -> isize {
    engine.world.descriptors.retain(id);
    let result = call(engine);
    engine.world.outside.heard |= result >= 0 && engine.world.descriptors.endpoints[id].is_outside;
    engine.world.descriptors.release(id);
    result
}

/// Tries, blocks and tries again, until `attempt` no longer gives [`WOULD_BLOCK`].
pub fn until_ready(
    engine: &mut Handle,
    id: EndpointId,
    waiting: &mut Waiting,
    mut attempt: impl FnMut(&mut Handle, i32) -> isize,
) -> isize {
    loop {
        engine.world.descriptors.touch();
        let fd = engine.world.descriptors.endpoints[id].fd;
        let result = attempt(engine, fd);
        if result != WOULD_BLOCK {
            return result;
        }
        if !waiting.may_block(fd) {
            if waiting.deadline.is_none() {
                engine.world.descriptors.note_poll(id);
            }
            return result;
        }
        if matches!(waiting.wait, Wait::Write(1 | 2)) && await_slow_reader(engine, id) {
            continue;
        }
        let deadline = *waiting.deadline.get_or_insert_with(|| engine.deadline_in(waiting.timeout));
        match await_endpoint(engine, id, waiting.wait, waiting.events, deadline) {
            Some(Waker::Deadline) => waiting.blocks = Some(false),
            Some(Waker::Signal) => {
                return crate::calls::untyped(interrupted(engine, waiting.timeout == NEVER));
            }
            _ => {}
        }
    }
}

/// Counts a call on a descriptor as a turn of what may be a busy loop.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn after_io(engine: &mut Handle, result: isize) -> isize {
    match result {
        1.. => engine.turn(Turn::Transfer),
        0 | WOULD_BLOCK => engine.turn(Turn::Poll),
        _ => {}
    }
    result
}

/// How one call on a descriptor waits, across all its attempts.
pub struct Waiting {
    wait: Wait,
    events: u32,
    timeout: u64,
    deadline: Option<Deadline>,
    /// Whether the call may block, once that has been asked of the kernel.
    blocks: Option<bool>,
}

impl Waiting {
    pub fn new(wait: Wait, events: u32, timeout: u64, is_impatient: bool) -> Self {
        Self { wait, events, timeout, deadline: None, blocks: is_impatient.then_some(false) }
    }

    pub fn may_block(&mut self, fd: i32) -> bool {
        *self.blocks.get_or_insert_with(|| kernel::status_flags(fd) & libc::O_NONBLOCK == 0)
    }
}
