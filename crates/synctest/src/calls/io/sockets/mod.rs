//! Setting sockets up and joining them: connect(2), accept(2), socket(7).
//!
//! Each `call` is the real one, and takes the descriptor.

mod options;
mod ports;
pub mod streams;
pub mod tcp;
pub mod udp;

use super::args::{Array, Name, Room};
use super::waiting::{WOULD_BLOCK, Waiting, after_io, until_ready, using};
use crate::calls::Stop::{Failed, Forward};
use crate::calls::args::{Call, Out};
use crate::calls::reply::from_kernel;
use crate::calls::waiting::interrupted;
use crate::calls::{Reply, Stop};
use crate::engine::Handle;
use crate::engine::io::{Direction, EndpointId, Kind, Protocol, Socket};
use crate::engine::net::{Answer, Request, Status, Taking, Token};
use crate::engine::running::{ask, holding};
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Key, NEVER, Turn};
use crate::sys::net::Address;
use crate::sys::{io, kernel, net};
use libc::{EALREADY, EINPROGRESS, SOL_SOCKET};
use tcp::Dialled;

/// The endpoint of a socket. For any other descriptor, the kernel is to give its error.
pub fn find(handle: &mut Handle, fd: i32) -> Result<EndpointId, Stop> {
    match handle.endpoint(fd) {
        Some(id) if matches!(handle.descriptors().socket_of(id), Some(_)) => Ok(id),
        _ => Err(Forward),
    }
}

/// Runs a call on a socket, which stays open until the call is over. The call gets the socket as it is
/// once the relay has been asked about it.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn using_socket(
    handle: &mut Handle,
    id: EndpointId,
    call: impl FnOnce(&mut Handle) -> Reply,
) -> Reply {
    using(handle, id, |handle| {
        if handle.descriptors().socket(id).is_found {
            ports::introduce(handle, id);
        }
        call(handle)
    })
}

fn on_socket(
    handle: &mut Handle,
    fd: i32,
    call: impl FnOnce(&mut Handle, EndpointId, Socket) -> Reply,
) -> Reply {
    let id = find(handle, fd)?;
    using_socket(handle, id, |handle| {
        let socket = *handle.descriptors().socket(id);
        call(handle, id, socket)
    })
}

/// Makes a request whose answer has nothing but an error, if that.
fn tell(handle: &mut Handle, request: &Request, fd: i32) -> Reply {
    if let (Answer::Failed(errno), _) = ask(handle, request, fd) {
        Err(Failed(errno))
    } else {
        Ok(0)
    }
}

fn status(handle: &mut Handle, token: Token, taking: Taking) -> Status {
    match ask(handle, &Request::Status { token, taking }, -1).0 {
        Answer::Status(status) => status,
        _ => Status::GONE,
    }
}

/// The endpoint has been sent to something outside.
pub fn give_away(handle: &mut Handle, id: EndpointId) {
    if handle.descriptors().socket_of(id).is_some() {
        let _ = using_socket(handle, id, |handle| {
            let Socket { connection, inode, .. } = *handle.descriptors().socket(id);
            let token = connection.map(|connection| connection.token);
            tell(handle, &Request::GiveAway { token, inode }, -1)
        });
    }
}

/// What a new socket is, on the caller's host. Takes the arguments of socket(2).
pub fn kind(handle: &Handle, family: i32, kind: i32, protocol: i32) -> Kind {
    let mut socket = Socket::new(family, kind, protocol);
    socket.host = handle.model().host();
    Kind::Socket(socket)
}

pub fn bind(handle: &mut Handle, fd: i32, name: Name, call: impl Fn(i32) -> Reply) -> Reply {
    on_socket(handle, fd, |handle, id, socket| match socket.protocol {
        Protocol::Tcp | Protocol::Udp => ports::bind(handle, id, name, call),
        _ => call(handle.descriptors().real(id)).inspect(|_| handle.descriptors().note_bind(id)),
    })
}

pub fn listen(handle: &mut Handle, fd: i32, backlog: i32, call: impl Fn(i32) -> Reply) -> Reply {
    on_socket(handle, fd, |handle, id, socket| match socket.protocol {
        Protocol::Tcp => ports::listen(handle, id, backlog, call),
        _ => call(handle.descriptors().real(id)).inspect(|_| handle.descriptors().note_listen(id)),
    })
}

/// `getpeername`, or else `getsockname`.
pub fn name(handle: &mut Handle, fd: i32, is_peer: bool, room: Room) -> Reply {
    on_socket(handle, fd, |handle, id, _| ports::name(handle, id, is_peer, room))
}

pub fn shut_down(handle: &mut Handle, fd: i32, how: i32, call: impl Fn(i32) -> Reply) -> Reply {
    on_socket(handle, fd, |handle, id, socket| {
        if let Some(connection) = socket.connection {
            return tcp::shut_down(handle, id, (connection, how), call);
        }
        let stops_receiving = matches!(how, libc::SHUT_RD | libc::SHUT_RDWR);
        let reply = call(handle.descriptors().real(id));
        handle.descriptors().note_shutdown(id, stops_receiving);
        if stops_receiving && socket.is_stream && socket.inode != 0 {
            tell(handle, &Request::StopListening { inode: socket.inode }, -1)?;
        }
        reply
    })
}

