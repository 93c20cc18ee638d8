//! POSIX message queues, which Linux makes descriptors: mq_overview(7).

use super::transfer::move_data;
use super::waiting::{WOULD_BLOCK, Waiting, after_io, using};
use crate::calls::Reply;
use crate::calls::Stop::{Failed, Forward};
use crate::calls::args::In;
use crate::calls::waiting::is_valid;
use crate::engine::Handle;
use crate::engine::io::Direction;
use crate::model::{NEVER, Scale, Stamp};
use libc::{EAGAIN, ETIMEDOUT, O_CREAT, O_EXCL};

/// `mq_open`. `call` takes the flags.
pub fn open(handle: &mut Handle, flags: i32, call: impl Fn(i32) -> Reply) -> Reply {
    // Only an exclusive call shows that it has made the queue.
    let (fd, is_new) = match (flags & O_CREAT != 0).then(|| call(flags | O_EXCL)) {
        Some(Ok(fd)) => (fd, true),
        _ => (call(flags)?, false),
    };
    handle.descriptors().add_queue(fd as i32, is_new);
    Ok(fd)
}

/// `mq_timedreceive` and `mq_timedsend`. `call` has a time limit that has passed.
pub fn transfer(
    handle: &mut Handle,
    direction: Direction,
    fd: i32,
    limit: In<Stamp>,
    call: impl Fn(i32) -> Reply,
) -> Reply {
    let id = handle.endpoint(fd).filter(|_| limit.get().is_none_or(is_valid)).ok_or(Forward)?;
    let now = handle.deadline_in(0).at;
    let timeout = limit.get().map_or(NEVER, |limit| {
        match handle.model().time.until(Scale::Calendar, limit).at {
            NEVER => NEVER,
            end => end.saturating_sub(now),
        }
    });
    let mut waiting =
        Waiting::to_move(handle, direction, (id, fd), timeout == 0).with_timeout(timeout);
    let attempt = |_: &mut Handle, fd| match call(fd) {
        Err(Failed(ETIMEDOUT)) => WOULD_BLOCK,
        reply => reply,
    };
    let reply = using(handle, id, |handle| match move_data(handle, id, &mut waiting, attempt) {
        Err(Failed(EAGAIN)) if handle.descriptors().is_blocking(id) => Err(Failed(ETIMEDOUT)),
        reply => reply,
    });
    // A message that was sent gives zero, and has moved data all the same.
    let _ = after_io(
        handle,
        if reply == Err(Failed(ETIMEDOUT)) { WOULD_BLOCK } else { reply.map(|_| 1) },
    );
    reply
}
