//! Reading and writing pipes, and writing terminals: pipe(7).

use super::args::Buffers;
use super::terminals;
use super::transfer::move_data;
use super::waiting::{WOULD_BLOCK, Waiting};
use crate::calls::Reply;
use crate::calls::Stop::Failed;
use crate::engine::Handle;
use crate::engine::io::{Direction, EndpointId};
use crate::sys::{io, kernel};
use libc::{O_ACCMODE, O_NONBLOCK, PIPE_BUF};

/// A blocking write goes on until it has written everything.
pub fn transfer(
    handle: &mut Handle,
    id: EndpointId,
    waiting: &mut Waiting,
    buffers: Buffers,
) -> Reply {
    let direction = waiting.direction();
    let mut done =
        move_data(handle, id, waiting, |handle, fd| attempt(handle, (id, fd), direction, buffers))?;
    while direction == Direction::Out
        && done < buffers.len()
        && let Some(rest) = buffers.rest(done, usize::MAX)
        && waiting.may_block(handle, id)
        && let Ok(more @ 1..) =
            move_data(handle, id, waiting, |handle, fd| attempt(handle, (id, fd), direction, rest))
    {
        done += more;
    }
    Ok(done)
}

/// Does what can be done without waiting.
fn attempt(
    handle: &mut Handle,
    (id, fd): (EndpointId, i32),
    direction: Direction,
    buffers: Buffers,
) -> Reply {
    if handle.descriptors().is_terminal(id) {
        return terminals::attempt(fd, direction, buffers);
    }
    // Pipes have the flag since Linux 6.4. FIFOs may lack it.
    match buffers.transfer_at_once(direction, fd) {
        Err(Failed(libc::EOPNOTSUPP | libc::ENOSYS)) => {}
        reply => return reply,
    }
    if handle.descriptors().outside_descriptor(id).is_none() && !handle.outside().has_children() {
        return io::without_blocking(fd, || buffers.transfer(direction, fd));
    }
    // Other processes may use the open file too, and must not find it non-blocking.
    let (event, wrong_mode) = match direction {
        Direction::In => (libc::POLLIN, libc::O_WRONLY),
        Direction::Out => (libc::POLLOUT, libc::O_RDONLY),
    };
    let is_ready = kernel::poll_one(fd, event, 0) != 0;
    if is_ready && (direction == Direction::In || buffers.len() <= PIPE_BUF) {
        return buffers.transfer(direction, fd);
    }
    let flags = kernel::status_flags(fd);
    if flags & O_NONBLOCK != 0 || flags & O_ACCMODE == wrong_mode {
        buffers.transfer(direction, fd)
    } else if direction == Direction::Out
        && flags & libc::O_DIRECT == 0
        && let Some(own) = io::open_again(fd)
    {
        buffers.transfer(direction, own.0)
    } else if is_ready {
        // A pipe that is ready has room for this much.
        buffers.rest(0, PIPE_BUF).map_or(Ok(0), |part| part.transfer(direction, fd))
    } else if direction == Direction::In && handle.descriptors().is_fifo(id) && io::is_at_end(fd) {
        Ok(0)
    } else {
        WOULD_BLOCK
    }
}
