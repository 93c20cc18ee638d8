//! File locks, as waits: flock(2), and the locks of fcntl(2).

use super::waiting::using;
use crate::calls::Reply;
use crate::calls::Stop::{Failed, Forward, Restart};
use crate::calls::args::In;
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::engine::io::LockKind;
use crate::engine::running::{give_time, holding};
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Deadline, Key, Turn};
use crate::sys::kernel;
use libc::{F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_SETLK, F_SETLKW};

struct Request {
    kind: LockKind,
    is_unlock: bool,
    may_block: bool,
}

/// `flock`. `attempt` does not wait.
pub fn whole(
    handle: &mut Handle,
    fd: i32,
    operation: i32,
    attempt: impl Fn(i32) -> Reply,
) -> Reply {
    let (is_unlock, may_block) = (operation & libc::LOCK_UN != 0, operation & libc::LOCK_NB == 0);
    lock(handle, fd, Request { kind: LockKind::Whole, is_unlock, may_block }, attempt, |_| None)
}

/// `fcntl`. `call` takes the descriptor, the command and the lock.
pub fn record(
    handle: &mut Handle,
    fd: i32,
    command: i32,
    range: In<libc::flock>,
    call: impl Fn(i32, i32, &mut libc::flock) -> Reply,
) -> Reply {
    let range = range.get().ok_or(Forward)?;
    let (set, get) = match command {
        F_OFD_SETLK | F_OFD_SETLKW => (F_OFD_SETLK, F_OFD_GETLK),
        _ => (F_SETLK, libc::F_GETLK),
    };
    let other_holder = |fd| {
        let mut found = range;
        // The kernel names no process for the lock of an open file.
        let is_known = call(fd, get, &mut found).is_ok()
            && found.l_type != libc::F_UNLCK as i16
            && ![-1, kernel::process_id()].contains(&found.l_pid);
        is_known.then_some(found.l_pid)
    };
    let (is_unlock, may_block) =
        (range.l_type == libc::F_UNLCK as i16, matches!(command, F_SETLKW | F_OFD_SETLKW));
    let request = Request { kind: LockKind::Record, is_unlock, may_block };
    lock(handle, fd, request, |fd| call(fd, set, &mut { range }), other_holder)
}

fn is_taken(reply: Reply) -> bool {
    matches!(reply, Err(Failed(libc::EAGAIN | libc::EACCES)))
}

/// A lock goes when its file is closed, by any route and in any process, so a waiter looks again
/// whenever something has happened.
fn lock(
    handle: &mut Handle,
    fd: i32,
    request: Request,
    attempt: impl Fn(i32) -> Reply,
    other_holder: impl Fn(i32) -> Option<i32>,
) -> Reply {
    let id = handle.endpoint(fd).filter(|&id| handle.descriptors().is_file(id)).ok_or(Forward)?;
    let attempt = |handle: &mut Handle| attempt(handle.descriptors().real(id));
    let is_outside = |handle: &mut Handle| {
        let holder = other_holder(handle.descriptors().real(id));
        (holder.is_some() || !handle.descriptors().has_rival_lock(id, request.kind))
            && !handle.descriptors().is_locked_in_tree(id, holder)
    };
    let reply = using(handle, id, |handle| {
        let mut reply = attempt(handle);
        if is_taken(reply)
            && is_outside(handle)
            && let Some(behind) = handle.descriptors().find_lock_behind(id)
        {
            let is_over = |handle: &mut Handle| {
                reply = attempt(handle);
                !is_taken(reply)
            };
            if give_time(handle, &[behind], Wait::FileLock(fd), is_over) == Waker::Signal {
                return if request.may_block { interrupted(handle, true) } else { Err(Restart) };
            }
        }
        while is_taken(reply) && request.may_block {
            let was_outside = is_outside(handle);
            let block = Block::new(Wait::FileLock(fd), Key::NONE, Deadline::NONE).rechecked(true);
            let waker = holding(handle, was_outside.then_some(Hold::FileLock(fd)), |handle| {
                handle.block_until(&block, |handle| {
                    reply = attempt(handle);
                    !is_taken(reply) || is_outside(handle) != was_outside
                })
            });
            if waker == Some(Waker::Signal) {
                return interrupted(handle, true);
            }
        }
        if reply.is_ok() {
            handle.descriptors().note_lock(id, request.kind, !request.is_unlock);
        } else if is_taken(reply) && is_outside(handle) {
            handle.descriptors().note_lock_poll(id);
        }
        reply
    });
    if is_taken(reply) {
        handle.turn(Turn::Poll)
    } else {
        handle.offer_switch()
    }
    reply
}
