//! Setting sockets up and joining them: connect(2), accept(2), socket(7).
//!
//! Each `call` is the real one, and takes the descriptor.

use super::args::{Array, Name};
use super::waiting::{WOULD_BLOCK, Waiting, after_io, until_ready, using};
use crate::calls::Stop::{Failed, Forward};
use crate::calls::args::{Call, In, Out};
use crate::calls::waiting::interrupted;
use crate::calls::{Reply, Stop};
use crate::engine::Handle;
use crate::engine::io::{Direction, EndpointId, Protocol};
use crate::engine::running::holding;
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Key, NEVER};
use crate::sys::{io, kernel, net};
use libc::{EALREADY, EINPROGRESS, IPPROTO_TCP, SO_RCVTIMEO, SO_SNDTIMEO, SOL_SOCKET, TCP_NODELAY};

/// From `asm-generic/socket.h`. On a 64-bit machine they take the same `timeval` as the old names.
const SO_RCVTIMEO_NEW: i32 = 66;
const SO_SNDTIMEO_NEW: i32 = 67;

/// The endpoint of a socket. For any other descriptor, the kernel is to give its error.
pub fn find(handle: &mut Handle, fd: i32) -> Result<EndpointId, Stop> {
    match handle.endpoint(fd) {
        Some(id) if matches!(handle.descriptors().socket_of(id), Some(_)) => Ok(id),
        _ => Err(Forward),
    }
}

pub fn bind(handle: &mut Handle, fd: i32, call: impl Fn(i32) -> Reply) -> Reply {
    let id = find(handle, fd)?;
    call(handle.descriptors().real(id)).inspect(|_| handle.descriptors().note_bind(id))
}

pub fn listen(handle: &mut Handle, fd: i32, call: impl Fn(i32) -> Reply) -> Reply {
    let id = find(handle, fd)?;
    call(handle.descriptors().real(id)).inspect(|_| handle.descriptors().note_listen(id))
}

pub fn shut_down(handle: &mut Handle, fd: i32, how: i32, call: impl Fn(i32) -> Reply) -> Reply {
    let id = find(handle, fd)?;
    let reply = call(handle.descriptors().real(id));
    handle.descriptors().note_shutdown(id, matches!(how, libc::SHUT_RD | libc::SHUT_RDWR));
    reply
}

pub fn connect(handle: &mut Handle, fd: i32, name: Name, call: impl Fn(i32) -> Reply) -> Reply {
    let id = find(handle, fd)?;
    let timeout = handle.descriptors().timeout(id, Direction::Out);
    let mut waiting = Waiting::new(Wait::Connect(fd), Direction::Out, timeout, false);
    let attempt = |fd| io::without_blocking(fd, || call(fd));
    let is_pending = |reply| matches!(reply, Err(Failed(EINPROGRESS | EALREADY)));
    let is_unix =
        handle.descriptors().socket_of(id).is_some_and(|socket| socket.protocol == Protocol::Unix);
    let reply = using(handle, id, |handle| {
        let mut first = attempt(handle.descriptors().real(id));
        if first == WOULD_BLOCK && is_unix && waiting.may_block(handle, id) {
            first = await_backlog(handle, (id, fd), name, attempt);
        }
        if let (Ok(_) | Err(Failed(EINPROGRESS)), Some(address)) = (first, name.get()) {
            handle.descriptors().note_connect(id, &address, first.is_err());
        }
        if !is_pending(first) || !waiting.may_block(handle, id) {
            return first;
        }
        // Asked again, the kernel gives the outcome.
        let again = |_: &mut Handle, fd| Some(attempt(fd)).filter(|&reply| !is_pending(reply));
        match until_ready(handle, id, &mut waiting, |handle, fd| {
            again(handle, fd).unwrap_or(WOULD_BLOCK)
        }) {
            WOULD_BLOCK => first,
            outcome => outcome,
        }
    });
    handle.offer_switch();
    reply
}

