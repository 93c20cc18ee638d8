//! Moving data on the bubble's own TCP connections: send(2), recv(2), tcp(7).

use super::super::args::{Buffers, Message};
use super::super::transfer::account;
use super::super::waiting::{WOULD_BLOCK, Waiting};
use super::options::take_error;
use super::{status, tell};
use crate::calls::Reply;
use crate::calls::Stop::Failed;
use crate::calls::reply::from_kernel;
use crate::engine::Handle;
use crate::engine::io::{Direction, EndpointId};
use crate::engine::net::{Request, Taking};
use crate::model::net::Phase;
use crate::sys::{kernel, net};
use libc::{EAGAIN, ECONNRESET, EPIPE, MSG_DONTWAIT, MSG_NOSIGNAL, MSG_OOB, MSG_PEEK};

/// What is left of the buffers after `done` bytes, or at least the start of that.
fn rest(buffers: Buffers, done: usize) -> Message {
    Message::of(if done == 0 { buffers } else { buffers.rest(done, usize::MAX).unwrap_or(buffers) })
}

pub fn send(
    handle: &mut Handle,
    id: EndpointId,
    waiting: &mut Waiting,
    buffers: Buffers,
    flags: i32,
) -> Reply {
    if buffers.has_null() {
        return Err(Failed(libc::EFAULT));
    }
    let (length, mut done) = (buffers.len(), 0);
    if flags & MSG_OOB != 0 && length != 0 {
        return send_urgent(handle, id, waiting, buffers, flags & !MSG_OOB);
    }
    loop {
        let reply = match handle.descriptors().private_end(id) {
            Some(end) => match handle
                .descriptors()
                .write_private((id, end), |more| buffers.bytes(done + more))
            {
                0 if length != 0 => WOULD_BLOCK,
                count => Ok(count),
            },
            None => send_through_socket(handle, id, rest(buffers, done), flags, done == 0),
        };
        let outcome = match reply {
            Ok(count) if done + count == length => return Ok(length),
            Ok(count) => {
                done += count;
                None
            }
            Err(Failed(EAGAIN)) => waiting.wait(handle, id),
            failure => Some(failure),
        };
        if let Some(reply) = outcome {
            return if done == 0 { reply } else { Ok(done) };
        }
    }
}

/// A call that has sent something leaves an error for the next one to give.
fn send_through_socket(
    handle: &mut Handle,
    id: EndpointId,
    mut message: Message,
    flags: i32,
    may_fail: bool,
) -> Reply {
    let Some(connection) = handle.descriptors().connection(id) else { return Err(Failed(EPIPE)) };
    if connection.is_dialling {
        if status(handle, connection.token, Taking::Nothing).phase == Phase::Dialling {
            return WOULD_BLOCK;
        }
        handle.descriptors().note_connected(id, false);
    }
    let reply = message.transfer(
        Direction::Out,
        handle.descriptors().real(id),
        MSG_DONTWAIT | MSG_NOSIGNAL,
    );
    account(handle, id, Direction::Out, &reply);
    if !may_fail || !matches!(reply, Err(Failed(EPIPE | ECONNRESET))) {
        return reply;
    }
    match take_error(handle, id, connection.token, Taking::Error) {
        // The kernel raises `SIGPIPE`, if the flags allow.
        0 | EPIPE => message.transfer(
            Direction::Out,
            handle.descriptors().real(id),
            MSG_DONTWAIT | flags & MSG_NOSIGNAL,
        ),
        errno => Err(Failed(errno)),
    }
}

/// Only the last byte is urgent.
#[cold]
fn send_urgent(
    handle: &mut Handle,
    id: EndpointId,
    waiting: &mut Waiting,
    buffers: Buffers,
    flags: i32,
) -> Reply {
    let (last, mut done) = (buffers.len() - 1, 0);
    loop {
        // The last part is empty, and so only finds any error.
        let part = buffers.rest(done, last - done).unwrap_or(Buffers::NONE);
        match send(handle, id, waiting, part, flags) {
            Ok(0) => break,
            Ok(count) => done += count,
            failure => return if done == 0 { failure } else { Ok(done) },
        }
    }
    let token = handle.descriptors().connection(id).ok_or(Failed(EPIPE))?.token;
    tell(handle, &Request::Urgent { token, byte: buffers.bytes(last)[0] }, -1)?;
    Ok(last + 1)
}

