//! Reading terminals, where `VMIN` and `VTIME` say how long a read waits: termios(3).

use super::args::Buffers;
use super::transfer::move_data;
use super::waiting::{Waiting, block_on, fail_to_watch};
use crate::calls::Reply;
use crate::calls::Stop::Failed;
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::engine::io::{Direction, EndpointId, READABLE};
use crate::event::{Wait, Waker};
use crate::model::{Deadline, NEVER, SECOND};
use crate::sys::terminals::{self, ReadLimits};

/// Does what can be done without waiting. That poll(2) calls a terminal ready does not say how much
/// it can move.
pub fn attempt(fd: i32, direction: Direction, buffers: Buffers) -> Reply {
    terminals::without_blocking(fd, |fd| buffers.transfer(direction, fd))
}

pub fn read(
    handle: &mut Handle,
    (id, fd): (EndpointId, i32),
    waiting: &mut Waiting,
    buffers: Buffers,
) -> Reply {
    let limits = terminals::read_limits(fd).filter(|_| waiting.may_block(handle, id));
    let Some(ReadLimits { bytes, tenths }) = limits else {
        return move_data(handle, id, waiting, |_, fd| attempt(fd, Direction::In, buffers));
    };
    let wanted = usize::from(bytes.max(1)).min(buffers.len());
    let (mut done, mut rest) = (0, buffers);
    loop {
        // With a `VMIN`, the timer runs only between bytes.
        let is_timed = tenths != 0 && (bytes == 0 || done != 0);
        let timeout = if is_timed { u64::from(tenths) * SECOND / 10 } else { NEVER };
        let is_poll_blind = tenths == 0 && bytes > 1;
        let mut waiting = Waiting::new(Wait::Read(fd), Direction::In, timeout, is_poll_blind);
        match move_data(handle, id, &mut waiting, |_, fd| attempt(fd, Direction::In, rest)) {
            Ok(0) => return Ok(done),
            Ok(more) => done += more,
            Err(Failed(libc::EAGAIN)) if is_poll_blind => {
                if await_input(handle, id, fd) == Some(Waker::Signal) {
                    return if done == 0 { interrupted(handle, true) } else { Ok(done) };
                }
            }
            Err(Failed(libc::EAGAIN)) => return Ok(done),
            failure => return if done == 0 { failure } else { Ok(done) },
        }
        if done >= wanted {
            return Ok(done);
        }
        if done != 0 {
            let Some(next) = buffers.rest(done, usize::MAX) else { return Ok(done) };
            rest = next;
        }
    }
}

/// Without a `VTIME`, poll(2) shows input only once there are `VMIN` bytes, so the thread rechecks.
fn await_input(handle: &mut Handle, id: EndpointId, fd: i32) -> Option<Waker> {
    if !handle.descriptors().start_waiting(id, true) {
        fail_to_watch(handle);
    }
    let block = block_on(id, Wait::Read(fd), READABLE, Deadline::NONE).rechecked(true);
    let waker =
        handle.block_until(&block, |handle| terminals::has_input(handle.descriptors().real(id)));
    handle.descriptors().stop_waiting(id, true);
    waker
}
