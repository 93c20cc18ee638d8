//! How the bubble's other processes reach the relay.
//!
//! The *door* is a Unix listener with an abstract name. Each request has a connection to itself, so a
//! process that is killed at any point leaves nothing half done.

use super::kept::Slot;
use super::requests::{Answer, Request};
use super::{Relay, Source};
use crate::heap::key;
use crate::sys::net::{self, Address, Owned};
use std::io::Write;

const KIND: i32 = libc::SOCK_SEQPACKET | libc::SOCK_NONBLOCK;

/// Any user of the machine can connect to the door, so a request starts with the bubble's secret.
#[derive(Clone, Copy)]
#[repr(C)]
struct Letter {
    secret: u64,
    request: Request,
}

fn address(secret: u64) -> Address {
    let mut name = *b"synctest-net:0000000000000000";
    write!(&mut name[13..], "{:016x}", key(secret)).expect("the name has room for 16 digits");
    Address::abstract_name(&name)
}

/// Sends a request, and gives the socket on which its answer will come. `None` if the relay has gone.
pub fn knock(secret: u64, request: &Request, passed: Option<i32>) -> Option<Owned> {
    let socket = Owned::socket(libc::AF_UNIX, KIND);
    let letter = Letter { secret, request: *request };
    (address(secret).connect(socket.0) == 0 && net::send_value(socket.0, &letter, passed))
        .then_some(socket)
}

/// `None` while the answer has yet to come.
///
/// # Safety
/// `fd` is a descriptor of what [`knock`] has given.
pub unsafe fn take_answer(fd: i32) -> Option<(Answer, Option<Owned>)> {
    match net::receive_value::<Answer>(fd) {
        // SAFETY: the relay had the door's name before this process started, and sends only answers.
        Ok((answer, passed)) => Some((unsafe { answer.assume_init() }, passed)),
        Err(libc::EAGAIN) => None,
        Err(_) => Some((Answer::Outside, None)),
    }
}

impl Relay {
    /// Called before another process joins the bubble.
    pub fn open_door(&mut self) {
        if self.door.is_none() {
            let door = Owned::socket(libc::AF_UNIX, KIND);
            address(self.secret).bind(door.0);
            net::listen(door.0, i32::MAX);
            self.door = self.watch(door, Source::Door, 0);
        }
    }

    pub(super) fn answer_door(&mut self) {
        while let Some(door) = self.door
            && let caller @ Owned(0..) = Owned::accept(self.kept.fd(door))
        {
            if !self.serve(caller.0) {
                self.watch(caller, Source::Caller, 0);
            }
        }
    }

    /// A caller whose request had not come at first.
    pub(super) fn answer_caller(&mut self, slot: Slot) {
        if self.kept.is_open(slot) && self.serve(self.kept.fd(slot)) {
            self.unwatch(slot);
        }
    }

    /// Returns false if the request has yet to come.
    fn serve(&mut self, caller: i32) -> bool {
        let (letter, passed) = match net::receive_value::<Letter>(caller) {
            Ok(received) => received,
            Err(errno) => return errno != libc::EAGAIN,
        };
        // SAFETY: the secret is any eight bytes. Only the bubble's processes know it, and they send
        // only whole letters.
        let request = unsafe {
            if (*letter.as_ptr()).secret != self.secret {
                return true;
            }
            letter.assume_init().request
        };
        let (answer, socket) = self.answer(&request, passed.as_ref().map_or(-1, |fd| fd.0), false);
        // The caller must find its socket closed once it has closed its own descriptor.
        drop(passed);
        net::send_value(caller, &answer, socket.as_ref().map(|socket| socket.0));
        self.has_acted = true;
        true
    }
}
