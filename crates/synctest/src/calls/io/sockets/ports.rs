//! The addresses of internet sockets: bind(2), listen(2), getsockname(2), getpeername(2).

use super::super::args::{Name, Room};
use super::{status, tell};
use crate::calls::Reply;
use crate::calls::Stop::{Failed, Forward};
use crate::engine::Handle;
use crate::engine::io::{EndpointId, Protocol};
use crate::engine::net::{self as relay, Answer, Bind, Request, Taking};
use crate::engine::running::ask;
use crate::event::HOME;
use crate::model::net::{Addr, Phase, Transport};
use crate::sys::net::{self, Address, state};
use libc::{IPPROTO_IPV6, IPV6_V6ONLY, SO_REUSEADDR, SO_REUSEPORT, SOL_SOCKET};

/// Tells the relay of a socket that was made out of sight, or learns what the relay knows of it.
#[cold]
pub fn introduce(handle: &mut Handle, id: EndpointId) {
    let fd = handle.descriptors().real(id);
    let mut descriptors = handle.descriptors();
    let socket = descriptors.socket(id);
    socket.is_found = false;
    let (is_tcp, inode) = (socket.protocol == Protocol::Tcp, net::inode(fd));
    if is_tcp && Address::peer(fd).is_some() {
        if !handle.outside().has_helpers() {
            handle.descriptors().adopt(id);
        }
        return;
    }
    handle.descriptors().socket(id).host = HOME;
    if let (Answer::Bound { host, .. }, _) = ask(handle, &Request::Find { inode }, fd) {
        let mut descriptors = handle.descriptors();
        (descriptors.socket(id).host, descriptors.socket(id).inode) = (host, inode);
        descriptors.note_inherited(id);
    } else if net::local_address(fd).port == 0 {
        handle.descriptors().socket(id).host = handle.model().host();
    } else if !is_tcp {
        let _ = register(handle, id, None);
    } else if net::option(fd, SOL_SOCKET, libc::SO_ACCEPTCONN) != [0] {
        let _ = start_listening(handle, id, net::backlog(fd) as i32);
    }
}

/// Binds a socket of a host to a spare port of the kernel's, which nothing else may share.
fn bind_to_spare_port(fd: i32, is_v6: bool, is_wildcard: bool) -> isize {
    let reuse =
        [SO_REUSEADDR, SO_REUSEPORT].map(|name| (name, net::option::<1>(fd, SOL_SOCKET, name)));
    reuse.iter().for_each(|&(name, _)| net::set_option(fd, SOL_SOCKET, name, &[0]));
    let bind_to = |address| Address::of(address, is_v6).bind(fd);
    let result = if is_wildcard {
        bind_to(Addr::NONE)
    } else if is_v6
        && net::option(fd, IPPROTO_IPV6, IPV6_V6ONLY) != [0]
        && bind_to(Addr::loopback(false, 0)) == 0
    {
        0
    } else {
        // A machine may have no loopback address for IPv6.
        net::set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, &[0]);
        bind_to(Addr::loopback(true, 0))
    };
    if net::option(fd, SOL_SOCKET, libc::SO_TYPE) == [libc::SOCK_STREAM] {
        // Linux gives a UDP socket with one of these a port that another such has.
        reuse.iter().for_each(|(name, value)| net::set_option(fd, SOL_SOCKET, *name, value));
    }
    result
}

/// Makes the socket a binding of the relay's. One that is not bound gets `wanted`, or else any port.
pub fn register(handle: &mut Handle, id: EndpointId, wanted: Option<Addr>) -> Reply {
    let (fd, socket) = (handle.descriptors().real(id), *handle.descriptors().socket(id));
    let transport = if socket.is_stream { Transport::Tcp } else { Transport::Udp };
    let is_on = |level, name| net::option(fd, level, name) != [0];
    let mut bind = Bind {
        inode: net::inode(fd),
        host: socket.host,
        transport,
        address: wanted.unwrap_or(Addr::wildcard(!socket.is_v6)),
        real: net::local_address(fd),
        is_v6_only: socket.is_v6 && is_on(IPPROTO_IPV6, IPV6_V6ONLY),
        reuses_address: is_on(SOL_SOCKET, SO_REUSEADDR),
        reuses_port: is_on(SOL_SOCKET, SO_REUSEPORT),
    };
    if bind.real.port == 0 {
        crate::calls::reply::from_kernel(match socket.host {
            HOME => Address::of(bind.real, socket.is_v6).bind(fd),
            _ => bind_to_spare_port(
                fd,
                socket.is_v6,
                !socket.is_stream && bind.address.is_wildcard(),
            ),
        })?;
        bind.real = net::local_address(fd);
    }
    if socket.host == HOME {
        bind.address = bind.real;
    }
    match ask(handle, &Request::Bind(bind), fd).0 {
        Answer::Bound { .. } => handle.descriptors().socket(id).inode = bind.inode,
        // With no relay the socket is as the kernel has it, and its connections are outside.
        Answer::Failed(errno) if socket.host != HOME => return Err(Failed(errno)),
        _ => {}
    }
    Ok(0)
}