/// Waits for room in the backlog of a Unix listener. No readiness says when there is some.
fn await_backlog(
    handle: &mut Handle,
    (id, fd): (EndpointId, i32),
    name: Name,
    attempt: impl Fn(i32) -> Reply,
) -> Reply {
    let is_own = name
        .get()
        .is_some_and(|address| handle.descriptors().is_own_address(Protocol::Unix, &address));
    let (timeout, mut reply) = (handle.descriptors().timeout(id, Direction::Out), WOULD_BLOCK);
    let block =
        Block::new(Wait::Connect(fd), Key::NONE, handle.deadline_in(timeout)).rechecked(true);
    let waker = holding(handle, (!is_own).then_some(Hold::Socket(fd)), |handle| {
        handle.block_until(&block, |handle| {
            reply = attempt(handle.descriptors().real(id));
            reply != WOULD_BLOCK
        })
    });
    if waker == Some(Waker::Signal) { interrupted(handle, timeout == NEVER) } else { reply }
}

pub fn accept(handle: &mut Handle, fd: i32, flags: i32, call: impl Fn(i32) -> Reply) -> Reply {
    if flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0 {
        return Err(Forward);
    }
    let id = find(handle, fd)?;
    let timeout = handle.descriptors().timeout(id, Direction::In);
    let mut waiting = Waiting::new(Wait::Accept(fd), Direction::In, timeout, false);
    let attempt = |_: &mut Handle, fd| {
        let listens = || net::option(fd, SOL_SOCKET, libc::SO_ACCEPTCONN) != [0];
        if kernel::poll_one(fd, libc::POLLIN, 0) == 0 && listens() { WOULD_BLOCK } else { call(fd) }
    };
    let reply = using(handle, id, |handle| {
        until_ready(handle, id, &mut waiting, attempt)
            .inspect(|&accepted| handle.descriptors().add_accepted(accepted as i32, id))
    });
    after_io(handle, reply)
}

pub fn set_option(
    handle: &mut Handle,
    fd: i32,
    option: [i32; 2],
    value: Array<i32>,
    call: impl Fn(i32) -> Reply,
) -> Reply {
    let id = find(handle, fd)?;
    let mut descriptors = handle.descriptors();
    if let ([IPPROTO_TCP, TCP_NODELAY], Some(is_on)) = (option, value.get(0))
        && descriptors.hide_no_delay(id, is_on != 0)
    {
        return Ok(0);
    }
    call(descriptors.real(id))?;
    // The kernel refuses a value that is too short for its option.
    let word = |index| value.get(index).unwrap_or(0);
    let time = || [0, 2].map(|low| i64::from(word(low + 1)) << 32 | i64::from(word(low) as u32));
    match option {
        [SOL_SOCKET, SO_RCVTIMEO | SO_RCVTIMEO_NEW] => {
            descriptors.set_timeout(id, Direction::In, time())
        }
        [SOL_SOCKET, SO_SNDTIMEO | SO_SNDTIMEO_NEW] => {
            descriptors.set_timeout(id, Direction::Out, time())
        }
        [SOL_SOCKET, libc::SO_RCVLOWAT] => descriptors.set_low_water(id, word(0)),
        [SOL_SOCKET, libc::SO_LINGER] => descriptors.note_linger(id),
        _ => descriptors.note_option(id),
    }
    Ok(0)
}

/// Only `TCP_NODELAY` differs from the kernel's. Every length above zero covers its low byte.
pub fn get_option(
    handle: &mut Handle,
    fd: i32,
    option: [i32; 2],
    value: Out<u8>,
    length: In<u32>,
    call: Call,
) -> Reply {
    if option != [IPPROTO_TCP, TCP_NODELAY] {
        return Err(Forward);
    }
    let id = find(handle, fd)?;
    let no_delay =
        handle.descriptors().socket_of(id).and_then(|socket| socket.no_delay).ok_or(Forward)?;
    call.make()?;
    if length.get() > Some(0) {
        value.put(no_delay.into());
    }
    Ok(0)
}