/// A blocking call waits for `least` bytes.
pub fn receive(
    handle: &mut Handle,
    id: EndpointId,
    waiting: &mut Waiting,
    buffers: Buffers,
    flags: i32,
    least: usize,
) -> Reply {
    let (is_peek, discards) = (flags & MSG_PEEK != 0, flags & libc::MSG_TRUNC != 0);
    if flags & libc::MSG_ERRQUEUE != 0 {
        return WOULD_BLOCK;
    }
    if !discards && buffers.has_null() {
        return Err(Failed(libc::EFAULT));
    }
    let (length, mut done) = (buffers.len(), 0);
    let has_mark = handle.descriptors().socket(id).low_water > 1;
    // Data below the low-water mark may wake nobody, so a read whose wait has failed looks once more.
    let mut ended = None;
    let mut wait = |handle: &mut Handle| match ended {
        None if has_mark => {
            ended = waiting.wait(handle, id);
            None
        }
        None => waiting.wait(handle, id),
        ended => ended,
    };
    loop {
        // A peek starts over each time.
        let start = if is_peek { 0 } else { done };
        let reply = match handle.descriptors().private_end(id) {
            Some(_) if flags & MSG_OOB != 0 => Err(Failed(libc::EINVAL)),
            Some(end) => {
                let take = |more: usize, bytes: &[u8]| match discards {
                    true => bytes.len().min(length - start - more),
                    false => buffers.put(start + more, bytes),
                };
                match handle.descriptors().read_private((id, end), is_peek, take) {
                    0 if length != 0 || handle.descriptors().count_unread(id) == Some(0) => {
                        WOULD_BLOCK
                    }
                    count => Ok(count),
                }
            }
            None => {
                if is_peek || has_mark {
                    reveal(handle, id);
                }
                receive_through_socket(handle, id, rest(buffers, start), flags, done == 0)
            }
        };
        let outcome = match reply {
            Ok(0) => return Ok(done),
            Ok(count) => {
                done = start + count;
                if done >= least || done == length || (is_peek && has_ended(handle, id)) {
                    return Ok(done);
                }
                if is_peek { wait(handle) } else { None }
            }
            Err(Failed(EAGAIN)) => wait(handle),
            failure => Some(failure),
        };
        if let Some(reply) = outcome {
            return if done == 0 { reply } else { Ok(done) };
        }
    }
}

/// Has the socket of an end that is not private show all that has arrived for it.
pub fn reveal(handle: &mut Handle, id: EndpointId) {
    if let Some(connection) = handle.descriptors().connection(id) {
        let fd = handle.descriptors().real(id);
        let _ = tell(handle, &Request::Reveal { token: connection.token }, fd);
    }
}

/// A Unix socket does not know `MSG_TRUNC`.
fn discard(fd: i32, length: usize) -> Reply {
    let (mut room, mut done) = ([0; 1024], 0);
    loop {
        let part = room.len().min(length - done);
        match from_kernel(net::receive(fd, &mut room[..part])) {
            Ok(count) if count == part && done + count < length => done += count,
            Ok(count) => return Ok(done + count),
            failure => return if done == 0 { failure } else { Ok(done) },
        }
    }
}

fn has_ended(handle: &mut Handle, id: EndpointId) -> bool {
    kernel::poll_one(handle.descriptors().real(id), libc::POLLRDHUP, 0) != 0
}

fn receive_through_socket(
    handle: &mut Handle,
    id: EndpointId,
    mut message: Message,
    flags: i32,
    may_fail: bool,
) -> Reply {
    let Some(connection) = handle.descriptors().connection(id) else {
        return Err(Failed(libc::ENOTCONN));
    };
    let fd = handle.descriptors().real(id);
    let reply = match flags & (MSG_PEEK | MSG_OOB) {
        0 if flags & libc::MSG_TRUNC != 0 => discard(fd, message.buffers.len()),
        flags => message.transfer(Direction::In, fd, flags | MSG_DONTWAIT),
    };
    account(handle, id, Direction::In, &reply);
    if !matches!(reply, Ok(0) | Err(Failed(ECONNRESET))) || message.buffers.len() == 0 {
        return reply;
    }
    match if may_fail { take_error(handle, id, connection.token, Taking::ReadError) } else { 0 } {
        0 => Ok(0),
        errno => Err(Failed(errno)),
    }
}
