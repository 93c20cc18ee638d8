//! Making and joining sockets: socket(2), connect(2), accept(2), socket(7).

use super::waiting::after_io;
use super::waiting::until_ready;
use super::waiting::using;
use super::waiting::{WOULD_BLOCK, Waiting};
use super::{FORWARD, give, given};
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::engine::io::{EndpointId, Kind, Protocol, READABLE, Socket, WRITABLE};
use crate::engine::running::holding;
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Key, NEVER};
use crate::sys::arch::{Args, syscall};
use crate::sys::kernel::{self, error};
use crate::sys::net::{self, Address};
use libc::{EALREADY, EINPROGRESS, IPPROTO_TCP, SO_RCVTIMEO, SO_SNDTIMEO, SOL_SOCKET, TCP_NODELAY};

pub fn find(engine: &mut Handle, fd: usize) -> Option<(EndpointId, Socket)> {
    let id = engine.endpoint(fd as i32)?;
    let Kind::Socket(socket) = engine.world.descriptors.endpoints[id].kind else { return None };
    Some((id, socket))
}

pub unsafe fn create(engine: &mut Handle, args: &Args) -> isize {
    // SAFETY: takes no pointers.
    let fd = unsafe { syscall(libc::SYS_socket, args) };
    if fd >= 0 {
        engine
            .world
            .descriptors
            .add_socket(fd as i32, Socket::new(args[0] as i32, args[1] as i32, args[2] as i32));
    }
    fd
}

pub unsafe fn create_pair(engine: &mut Handle, args: &Args) -> isize {
    // SAFETY: the caller's promise.
    let result = unsafe { syscall(libc::SYS_socketpair, args) };
    if result == 0 {
        let mut socket = Socket::new(args[0] as i32, args[1] as i32, args[2] as i32);
        socket.is_pair = true;
        // SAFETY: the kernel has just written both.
        let [one, other] = unsafe { *(args[3] as *const [i32; 2]) }
            .map(|fd| engine.world.descriptors.add_socket(fd, socket));
        engine.world.descriptors.pair(one, other);
    }
    result
}

/// `bind`, `listen` and `shutdown`.
pub unsafe fn configure(engine: &mut Handle, number: i64, args: &Args) -> isize {
    let Some((id, socket)) = find(engine, args[0]) else { return FORWARD };
    let descriptors = &mut engine.world.descriptors;
    descriptors.touch();
    // SAFETY: the caller's promise.
    let result = unsafe { syscall(number, args) };
    // The kernel does so even for a datagram socket that it calls not connected.
    if number == libc::SYS_shutdown && matches!(args[1] as i32, libc::SHUT_RD | libc::SHUT_RDWR) {
        descriptors.socket(id).is_shut = true;
    }
    match number {
        _ if result != 0 => {}
        libc::SYS_shutdown => descriptors.unsettle(id),
        libc::SYS_bind if socket.is_stream => {}
        _ => {
            descriptors.note_bound(id);
            descriptors.admit_held(id, descriptors.traffic.held.len());
        }
    }
    result
}

pub unsafe fn connect(engine: &mut Handle, args: &Args) -> isize {
    let &[fd, address, length, ..] = args;
    let Some((id, socket)) = find(engine, fd) else { return FORWARD };
    let fd = fd as i32;
    let mut waiting = Waiting::new(Wait::Connect(fd), WRITABLE, socket.timeouts[1], false);
    // SAFETY: the caller's promise.
    let attempt = |fd| unsafe {
        kernel::without_blocking(fd, libc::SYS_connect, &kernel::args!(fd, address, length))
    };
    let result = using(engine, id, |engine| {
        engine.world.descriptors.touch();
        let mut result = attempt(fd);
        if result == WOULD_BLOCK && socket.protocol == Protocol::Unix && waiting.may_block(fd) {
            // The backlog is full, and no readiness says when it no longer is.
            // SAFETY: the kernel has read the address.
            let is_own = engine
                .world
                .descriptors
                .is_own_address(Protocol::Unix, &unsafe { Address::copy(address, length as u32) });
            let block =
                Block::new(Wait::Connect(fd), Key::NONE, engine.deadline_in(socket.timeouts[1]))
                    .rechecked(true);
            let waker = holding(engine, (!is_own).then_some(Hold::Socket(fd)), |engine| {
                engine.block_until(&block, |engine| {
                    engine.world.descriptors.touch();
                    result = attempt(engine.world.descriptors.endpoints[id].fd);
                    result != WOULD_BLOCK
                })
            });
            if waker == Some(Waker::Signal) {
                return crate::calls::untyped(interrupted(engine, socket.timeouts[1] == NEVER));
            }
        }
        let is_new =
            result == error(EINPROGRESS) || (result == 0 && socket.protocol != Protocol::Tcp);
        // SAFETY: the kernel has read the address.
        let target = is_new.then(|| unsafe { Address::copy(address, length as u32) });
        if let Some(target) = target.filter(|target| target.family() != libc::AF_UNSPEC) {
            engine.world.descriptors.note_connection(id, &target);
            engine.world.descriptors.hold_if_dropped(id, &target);
            engine.world.outside.heard |= engine.world.descriptors.endpoints[id].is_outside;
        }
        let is_pending = |result| result == error(EINPROGRESS) || result == error(EALREADY);
        if !is_pending(result) || !waiting.may_block(fd) {
            return result;
        }
        // Asked again, the kernel gives the outcome.
        match until_ready(engine, id, &mut waiting, |_, fd| {
            Some(attempt(fd)).filter(|&again| !is_pending(again)).unwrap_or(WOULD_BLOCK)
        }) {
            WOULD_BLOCK => result,
            outcome => outcome,
        }
    });
    engine.offer_switch();
    result
}

