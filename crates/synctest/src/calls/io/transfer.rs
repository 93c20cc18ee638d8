//! Moving data: read(2), write(2), recv(2), send(2) and their vector and message forms.

use super::waiting::after_io;
use super::waiting::until_ready;
use super::waiting::using;
use super::waiting::{WOULD_BLOCK, Waiting};
use super::{FORWARD, files, give, given, pipes, sockets};
use crate::calls::entropy;
use crate::engine::Handle;
use crate::engine::io::{EndpointId, Kind, Protocol, READABLE, WRITABLE};
use crate::event::Wait;
use crate::model::Turn;
use crate::sys::arch::Args;
use crate::sys::kernel::{self, error, raw, zeroed};
use crate::sys::net::{self, Address};
use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, iovec, msghdr};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

impl Direction {
    pub fn waiting(self, fd: i32, timeout: u64, is_impatient: bool) -> Waiting {
        match self {
            Self::In => Waiting::new(Wait::Read(fd), READABLE, timeout, is_impatient),
            Self::Out => Waiting::new(Wait::Write(fd), WRITABLE, timeout, is_impatient),
        }
    }
}

/// What is left of the piece in which the first `done` bytes end.
pub fn rest(pieces: &[iovec], mut done: usize) -> Option<iovec> {
    pieces.iter().find_map(|piece| {
        let left = piece.iov_len.saturating_sub(done);
        let rest = iovec { iov_base: piece.iov_base.wrapping_byte_add(done), iov_len: left };
        done = done.saturating_sub(piece.iov_len);
        (left != 0).then_some(rest)
    })
}

fn header(pieces: &[iovec]) -> msghdr {
    // SAFETY: the structure is plain data.
    msghdr { msg_iov: pieces.as_ptr().cast_mut(), msg_iovlen: pieces.len(), ..unsafe { zeroed() } }
}

unsafe fn pieces<'a>(address: usize, count: usize) -> &'a [iovec] {
    if address == 0 {
        &[]
    } else {
        // SAFETY: the program passed that many.
        unsafe { std::slice::from_raw_parts(address as *const iovec, count) }
    }
}

/// `read` and `write`.
#[inline(never)]
pub unsafe fn buffer(
    engine: &mut Handle,
    direction: Direction,
    &[fd, buffer, length, ..]: &Args,
) -> isize {
    let Some(id) = engine.endpoint(fd as i32) else { return FORWARD };
    if let (Direction::Out, Kind::EventFd(Some(_)), 8) = (direction, &engine.world.descriptors.endpoints[id].kind, length)
        // SAFETY: the buffer is as long as stated.
        && let Some(count) = unsafe { given(buffer) }
        && engine.descriptors().defer(id, count)
    {
        engine.offer_switch();
        return 8;
    }
    // SAFETY: the buffer is as long as stated.
    unsafe {
        transfer(engine, direction, id, &[iovec { iov_base: buffer as *mut _, iov_len: length }])
    }
}

/// `readv` and `writev`, and their forms with flags when those are given no offset.
pub unsafe fn vector(
    engine: &mut Handle,
    direction: Direction,
    number: i64,
    &[fd, vector, count, offset, _, flags]: &Args,
) -> isize {
    let is_plain = matches!(number, libc::SYS_readv | libc::SYS_writev)
        || (offset as i64, flags as i32) == (-1, 0);
    match engine.endpoint(fd as i32) {
        // SAFETY: the caller's promise.
        Some(id) if is_plain && count as u32 <= libc::UIO_MAXIOV as u32 => unsafe {
            transfer(engine, direction, id, pieces(vector, count as u32 as usize))
        },
        Some(_) if direction == Direction::Out => files::change(engine, fd as i32),
        _ => FORWARD,
    }
}

