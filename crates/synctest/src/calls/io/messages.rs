//! Moving data on sockets: recv(2), send(2) and their forms with messages.

use super::args::{Header, Message};
use super::descriptors;
use super::sockets::{self, streams, tcp, udp, using_socket};
use super::transfer::move_data;
use super::waiting::{WOULD_BLOCK, Waiting, after_io};
use crate::calls::Reply;
use crate::calls::Stop::{Failed, Forward, Restart};
use crate::calls::args::{In, Out};
use crate::engine::Handle;
use crate::engine::io::{Direction, EndpointId, Protocol};
use crate::model::{Stamp, Turn};
use crate::sys::{kernel, net};
use libc::{EAGAIN, MSG_DONTWAIT, MSG_FASTOPEN, MSG_PEEK, MSG_WAITFORONE};

pub fn by_descriptor(
    handle: &mut Handle,
    direction: Direction,
    fd: i32,
    message: &mut Message,
    flags: i32,
) -> Reply {
    let id = sockets::find(handle, fd)?;
    transfer(handle, direction, (id, fd), message, flags)
}

pub fn receive_from(
    handle: &mut Handle,
    fd: i32,
    mut message: Message,
    flags: i32,
    name_length: Out<u32>,
) -> Reply {
    let length = by_descriptor(handle, Direction::In, fd, &mut message, flags)?;
    name_length.put(message.name_length());
    Ok(length)
}

/// `recvmsg` and `sendmsg`.
pub fn one(
    handle: &mut Handle,
    direction: Direction,
    fd: i32,
    header: Header,
    flags: i32,
) -> Reply {
    let mut message = header.get().ok_or(Forward)?;
    let length = by_descriptor(handle, direction, fd, &mut message, flags)?;
    if direction == Direction::In {
        header.put(&message);
    }
    Ok(length)
}

/// `recvmmsg` and `sendmmsg`. As in the kernel, the timeout is looked at only after each message.
pub fn several(
    handle: &mut Handle,
    direction: Direction,
    fd: i32,
    headers: impl Iterator<Item = (Header, Out<u32>)>,
    mut flags: i32,
    timeout: In<Stamp>,
) -> Reply {
    let (deadline, mut done) = (timeout.get().map(|timeout| handle.deadline_in(timeout.span())), 0);
    for (header, length) in headers {
        match one(handle, direction, fd, header, flags & !MSG_WAITFORONE) {
            Ok(moved) => length.put(moved as u32),
            failure if done == 0 => return failure,
            Err(_) => break,
        }
        done += 1;
        if deadline.is_some_and(|deadline| deadline.at <= handle.model().now()) {
            break;
        }
        flags |= if flags & MSG_WAITFORONE != 0 { MSG_DONTWAIT } else { 0 };
    }
    Ok(done)
}

/// The endpoint must be a socket.
pub fn transfer(
    handle: &mut Handle,
    direction: Direction,
    (id, fd): (EndpointId, i32),
    message: &mut Message,
    flags: i32,
) -> Reply {
    let is_in = matches!(direction, Direction::In);
    let is_impatient =
        flags & (MSG_DONTWAIT | libc::MSG_ERRQUEUE) != 0 || (is_in && flags & libc::MSG_OOB != 0);
    let mut waiting = Waiting::to_move(handle, direction, (id, fd), is_impatient);
    let reply = using_socket(handle, id, |handle| {
        let mut descriptors = handle.descriptors();
        let socket = descriptors.socket(id);
        let least = if is_in && flags & libc::MSG_WAITALL == 0 {
            socket.low_water as usize
        } else {
            usize::MAX
        };
        match (socket.connection, socket.protocol) {
            (Some(_), _) => {}
            (None, Protocol::Tcp)
                if !is_in
                    && flags & MSG_FASTOPEN != 0
                    && tcp::dial(handle, id, message.name(), false)? == tcp::Dialled::Inside =>
            {
                tcp::connect(handle, id, &mut waiting, message.name(), true)?;
            }
            _ => match transfer_for_real(handle, id, &mut waiting, message, flags, least) {
                // The bubble has taken the connection over during the call.
                Err(Restart) if handle.descriptors().connection(id).is_some() => {}
                reply => return reply,
            },
        }
        if !is_in {
            return streams::send(handle, id, &mut waiting, message.buffers, flags);
        }
        message.put_plain(flags & libc::MSG_OOB);
        streams::receive(handle, id, &mut waiting, message.buffers, flags, least)
    });
    if matches!(reply, Err(Failed(libc::ENOTSOCK))) {
        // The descriptor was closed out of sight, and its number has been used again.
        descriptors::before_close(handle, fd);
        return Err(Restart);
    }
    if flags & MSG_PEEK != 0 {
        handle.turn(Turn::Poll);
        return reply;
    }
    after_io(handle, reply)
}

