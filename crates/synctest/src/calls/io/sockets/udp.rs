//! UDP, whose datagrams go by way of the relay where a link is modelled: udp(7).

use super::super::args::{Message, Name};
use super::ports::register;
use crate::calls::Reply;
use crate::calls::Stop::Failed;
use crate::calls::reply::from_kernel;
use crate::engine::Handle;
use crate::engine::io::{Direction, EndpointId};
use crate::engine::net::{Answer, Request, may_be_stand_in};
use crate::engine::running::ask;
use crate::model::net::Addr;
use crate::sys::net::{self, Address};

/// Asks where a datagram for `to` really goes. That binds the socket, as a send or a connect would.
fn route(
    handle: &mut Handle,
    id: EndpointId,
    to: Option<Addr>,
    connects: bool,
) -> Result<Answer, crate::calls::Stop> {
    if handle.descriptors().socket(id).inode == 0 && to.is_some() {
        register(handle, id, None)?;
    }
    let request = Request::Route { inode: handle.descriptors().socket(id).inode, to, connects };
    let mut answer = ask(handle, &request, -1).0;
    if matches!(answer, Answer::Outside) && handle.descriptors().remote_relay().is_some() {
        // Another process of the bubble may have taken the port while that answer was on its way.
        let to = to.or_else(|| Address::peer(handle.descriptors().real(id))?.internet());
        if to
            .is_some_and(|to| to.is_loopback() && !net::can_bind_udp(&Address::of(to, !to.is_v4())))
        {
            answer = ask(handle, &request, -1).0;
        }
    }
    match answer {
        Answer::Failed(errno) => Err(Failed(errno)),
        answer => Ok(answer),
    }
}

/// `None` for an address that the kernel is to refuse. A socket of IPv6 takes addresses of IPv4 too.
fn destination(address: &Address, is_v6: bool) -> Option<Addr> {
    let to = address.internet().filter(|_| is_v6 || address.family() == libc::AF_INET)?;
    Some(to.as_destination())
}

pub fn connect(
    handle: &mut Handle,
    id: EndpointId,
    name: Name,
    call: impl Fn(i32) -> Reply,
) -> Reply {
    let is_v6 = handle.descriptors().socket(id).is_v6;
    let Some(address) = name.get() else { return call(handle.descriptors().real(id)) };
    let Some(to) = destination(&address, is_v6) else {
        let fd = handle.descriptors().real(id);
        let port = net::local_address(fd).port;
        call(fd)?;
        // The kernel gives up a port that it chose itself, but the relay knows the socket by that.
        if let own @ Addr { port: 0, .. } = net::local_address(fd)
            && port != 0
        {
            Address::of(Addr { port, ..own }, is_v6).bind(fd);
        }
        handle.descriptors().note_connect(id, &address, false);
        return route(handle, id, None, true).map(|_| 0);
    };
    let route = route(handle, id, Some(to), true)?;
    let fd = handle.descriptors().real(id);
    match route {
        Answer::Relayed(Some(real)) => from_kernel(Address::of(real, is_v6).connect(fd))?,
        _ => call(fd)?,
    };
    let mut descriptors = handle.descriptors();
    descriptors.note_default_destination(id, &address, !matches!(route, Answer::Outside));
    Ok(0)
}

/// One attempt.
pub fn send(handle: &mut Handle, id: EndpointId, message: &mut Message, flags: i32) -> Reply {
    let (name, is_v6) = (message.name().get(), handle.descriptors().socket(id).is_v6);
    let route = match name.map(|name| destination(&name, is_v6)) {
        Some(None) => Answer::Outside,
        to => route(handle, id, to.flatten(), false)?,
    };
    let fd = handle.descriptors().real(id);
    let Answer::Relayed(real) = route else {
        let mut send = || message.transfer(Direction::Out, fd, flags);
        return match route {
            Answer::Direct => send(),
            _ => handle.descriptors().send_datagram(id, name.as_ref(), send),
        };
    };
    let reply = match real.map(|real| Address::of(real, is_v6)) {
        Some(mut real) if name.is_some() => {
            message.transfer_with(&mut real, Direction::Out, fd, flags)
        }
        // The peer has been bound since the socket was connected.
        Some(real) => {
            from_kernel(real.connect(fd)).and_then(|_| message.transfer(Direction::Out, fd, flags))
        }
        None => message.transfer(Direction::Out, fd, flags),
    };
    handle.descriptors().note_relayed();
    reply
}

/// One attempt.
pub fn receive(handle: &mut Handle, id: EndpointId, message: &mut Message, flags: i32) -> Reply {
    let (fd, socket, mut from) =
        (handle.descriptors().real(id), *handle.descriptors().socket(id), Address::ROOM);
    let length = message.transfer_with(&mut from, Direction::In, fd, flags)?;
    if let Some(real) = from.internet().filter(|&real| may_be_stand_in(real))
        && (length == 0 || message.wants_name())
    {
        let is_empty = length == 0 && !message.was_cut();
        match ask(handle, &Request::Source { inode: socket.inode, real, is_empty }, -1).0 {
            Answer::Address(address) => from = Address::of(address, socket.is_v6),
            Answer::Failed(errno) => {
                if flags & libc::MSG_PEEK != 0 {
                    net::receive(handle.descriptors().real(id), &mut []);
                }
                return Err(Failed(errno));
            }
            _ => {}
        }
    }
    message.put_name(from.as_bytes());
    Ok(length)
}