unsafe fn transfer(
    engine: &mut Handle,
    direction: Direction,
    id: EndpointId,
    pieces: &[iovec],
) -> isize {
    let endpoint = &engine.world.descriptors.endpoints[id];
    // SAFETY: each piece is as long as it states.
    unsafe {
        match (endpoint.kind, direction, rest(pieces, 0)) {
            (Kind::Socket(_), Direction::Out, _) | (Kind::Socket(_), _, Some(_)) => {
                socket(engine, direction, id, &mut header(pieces), 0)
            }
            (_, _, None)
            | (Kind::Epoll | Kind::Process, ..)
            | (Kind::File(_), Direction::In, _) => FORWARD,
            (Kind::File(_), ..) => files::change(engine, endpoint.fd),
            (Kind::Entropy, Direction::In, Some(first)) => {
                entropy::fill(engine, first.iov_base as usize, first.iov_len)
            }
            (Kind::Entropy | Kind::Timer(_) | Kind::Listener, Direction::Out, _) => FORWARD,
            _ => pipes::transfer(engine, direction, id, pieces),
        }
    }
}

/// `recvfrom` and `sendto`.
pub unsafe fn addressed(
    engine: &mut Handle,
    direction: Direction,
    &[fd, buffer, length, flags, address, size]: &Args,
) -> isize {
    let Some((id, _)) = sockets::find(engine, fd) else { return FORWARD };
    let piece = [iovec { iov_base: buffer as *mut _, iov_len: length }];
    let mut header = msghdr { msg_name: address as *mut _, ..header(&piece) };
    let size_out = if direction == Direction::In && address != 0 { size } else { 0 };
    // SAFETY: the buffers are as long as stated; a receiver passes the address's size by pointer.
    unsafe {
        header.msg_namelen =
            if direction == Direction::In { given(size_out).unwrap_or(0) } else { size as u32 };
        let result = socket(engine, direction, id, &mut header, flags as i32);
        if result >= 0 {
            give(size_out, header.msg_namelen);
        }
        result
    }
}

/// `recvmsg` and `sendmsg`.
pub unsafe fn message(
    engine: &mut Handle,
    direction: Direction,
    &[fd, header, flags, ..]: &Args,
) -> isize {
    match sockets::find(engine, fd) {
        // SAFETY: the caller's promise. A sender's header is only read.
        Some((id, _)) if header != 0 => unsafe {
            socket(engine, direction, id, header as *mut msghdr, flags as i32)
        },
        _ => FORWARD,
    }
}

/// `recvmmsg` and `sendmmsg`. As in the kernel, the timeout is looked at only after each message.
pub unsafe fn messages(
    engine: &mut Handle,
    direction: Direction,
    &[fd, vector, count, flags, timeout, _]: &Args,
) -> isize {
    let mut flags = flags as i32;
    // SAFETY: a receiver's timeout is null or a `timespec`.
    let timeout = unsafe {
        given::<crate::model::Stamp>(if direction == Direction::In { timeout } else { 0 })
    };
    let deadline = timeout.map(|timeout| engine.deadline_in(timeout.span()));
    let count = (count as u32).min(libc::UIO_MAXIOV as u32) as isize;
    for done in 0..count {
        let entry = (vector as *mut libc::mmsghdr).wrapping_offset(done);
        // SAFETY: the vector has `count` entries, each of which starts with its header.
        unsafe {
            match message(
                engine,
                direction,
                &[fd, entry as usize, (flags & !libc::MSG_WAITFORONE) as usize, 0, 0, 0],
            ) {
                length @ 0.. => (*entry).msg_len = length as u32,
                failure => return if done == 0 { failure } else { done },
            }
        }
        if deadline.is_some_and(|deadline| deadline.at <= engine.model.now()) {
            return done + 1;
        }
        flags |= if flags & libc::MSG_WAITFORONE != 0 { MSG_DONTWAIT } else { 0 };
    }
    count
}

unsafe fn socket(
    engine: &mut Handle,
    direction: Direction,
    id: EndpointId,
    header: *mut msghdr,
    flags: i32,
) -> isize {
    let (fd, socket) =
        (engine.world.descriptors.endpoints[id].fd, *engine.world.descriptors.socket(id));
    let is_impatient = flags & (MSG_DONTWAIT | libc::MSG_ERRQUEUE) != 0
        || (direction == Direction::In && flags & libc::MSG_OOB != 0);
    let mut waiting = direction.waiting(fd, socket.timeouts[direction as usize], is_impatient);
    let wants_all = socket.is_stream && (direction == Direction::Out || flags & MSG_WAITALL != 0);
    // SAFETY: the caller's promise.
    let result = using(engine, id, |engine| unsafe {
        let done = until_ready(engine, id, &mut waiting, |engine, fd| {
            match attempt(engine, direction, id, fd, header, flags) {
                WOULD_BLOCK
                    if direction == Direction::In
                        && !is_impatient
                        && has_nothing_to_wait_for(engine, id) =>
                {
                    0
                }
                result => result,
            }
        });
        if wants_all && done > 0 {
            finish(engine, direction, id, &mut waiting, header, flags, done)
        } else {
            done
        }
    });
    if result == error(libc::ENOTSOCK) {
        // The descriptor was closed out of sight, and its number has been used again.
        super::descriptors::forget(engine, fd);
        return super::RESTART;
    }
    if flags & MSG_PEEK != 0 {
        engine.turn(Turn::Poll);
        return result;
    }
    after_io(engine, result)
}

