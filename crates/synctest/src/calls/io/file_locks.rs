//! File locks, as waits: flock(2), and the locks of fcntl(2).

use super::waiting::using;
use super::{FORWARD, given};
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::engine::io::Kind;
use crate::engine::running::holding;
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Deadline, Key, Turn};
use crate::sys::arch::Args;
use crate::sys::kernel::{error, raw};

/// `attempt` asks without waiting. A lock goes when its file is closed, by any route and in any
/// process, so a waiter looks again whenever something has happened.
fn lock(
    engine: &mut Handle,
    fd: i32,
    is_unlock: bool,
    may_block: bool,
    attempt: impl Fn(i32) -> isize,
) -> isize {
    let Some(id) = engine.endpoint(fd) else { return FORWARD };
    let Kind::File(inode) = engine.world.descriptors.endpoints[id].kind else { return FORWARD };
    let is_taken = |result| result == error(libc::EAGAIN) || result == error(libc::EACCES);
    let is_foreign = |engine: &Handle| {
        let mut others = engine
            .world
            .descriptors
            .endpoints
            .iter()
            .filter(|&(other, endpoint)| other != id && endpoint.has_file_lock);
        !others.any(|(_, endpoint)| matches!(endpoint.kind, Kind::File(same) if same == inode))
    };
    let result = using(engine, id, |engine| {
        let mut result = attempt(fd);
        while is_taken(result) && may_block {
            let was_foreign = is_foreign(engine);
            let block = Block::new(Wait::FileLock(fd), Key::NONE, Deadline::NONE).rechecked(true);
            let waker = holding(engine, was_foreign.then_some(Hold::FileLock(fd)), |engine| {
                engine.block_until(&block, |engine| {
                    result = attempt(engine.world.descriptors.endpoints[id].fd);
                    !is_taken(result) || is_foreign(engine) != was_foreign
                })
            });
            if waker == Some(Waker::Signal) {
                return crate::calls::untyped(interrupted(engine, true));
            }
        }
        if result == 0 {
            engine.world.descriptors.endpoints[id].has_file_lock = !is_unlock;
        } else if is_taken(result) && is_foreign(engine) {
            engine.world.outside.note_poll(Hold::FileLock(fd));
        }
        result
    });
    if is_taken(result) {
        engine.turn(Turn::Poll)
    } else {
        engine.offer_switch()
    }
    result
}

pub fn flock(engine: &mut Handle, &[fd, operation, ..]: &Args) -> isize {
    let operation = operation as i32;
    // SAFETY: takes no pointers.
    let attempt = |fd: i32| unsafe { raw!(SYS_flock, fd, operation | libc::LOCK_NB) };
    lock(engine, fd as i32, operation & libc::LOCK_UN != 0, operation & libc::LOCK_NB == 0, attempt)
}

pub unsafe fn record_lock(engine: &mut Handle, &[fd, command, request, ..]: &Args) -> isize {
    let impatient = match command as i32 {
        libc::F_SETLKW => libc::F_SETLK,
        libc::F_OFD_SETLKW => libc::F_OFD_SETLK,
        command => command,
    };
    // SAFETY: the request is null or a `flock`, which starts with its type.
    unsafe {
        let is_unlock = given::<i16>(request) == Some(libc::F_UNLCK as i16);
        lock(engine, fd as i32, is_unlock, impatient != command as i32, |fd| {
            raw!(SYS_fcntl, fd, impatient, request)
        })
    }
}
