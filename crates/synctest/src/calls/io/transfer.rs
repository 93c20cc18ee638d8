//! Moving data: read(2), write(2) and their vector forms, and the path that every such call takes.

use super::args::{Buffers, Message};
use super::waiting::{Waiting, after_io, until_ready, using};
use super::{files, messages, pipes, terminals};
use crate::calls::Stop::{Failed, Forward};
use crate::calls::{Reply, entropy};
use crate::engine::Handle;
use crate::engine::io::{Direction, EndpointId, Route};
use crate::model::Turn;
use crate::sys::io::without_blocking;

/// Every call that sends or receives goes through this, with an `attempt` that does not block. It
/// waits as `waiting` says, and accounts for what has moved.
///
/// The kernel itself raises `SIGPIPE`, and the bubble gives that to the thread that was running.
#[inline(always)]
pub fn move_data(
    handle: &mut Handle,
    id: EndpointId,
    waiting: &mut Waiting,
    mut attempt: impl FnMut(&mut Handle, i32) -> Reply,
) -> Reply {
    let direction = waiting.direction();
    until_ready(handle, id, waiting, |handle, fd| {
        let reply = attempt(handle, fd);
        account(handle, id, direction, &reply);
        reply
    })
}

#[inline(always)]
pub fn account(handle: &mut Handle, id: EndpointId, direction: Direction, reply: &Reply) {
    if handle.descriptors().note_transfer(id, direction, matches!(reply, Ok(_))) {
        handle.outside().note_work_sent();
    }
}

/// `read`, `write`, `readv` and `writev`.
#[inline(never)]
pub fn transfer(handle: &mut Handle, direction: Direction, fd: i32, buffers: Buffers) -> Reply {
    let Some(id) = handle.endpoint(fd) else { return Err(Forward) };
    let route = handle.descriptors().route(id, direction);
    match route {
        Route::Real => return Err(Forward),
        Route::Counter if matches!(direction, Direction::Out) => {
            if let Some(count) = buffers.as_count()
                && handle.descriptors().defer(id, count)
            {
                handle.offer_switch();
                return Ok(8);
            }
        }
        _ => {}
    }
    by_route(handle, direction, (id, fd), route, buffers)
}

#[inline(never)]
fn by_route(
    handle: &mut Handle,
    direction: Direction,
    (id, fd): (EndpointId, i32),
    route: Route,
    buffers: Buffers,
) -> Reply {
    match route {
        // Only to write nothing to a socket has an effect: it sends an empty datagram.
        Route::Socket if matches!(direction, Direction::Out) || buffers.len() != 0 => {
            return messages::transfer(handle, direction, (id, fd), &mut Message::of(buffers), 0);
        }
        _ if buffers.len() == 0 => return Err(Forward),
        Route::File(inode) => {
            handle.files().note_change(inode, false);
            return Err(Forward);
        }
        Route::Entropy => return entropy::fill(handle, buffers),
        _ => {}
    }
    let mut waiting = Waiting::to_move(handle, direction, (id, fd), false);
    let reply = using(handle, id, |handle| {
        if matches!(route, Route::Pipe) {
            return pipes::transfer(handle, id, &mut waiting, buffers);
        }
        if matches!(route, Route::Terminal) {
            return terminals::read(handle, (id, fd), &mut waiting, buffers);
        }
        let attempt = |_: &mut Handle, fd| without_blocking(fd, || buffers.transfer(direction, fd));
        match (move_data(handle, id, &mut waiting, attempt), route) {
            (Ok(_), Route::Timer(alarm)) => give_expiries(handle, alarm, buffers),
            (reply, _) => reply,
        }
    });
    // An eventfd carries wake-ups and no data, so a loop around one is as busy as any other.
    if matches!((route, reply), (Route::Counter, Ok(_))) {
        handle.turn(Turn::Read);
        return reply;
    }
    after_io(handle, reply)
}

/// Finishes a read of a timerfd, by putting the virtual count in place of the kernel's.
fn give_expiries(handle: &mut Handle, alarm: u32, buffers: Buffers) -> Reply {
    let count = match handle.alarms().take_expiries(alarm).ok_or(Failed(libc::ECANCELED))? {
        // Another process has armed the timer, so the kernel's count is the true one.
        0 => return Ok(size_of::<u64>()),
        count => count.to_ne_bytes(),
    };
    let mut done = 0;
    while let Some(piece) = buffers.rest(done, count.len() - done) {
        piece.fill(|bytes| bytes.copy_from_slice(&count[done..done + bytes.len()]));
        done += piece.len();
    }
    Ok(done)
}

/// `preadv2` and `pwritev2` with an offset or flags.
pub fn with_flags(
    handle: &mut Handle,
    direction: Direction,
    fd: i32,
    flags: i32,
    call: impl Fn(i32) -> Reply,
) -> Reply {
    let id = handle.endpoint(fd).ok_or(Forward)?;
    if handle.descriptors().is_file(id) {
        return if direction == Direction::Out { files::change(handle, fd) } else { Err(Forward) };
    }
    handle.descriptors().make_public(id);
    let mut waiting = Waiting::to_move(handle, direction, (id, fd), flags & libc::RWF_NOWAIT != 0);
    let attempt = |_: &mut Handle, fd| without_blocking(fd, || call(fd));
    let reply = using(handle, id, |handle| move_data(handle, id, &mut waiting, attempt));
    after_io(handle, reply)
}
