//! How a call on a descriptor waits.

use crate::calls::Reply;
use crate::calls::Stop::{Failed, Restart};
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::engine::io::{Direction, EndpointId, READABLE, WRITABLE};
use crate::engine::running::{await_slow_reader, give_skipped_time};
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key, NEVER, Turn};
use crate::report::Cause;

pub const WOULD_BLOCK: Reply = Err(Failed(libc::EAGAIN));

/// How one call on a descriptor waits, across all its attempts.
pub struct Waiting {
    wait: Wait,
    direction: Direction,
    timeout: u64,
    deadline: Option<Deadline>,
    /// Whether the call may block, once that has been asked of the kernel.
    blocks: Option<bool>,
}

impl Waiting {
    /// An impatient call does not block, whatever the descriptor's flags say.
    #[inline(always)]
    pub fn new(wait: Wait, direction: Direction, timeout: u64, is_impatient: bool) -> Self {
        let blocks = if is_impatient { Some(false) } else { None };
        Self { wait, direction, timeout, deadline: None, blocks }
    }

    /// For a call that moves data on `fd`, which is a descriptor of this endpoint.
    #[inline(always)]
    pub fn to_move(
        handle: &mut Handle,
        direction: Direction,
        (id, fd): (EndpointId, i32),
        is_impatient: bool,
    ) -> Self {
        let wait =
            if matches!(direction, Direction::In) { Wait::Read(fd) } else { Wait::Write(fd) };
        Self::new(wait, direction, handle.descriptors().timeout(id, direction), is_impatient)
    }

    pub fn with_timeout(self, timeout: u64) -> Self {
        Self { timeout, ..self }
    }

    #[inline(always)]
    pub fn direction(&self) -> Direction {
        self.direction
    }

    pub fn may_block(&mut self, handle: &mut Handle, id: EndpointId) -> bool {
        *self.blocks.get_or_insert_with(|| handle.descriptors().is_blocking(id))
    }

    /// Blocks until the endpoint may be ready. Gives the call's reply if it is not to try again.
    pub fn wait(&mut self, handle: &mut Handle, id: EndpointId) -> Option<Reply> {
        let events = if matches!(self.direction, Direction::In) { READABLE } else { WRITABLE };
        let may_block = self.may_block(handle, id);
        if handle.descriptors().may_face_outside(id) {
            match give_skipped_time(handle, &[(id, events)], self.wait) {
                Some(Waker::Signal) if may_block => {
                    return Some(interrupted(handle, self.timeout == NEVER));
                }
                Some(Waker::Signal) => return Some(Err(Restart)),
                Some(_) => return None,
                None => {}
            }
        }
        if !may_block {
            if matches!(self.deadline, None) {
                handle.descriptors().note_poll(id);
            }
            return Some(WOULD_BLOCK);
        }
        if matches!(self.wait, Wait::Write(1 | 2)) && await_slow_reader(handle, id) {
            return None;
        }
        let deadline = *self.deadline.get_or_insert_with(|| handle.deadline_in(self.timeout));
        match await_endpoint(handle, id, &block_on(id, self.wait, events, deadline)) {
            Some(Waker::Deadline) => self.blocks = Some(false),
            Some(Waker::Signal) => return Some(interrupted(handle, self.timeout == NEVER)),
            _ => {}
        }
        None
    }
}

/// The block of a thread that waits on this endpoint alone.
#[inline(always)]
pub fn block_on(id: EndpointId, wait: Wait, events: u32, deadline: Deadline) -> Block {
    Block { mask: events, ..Block::new(wait, Key::endpoint(id), deadline) }
}

/// Blocks until the endpoint, which the caller has retained, may be ready.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn await_endpoint(handle: &mut Handle, id: EndpointId, block: &Block) -> Option<Waker> {
    if !handle.descriptors().start_waiting(id, true) {
        fail_to_watch(handle);
    }
    let waker = handle.block(block);
    handle.descriptors().stop_waiting(id, true);
    waker
}

#[cold]
pub fn fail_to_watch(handle: &mut Handle) {
    let (what, needs) = ("a wait for I/O", "two spare descriptors and an epoll watch");
    handle.fail(Cause::Unsupported { thread: handle.model().number(), what, needs });
}

/// Runs a call on an endpoint, which stays open until the call is over.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn using(
    handle: &mut Handle,
    id: EndpointId,
    call: impl FnOnce(&mut Handle) -> Reply,
) -> Reply {
    handle.descriptors().retain(id);
    let reply = call(handle);
    handle.descriptors().release(id);
    reply
}

/// Tries, blocks and tries again, until `attempt` no longer gives [`WOULD_BLOCK`]. It gets the real
/// descriptor.
pub fn until_ready(
    handle: &mut Handle,
    id: EndpointId,
    waiting: &mut Waiting,
    mut attempt: impl FnMut(&mut Handle, i32) -> Reply,
) -> Reply {
    loop {
        let fd = handle.descriptors().real(id);
        let reply = attempt(handle, fd);
        if !matches!(reply, Err(Failed(libc::EAGAIN))) {
            return reply;
        }
        if let Some(reply) = waiting.wait(handle, id) {
            return reply;
        }
    }
}

/// Counts a call on a descriptor as a turn of what may be a busy loop.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn after_io(handle: &mut Handle, reply: Reply) -> Reply {
    match reply {
        Ok(1..) => handle.turn(Turn::Transfer),
        Ok(0) | Err(Failed(libc::EAGAIN)) => handle.turn(Turn::Poll),
        _ => {}
    }
    reply
}
