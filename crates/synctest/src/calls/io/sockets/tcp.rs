//! Making and ending the bubble's own TCP connections: connect(2), accept(2), shutdown(2).

use super::super::args::Name;
use super::super::waiting::{WOULD_BLOCK, Waiting, until_ready};
use super::ports::address_for;
use super::{status, tell};
use crate::calls::Stop::Failed;
use crate::calls::reply::from_kernel;
use crate::calls::{Reply, Stop};
use crate::engine::Handle;
use crate::engine::io::{Connection, EndpointId};
use crate::engine::net::{self as relay, Answer, Dial, Request, Status, Taking};
use crate::engine::running::ask;
use crate::model::net::Phase;
use crate::sys::net::{self, Address, Owned};

/// Where an address has turned out to be.
#[derive(PartialEq)]
pub enum Dialled {
    Inside,
    /// With the result of a real connect, if the relay has started one.
    Outside(Option<Reply>),
}

/// Starts to connect, if the address is one of the bubble's own. With `may_start`, it may also start a
/// real connect.
pub fn dial(
    handle: &mut Handle,
    id: EndpointId,
    name: Name,
    may_start: bool,
) -> Result<Dialled, Stop> {
    let (fd, socket) = (handle.descriptors().real(id), *handle.descriptors().socket(id));
    let may_have_relay =
        handle.descriptors().relay().is_some() || handle.descriptors().remote_relay().is_some();
    let (Ok(to), true) = (address_for(name, socket.is_v6), may_have_relay) else {
        return Ok(Dialled::Outside(None));
    };
    // The kernel has the error for a socket that listens or is connected, or that has no IPv4.
    if net::tcp_state(fd) != net::state::CLOSE
        || (socket.is_v6
            && to.is_v4()
            && net::option(fd, libc::IPPROTO_IPV6, libc::IPV6_V6ONLY) != [0])
    {
        return Ok(Dialled::Outside(None));
    }
    let dial = Dial {
        host: socket.host,
        inode: socket.inode,
        bound: net::local_address(fd),
        to: to.as_destination(),
        is_v6: socket.is_v6,
        may_start,
        options: handle.descriptors().options_of(id),
    };
    match ask(handle, &Request::Dial(dial), fd) {
        (Answer::Socket { .. }, Some(socket)) => {
            let is_alone = !handle.outside().has_helpers();
            handle.descriptors().carry(id, socket, true, is_alone);
            Ok(Dialled::Inside)
        }
        (Answer::Socket { .. }, None) => Err(Failed(libc::EMFILE)),
        (Answer::Failed(errno), _) => Err(Failed(errno)),
        (Answer::Started(result), _) => Ok(Dialled::Outside(Some(from_kernel(result)))),
        _ => Ok(Dialled::Outside(None)),
    }
}

/// `connect` on one of the bubble's own connections. `is_new` is whether this call has dialled it.
pub fn connect(
    handle: &mut Handle,
    id: EndpointId,
    waiting: &mut Waiting,
    name: Name,
    is_new: bool,
) -> Reply {
    let Some(connection) = handle.descriptors().connection(id) else {
        return Err(Failed(libc::EINVAL));
    };
    if name.get().is_some_and(|address| address.family() == libc::AF_UNSPEC) {
        return disconnect(handle, id, connection);
    }
    if !connection.is_unreported {
        return Err(Failed(libc::EISCONN));
    }
    if is_new && !waiting.may_block(handle, id) {
        return Err(Failed(libc::EINPROGRESS));
    }
    let outcome = |handle: &mut Handle, _| {
        let status = status(handle, connection.token, Taking::Error);
        match status.phase {
            Phase::Open => {
                handle.descriptors().note_connected(id, true);
                Ok(0)
            }
            Phase::Gone => {
                handle.descriptors().stop_carrying(id, status.options);
                Err(Failed(if status.error == 0 { libc::ECONNABORTED } else { status.error }))
            }
            _ => WOULD_BLOCK,
        }
    };
    match until_ready(handle, id, waiting, outcome) {
        WOULD_BLOCK => Err(Failed(if is_new { libc::EINPROGRESS } else { libc::EALREADY })),
        reply => reply,
    }
}

fn disconnect(handle: &mut Handle, id: EndpointId, Connection { token, .. }: Connection) -> Reply {
    let options = status(handle, token, Taking::Nothing).options;
    tell(handle, &Request::Abort { token }, -1)?;
    handle.descriptors().stop_carrying(id, options);
    Ok(0)
}

/// `fd` has just been accepted from a TCP listener. Gives the address of its peer.
pub fn accepted(
    handle: &mut Handle,
    listener: EndpointId,
    fd: i32,
    peer: Address,
) -> Result<Address, Stop> {
    let (port, is_v6) = (net::local_address(fd).port, peer.family() == libc::AF_INET6);
    let claim = peer.internet().map(|peer| ask(handle, &Request::Claim { peer, port, is_v6 }, -1));
    let errno = match claim {
        Some((Answer::Socket { host, options }, Some(socket))) => {
            let (name, is_alone) = (relay::Name::of(socket.0), !handle.outside().has_helpers());
            handle.descriptors().add_claimed(fd, listener, (host, options), socket, is_alone);
            return Ok(name.map_or(peer, |name| name.shown(true)));
        }
        Some((Answer::Socket { .. }, None)) => libc::EMFILE,
        Some((Answer::Failed(errno), _)) => errno,
        _ => {
            let id = handle.descriptors().add_accepted(fd, listener);
            handle.descriptors().adopt(id);
            return Ok(peer);
        }
    };
    drop(Owned(fd));
    Err(Failed(errno))
}

pub fn shut_down(
    handle: &mut Handle,
    id: EndpointId,
    (connection, how): (Connection, i32),
    call: impl Fn(i32) -> Reply,
) -> Reply {
    let status = status(handle, connection.token, Taking::Nothing);
    if status.phase == Phase::Dialling {
        return disconnect(handle, id, connection);
    }
    handle.descriptors().make_public(id);
    call(handle.descriptors().real(id))?;
    handle.descriptors().note_use(id, true);
    if is_closed(connection, &status) {
        return Err(Failed(libc::ENOTCONN));
    }
    if let Some(connection) = &mut handle.descriptors().socket(id).connection {
        connection.is_shut |= how == libc::SHUT_RDWR && !status.has_end_of_stream;
    }
    Ok(0)
}

/// Whether the connection has gone, or both of its ends have finished.
pub fn is_closed(connection: Connection, status: &Status) -> bool {
    match status.options {
        // When another process shuts an end down both ways, the relay takes it for closed.
        None => !connection.is_shut,
        Some(_) => status.phase == Phase::Gone || (status.is_finished && status.has_end_of_stream),
    }
}