/// An address for this socket, or the kernel's error for one that is not.
pub fn address_for(name: Name, is_v6: bool) -> Result<Addr, crate::calls::Stop> {
    let address = name.get().ok_or(Failed(libc::EINVAL))?;
    match (address.family(), is_v6) {
        (libc::AF_INET, false) | (libc::AF_INET6, true) => {
            address.internet().ok_or(Failed(libc::EINVAL))
        }
        (libc::AF_INET, true) => Err(Failed(libc::EINVAL)),
        _ => Err(Failed(libc::EAFNOSUPPORT)),
    }
}

pub fn bind(handle: &mut Handle, id: EndpointId, name: Name, call: impl Fn(i32) -> Reply) -> Reply {
    let socket = *handle.descriptors().socket(id);
    if socket.connection.is_some() || socket.inode != 0 {
        return Err(Failed(libc::EINVAL));
    }
    let wanted = address_for(name, socket.is_v6);
    if socket.host != HOME {
        return register(handle, id, Some(wanted?));
    }
    if let Ok(address) = wanted
        && address.host().is_some()
        && matches!(ask(handle, &Request::Locate { address }, -1).0, Answer::Host(_))
    {
        return Err(Failed(libc::EADDRNOTAVAIL));
    }
    call(handle.descriptors().real(id))?;
    if socket.is_stream { Ok(0) } else { register(handle, id, None) }
}

pub fn listen(
    handle: &mut Handle,
    id: EndpointId,
    backlog: i32,
    call: impl Fn(i32) -> Reply,
) -> Reply {
    if handle.descriptors().connection(id).is_some() {
        return Err(Failed(libc::EINVAL));
    }
    if matches!(net::tcp_state(handle.descriptors().real(id)), state::CLOSE | state::LISTEN) {
        start_listening(handle, id, backlog)?;
    }
    // The relay leaves any error of the kernel's for this call to give.
    call(handle.descriptors().real(id))
}

fn start_listening(handle: &mut Handle, id: EndpointId, backlog: i32) -> Reply {
    if handle.descriptors().socket(id).inode == 0 {
        register(handle, id, None)?;
    }
    update_listener(handle, id, Some(backlog))
}

/// Gives the relay a bound TCP socket's options. With a backlog, the socket is to listen.
pub fn update_listener(handle: &mut Handle, id: EndpointId, backlog: Option<i32>) -> Reply {
    let (inode, options) =
        (handle.descriptors().socket(id).inode, handle.descriptors().options_of(id));
    let fd = handle.descriptors().real(id);
    tell(handle, &Request::Listen { inode, backlog, options }, fd)
}

/// `getpeername`, or else `getsockname`.
pub fn name(handle: &mut Handle, id: EndpointId, is_peer: bool, room: Room) -> Reply {
    let (fd, socket) = (handle.descriptors().real(id), *handle.descriptors().socket(id));
    if let Some(connection) = socket.connection {
        let name = relay::Name::of(fd).ok_or(Forward)?;
        if is_peer {
            let status = status(handle, connection.token, Taking::Nothing);
            let has_opened = matches!(status.phase, Phase::Open | Phase::Crashed | Phase::Gone);
            if !has_opened || super::tcp::is_closed(connection, &status) {
                return Err(Failed(libc::ENOTCONN));
            }
        }
        return room.put_address(&name.shown(is_peer));
    }
    let is_real = match is_peer {
        true => {
            !Address::peer(fd).and_then(|peer| peer.internet()).is_some_and(relay::may_be_stand_in)
        }
        false => socket.host == HOME,
    };
    if socket.inode == 0 || is_real {
        return Err(Forward);
    }
    match ask(handle, &Request::Find { inode: socket.inode }, -1).0 {
        Answer::Bound { address, peer, .. } => {
            let shown = if is_peer { peer.ok_or(Forward)? } else { address };
            room.put_address(&Address::of(shown, socket.is_v6))
        }
        _ => Err(Forward),
    }
}