fn has_nothing_to_wait_for(engine: &mut Handle, id: EndpointId) -> bool {
    let fd = engine.world.descriptors.endpoints[id].fd;
    engine.world.descriptors.socket(id).is_shut
        && kernel::status_flags(fd) & libc::O_NONBLOCK == 0
        && kernel::poll_one(fd, libc::POLLRDHUP, 0) != 0
}

/// Goes on with a blocking call on a stream that has moved `done` bytes, and must move them all.
unsafe fn finish(
    engine: &mut Handle,
    direction: Direction,
    id: EndpointId,
    waiting: &mut Waiting,
    whole: *mut msghdr,
    flags: i32,
    mut done: isize,
) -> isize {
    // SAFETY: the kernel has read the header and its pieces.
    let all = unsafe { pieces((*whole).msg_iov as usize, (*whole).msg_iovlen) };
    while let Some(piece) = rest(all, done as usize)
        && waiting.may_block(engine.world.descriptors.endpoints[id].fd)
    {
        let piece = [piece];
        let mut part = header(&piece);
        let more = until_ready(engine, id, waiting, |engine, fd| {
            let state = kernel::poll_one(fd, libc::POLLRDHUP, 0);
            let is_peek = flags & MSG_PEEK != 0;
            // An error must be left for the next call to report.
            if state & libc::POLLERR != 0
                && (direction == Direction::Out || is_peek || net::unread(fd) == 0)
            {
                return 0;
            }
            // SAFETY: the caller's promise. A peek starts over each time.
            match unsafe {
                attempt(
                    engine,
                    direction,
                    id,
                    fd,
                    if is_peek { whole } else { &raw mut part },
                    flags | libc::MSG_NOSIGNAL,
                )
            } {
                all if is_peek && all == done && state == 0 => WOULD_BLOCK,
                all if is_peek => all - done,
                more => more,
            }
        });
        if more <= 0 {
            break;
        }
        done += more;
    }
    done
}

unsafe fn attempt(
    engine: &mut Handle,
    direction: Direction,
    id: EndpointId,
    fd: i32,
    header: *mut msghdr,
    flags: i32,
) -> isize {
    let descriptors = &mut engine.world.descriptors;
    // SAFETY: the caller's promise; on success the kernel has read the header and its address.
    unsafe {
        if direction == Direction::In {
            let result = raw!(SYS_recvmsg, fd, header, flags | MSG_DONTWAIT);
            descriptors.note_room(id);
            return result;
        }
        let result = raw!(SYS_sendmsg, fd, header, flags | MSG_DONTWAIT | libc::MSG_NOSIGNAL);
        let socket = *descriptors.socket(id);
        if result >= 0 {
            let header = &*header;
            if !socket.is_stream && !header.msg_name.is_null() {
                descriptors.note_destination(
                    id,
                    &Address::copy(header.msg_name as usize, header.msg_namelen),
                );
            }
            // It may have passed a descriptor on.
            if socket.protocol == Protocol::Unix && header.msg_controllen != 0 {
                descriptors.share_with_strangers();
                descriptors.has_passed_any = true;
            }
            descriptors.unsettle(id);
        } else if result == error(libc::EPIPE)
            && flags & libc::MSG_NOSIGNAL == 0
            && socket.is_stream
        {
            crate::calls::signals::send_to_thread(
                engine,
                engine.model.current,
                libc::SIGPIPE,
                libc::SI_USER,
                0,
            );
        }
        result
    }
}