pub fn connect(handle: &mut Handle, fd: i32, name: Name, call: impl Fn(i32) -> Reply) -> Reply {
    let reply = on_socket(handle, fd, |handle, id, socket| {
        let timeout = handle.descriptors().timeout(id, Direction::Out);
        let mut waiting = Waiting::new(Wait::Connect(fd), Direction::Out, timeout, false);
        match socket.protocol {
            Protocol::Udp => udp::connect(handle, id, name, call),
            Protocol::Tcp if socket.connection.is_some() => {
                tcp::connect(handle, id, &mut waiting, name, false)
            }
            Protocol::Tcp => match tcp::dial(handle, id, name, true)? {
                Dialled::Inside => tcp::connect(handle, id, &mut waiting, name, true),
                Dialled::Outside(first) => {
                    connect_for_real(handle, (id, fd), &mut waiting, (name, first), call)
                }
            },
            _ => connect_for_real(handle, (id, fd), &mut waiting, (name, None), call),
        }
    });
    handle.offer_switch();
    reply
}

/// `first` is the result of the first attempt, if that has been made.
fn connect_for_real(
    handle: &mut Handle,
    (id, fd): (EndpointId, i32),
    waiting: &mut Waiting,
    (name, first): (Name, Option<Reply>),
    call: impl Fn(i32) -> Reply,
) -> Reply {
    let attempt = |fd| io::without_blocking(fd, || call(fd));
    let is_pending = |reply| matches!(reply, Err(Failed(EINPROGRESS | EALREADY)));
    let mut first = first.unwrap_or_else(|| attempt(handle.descriptors().real(id)));
    let is_unix = handle.descriptors().socket(id).protocol == Protocol::Unix;
    if first == WOULD_BLOCK && is_unix && waiting.may_block(handle, id) {
        first = await_backlog(handle, (id, fd), name, attempt);
    }
    if let (Ok(_) | Err(Failed(EINPROGRESS)), Some(address)) = (first, name.get()) {
        handle.descriptors().note_connect(id, &address, first.is_err());
    }
    if !is_pending(first) || !waiting.may_block(handle, id) {
        return first;
    }
    // Asked again, the kernel gives the outcome. The bubble may have taken the connection over meanwhile.
    let again = |handle: &mut Handle, fd| match handle.descriptors().connection(id) {
        Some(_) => Ok(0),
        None => Some(attempt(fd)).filter(|&reply| !is_pending(reply)).unwrap_or(WOULD_BLOCK),
    };
    match until_ready(handle, id, waiting, again) {
        WOULD_BLOCK => first,
        outcome => outcome,
    }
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

pub fn accept(handle: &mut Handle, fd: i32, flags: i32, room: Room) -> Reply {
    if flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0 {
        return Err(Forward);
    }
    let reply = on_socket(handle, fd, |handle, id, socket| {
        let timeout = handle.descriptors().timeout(id, Direction::In);
        let (mut waiting, mut peer) =
            (Waiting::new(Wait::Accept(fd), Direction::In, timeout, false), Address::ROOM);
        let attempt = |_: &mut Handle, fd| {
            let listens = || net::option(fd, SOL_SOCKET, libc::SO_ACCEPTCONN) != [0];
            if kernel::poll_one(fd, libc::POLLIN, 0) == 0 && listens() {
                return WOULD_BLOCK;
            }
            let result;
            (result, peer) = Address::accept(fd, flags);
            from_kernel(result)
        };
        let accepted = until_ready(handle, id, &mut waiting, attempt)?;
        match socket.protocol {
            Protocol::Tcp => peer = tcp::accepted(handle, id, accepted as i32, peer)?,
            _ => _ = handle.descriptors().add_accepted(accepted as i32, id),
        }
        if !room.is_null()
            && let failure @ Err(_) = room.put_address(&peer)
        {
            return super::descriptors::close(handle, accepted as i32).and(failure);
        }
        Ok(accepted)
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
    on_socket(handle, fd, |handle, id, _| options::set(handle, id, option, value, call))
}

pub fn get_option(
    handle: &mut Handle,
    fd: i32,
    option: [i32; 2],
    room: Room,
    call: impl Fn(i32) -> Reply,
) -> Reply {
    on_socket(handle, fd, |handle, id, _| options::get(handle, id, option, room, call))
}

/// `fcntl(F_SETFL)`, `ioctl(FIONBIO)` and `ioctl(FIOASYNC)`.
pub fn set_flags(handle: &mut Handle, fd: i32, call: Call) -> Reply {
    let mut descriptors = handle.descriptors();
    let id = descriptors.known(fd).filter(|&id| descriptors.connection(id).is_some());
    let id = id.ok_or(Forward)?;
    call.make().inspect(|_| descriptors.note_flags(id))
}

/// `ioctl(FIONREAD)`, or with `is_unsent`, `ioctl(SIOCOUTQ)`. `None` leaves it to the kernel.
pub fn count_queued(
    handle: &mut Handle,
    fd: i32,
    is_unsent: bool,
    result: Out<i32>,
) -> Option<Reply> {
    let id = handle.endpoint(fd).filter(|_| !result.is_null())?;
    let token = handle.descriptors().connection(id)?.token;
    if !is_unsent && handle.descriptors().private_end(id).is_none() {
        let _ = using(handle, id, |handle| {
            streams::reveal(handle, id);
            Ok(0)
        });
        return None;
    }
    let count = match is_unsent {
        true => status(handle, token, Taking::Nothing).outstanding,
        false => handle.descriptors().count_unread(id)?,
    };
    result.put(count as i32);
    handle.turn(Turn::Poll);
    Some(Ok(0))
}