pub unsafe fn accept(engine: &mut Handle, &[fd, address, length, flags, ..]: &Args) -> isize {
    if flags as i32 & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0 {
        return FORWARD;
    }
    let Some((id, socket)) = find(engine, fd) else { return FORWARD };
    let mut waiting = Waiting::new(Wait::Accept(fd as i32), READABLE, socket.timeouts[0], false);
    let result = using(engine, id, |engine| {
        let accepted = until_ready(engine, id, &mut waiting, |_, fd| {
            let listens = || net::option(fd, SOL_SOCKET, libc::SO_ACCEPTCONN) != [0];
            if kernel::poll_one(fd, libc::POLLIN, 0) == 0 && listens() {
                return WOULD_BLOCK;
            }
            // SAFETY: the caller's promise.
            unsafe { syscall(libc::SYS_accept4, &kernel::args!(fd, address, length, flags)) }
        });
        if accepted >= 0 {
            let connection = engine.world.descriptors.add_accepted(accepted as i32, id);
            engine.world.outside.heard |= engine.world.descriptors.endpoints[connection].is_outside;
        }
        accepted
    });
    after_io(engine, result)
}

pub unsafe fn set_option(engine: &mut Handle, args: &Args) -> isize {
    let &[fd, level, name, value, length, _] = args;
    let Some((id, socket)) = find(engine, fd) else { return FORWARD };
    let descriptors = &mut engine.world.descriptors;
    // SAFETY: the value is as long as stated, and the kernel refuses one too short for its option.
    unsafe {
        match (level as i32, name as i32) {
            (IPPROTO_TCP, TCP_NODELAY)
                if socket.no_delay.is_some() && length as i32 >= 4 && value != 0 =>
            {
                descriptors.socket(id).no_delay = given::<i32>(value).map(|value| value != 0);
                0
            }
            (SOL_SOCKET, name @ (SO_RCVTIMEO | SO_SNDTIMEO)) => {
                let result = syscall(libc::SYS_setsockopt, args);
                if result == 0 {
                    let [seconds, micros] = given(value).unwrap_or_default();
                    descriptors.socket(id).timeouts[usize::from(name == SO_SNDTIMEO)] =
                        Socket::timeout(seconds, micros);
                }
                result
            }
            // A cork comes off, or a buffer grows.
            _ => {
                descriptors.touch();
                descriptors.unsettle(id);
                descriptors.note_room(id);
                syscall(libc::SYS_setsockopt, args)
            }
        }
    }
}

pub unsafe fn get_option(engine: &mut Handle, args: &Args) -> isize {
    let &[fd, level, name, value, length, _] = args;
    let is_no_delay = (level as i32, name as i32) == (IPPROTO_TCP, TCP_NODELAY);
    let Some(no_delay) = is_no_delay.then(|| find(engine, fd)?.1.no_delay).flatten() else {
        return FORWARD;
    };
    // SAFETY: the caller's promise. Every length above zero covers the low byte of the value.
    unsafe {
        let result = syscall(libc::SYS_getsockopt, args);
        if result == 0 && given::<u32>(length) > Some(0) {
            give(value, u8::from(no_delay));
        }
        result
    }
}