/// For any socket that is not one of the bubble's own TCP connections. A blocking call on a stream moves
/// at least `least` bytes.
fn transfer_for_real(
    handle: &mut Handle,
    id: EndpointId,
    waiting: &mut Waiting,
    message: &mut Message,
    flags: i32,
    least: usize,
) -> Reply {
    let (direction, socket, mut first_flags) =
        (waiting.direction(), *handle.descriptors().socket(id), flags);
    let is_udp = matches!(socket.protocol, Protocol::Udp);
    let first = move_data(handle, id, waiting, |handle, fd| {
        let reply = match direction {
            _ if matches!(handle.descriptors().connection(id), Some(_)) => return Err(Restart),
            Direction::Out if is_udp => {
                return udp::send(handle, id, message, flags | MSG_DONTWAIT);
            }
            Direction::Out => {
                return send(handle, (id, fd), socket.is_stream, message, &mut first_flags);
            }
            Direction::In if is_udp => udp::receive(handle, id, message, flags | MSG_DONTWAIT),
            Direction::In => message.transfer(direction, fd, flags | MSG_DONTWAIT),
        };
        if message.has_control() && reply.is_ok() && handle.descriptors().may_face_outside(id) {
            message.each_passed(|passed| handle.descriptors().note_crossing(passed));
        }
        let is_impatient = flags & (MSG_DONTWAIT | libc::MSG_ERRQUEUE | libc::MSG_OOB) != 0;
        match reply {
            Err(Failed(EAGAIN))
                if !is_impatient && handle.descriptors().has_stopped_receiving(id) =>
            {
                Ok(0)
            }
            reply => reply,
        }
    });
    match first {
        Ok(done @ 1..) if socket.is_stream && done < least && done < message.buffers.len() => {
            Ok(finish(handle, id, waiting, message, flags & !MSG_FASTOPEN, done..least))
        }
        Err(Failed(EAGAIN)) if first_flags != flags && !waiting.may_block(handle, id) => {
            Err(Failed(libc::EINPROGRESS))
        }
        reply => reply,
    }
}

/// One attempt to send. `MSG_FASTOPEN` is taken out of `flags` once the socket has started to connect.
fn send(
    handle: &mut Handle,
    (id, fd): (EndpointId, i32),
    is_stream: bool,
    message: &mut Message,
    flags: &mut i32,
) -> Reply {
    let all_flags = *flags | MSG_DONTWAIT;
    let reply = if is_stream {
        message.transfer(Direction::Out, fd, all_flags)
    } else {
        let name = message.name().get();
        handle
            .descriptors()
            .send_datagram(id, name.as_ref(), || message.transfer(Direction::Out, fd, all_flags))
    };
    if message.has_control() && reply.is_ok() {
        message.each_passed(|passed| {
            if let Some(passed) = handle.endpoint(passed) {
                handle.descriptors().note_passed(id, passed);
                if handle.descriptors().outside_descriptor(id).is_some() {
                    sockets::give_away(handle, passed);
                }
            }
        });
    }
    if is_stream
        && *flags & MSG_FASTOPEN != 0
        && matches!(reply, Ok(_) | Err(Failed(libc::EINPROGRESS)))
        && let Some(name) = message.name().get()
    {
        *flags &= !MSG_FASTOPEN;
        handle.descriptors().note_connect(id, &name, true);
        return reply.or(WOULD_BLOCK);
    }
    reply
}

/// Goes on with a blocking call on a stream, which has moved `progress.start` bytes, until it has moved
/// `progress.end` or all that there are. Returns how many it has.
fn finish(
    handle: &mut Handle,
    id: EndpointId,
    waiting: &mut Waiting,
    whole: &mut Message,
    flags: i32,
    progress: std::ops::Range<usize>,
) -> usize {
    let (direction, is_peek, mut done) =
        (waiting.direction(), flags & MSG_PEEK != 0, progress.start);
    let flags = flags | MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    while done < progress.end
        && let Some(rest) = whole.buffers.rest(done, usize::MAX)
        && waiting.may_block(handle, id)
    {
        let more = move_data(handle, id, waiting, |_, fd| {
            let state = kernel::poll_one(fd, libc::POLLRDHUP, 0);
            // An error must be left for the next call to report.
            if state & libc::POLLERR != 0
                && (direction == Direction::Out || is_peek || net::unread(fd) == 0)
            {
                return Ok(0);
            }
            if !is_peek {
                return Message::of(rest).transfer(direction, fd, flags);
            }
            // A peek starts over each time.
            match whole.transfer(direction, fd, flags)?.saturating_sub(done) {
                0 if state == 0 => WOULD_BLOCK,
                more => Ok(more),
            }
        });
        let Ok(more @ 1..) = more else { break };
        done += more;
    }
    done
}
