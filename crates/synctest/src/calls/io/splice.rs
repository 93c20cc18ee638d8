//! Moving data from one descriptor to another: splice(2), tee(2), sendfile(2) and their kin.

use super::transfer::Direction;
use super::waiting::WOULD_BLOCK;
use super::waiting::after_io;
use super::waiting::until_ready;
use super::waiting::using;
use super::{FORWARD, files};
use crate::engine::Handle;
use crate::engine::io::Kind;
use crate::model::NEVER;
use crate::sys::arch::Args;
use crate::sys::kernel;
use libc::{O_ACCMODE, O_NONBLOCK, POLLIN};

/// A blocking `sendfile` to a socket sends all that it was asked to.
pub unsafe fn send_file(engine: &mut Handle, &[to, from, offset, count, ..]: &Args) -> isize {
    let wants_all = super::sockets::find(engine, to).is_some()
        && kernel::status_flags(to as i32) & O_NONBLOCK == 0;
    let mut done = 0;
    loop {
        let args = kernel::args!(to, from, offset, count - done);
        // SAFETY: the caller's promise.
        match unsafe {
            splice(engine, crate::calls::number::SYS_sendfile, &args, from as i32, to as i32)
        } {
            sent @ 1.. if wants_all && done + (sent as usize) < count => done += sent as usize,
            sent @ 1.. => return done as isize + sent,
            failure => return if done == 0 { failure } else { done as isize },
        }
    }
}

/// `vmsplice`, which reads or writes as its pipe allows.
pub unsafe fn splice_memory(engine: &mut Handle, &[fd, vector, count, flags, ..]: &Args) -> isize {
    let Some(id) = engine.endpoint(fd as i32) else { return FORWARD };
    let direction = if kernel::status_flags(fd as i32) & O_ACCMODE == libc::O_RDONLY {
        Direction::In
    } else {
        Direction::Out
    };
    let mut waiting =
        direction.waiting(fd as i32, NEVER, flags as u32 & libc::SPLICE_F_NONBLOCK != 0);
    // SAFETY: the caller's promise.
    let attempt = |_: &mut Handle, fd: i32| unsafe {
        kernel::raw!(SYS_vmsplice, fd, vector, count, flags as u32 | libc::SPLICE_F_NONBLOCK)
    };
    let result = using(engine, id, |engine| until_ready(engine, id, &mut waiting, attempt));
    after_io(engine, result)
}

/// `splice`, `tee` and `copy_file_range`, any of which may move less than it was asked to.
pub unsafe fn splice(engine: &mut Handle, number: i64, args: &Args, from: i32, to: i32) -> isize {
    let (Some(source), Some(sink)) = (engine.endpoint(from), engine.endpoint(to)) else {
        return FORWARD;
    };
    let kind = |engine: &Handle, id| engine.world.descriptors.endpoints[id].kind;
    let is_file = |engine: &Handle, id| matches!(kind(engine, id), Kind::File(_) | Kind::Entropy);
    if is_file(engine, source) && is_file(engine, sink) {
        return files::change(engine, to);
    }
    let mut args = *args;
    let flags = match number {
        libc::SYS_splice => &mut args[5],
        libc::SYS_tee => &mut args[3],
        _ => &mut 0,
    };
    let is_impatient = *flags as u32 & libc::SPLICE_F_NONBLOCK != 0;
    *flags |= libc::SPLICE_F_NONBLOCK as usize;
    let waiting = |engine: &Handle, id, fd, direction: Direction| {
        let timeout = if let Kind::Socket(socket) = kind(engine, id) {
            socket.timeouts[direction as usize]
        } else {
            NEVER
        };
        direction.waiting(fd, timeout, is_impatient)
    };
    let (mut reading, mut writing) =
        (waiting(engine, source, from, Direction::In), waiting(engine, sink, to, Direction::Out));
    let is_ready = |fd, event| if kernel::poll_one(fd, event, 0) == 0 { WOULD_BLOCK } else { 0 };
    let result = using(engine, source, |engine| {
        using(engine, sink, |engine| {
            until_ready(engine, sink, &mut writing, |engine, to| {
                match until_ready(engine, source, &mut reading, |_, from| is_ready(from, POLLIN)) {
                    // SAFETY: the caller's promise.
                    0 => unsafe {
                        let result = kernel::without_blocking(to, number, &args);
                        if matches!(kind(engine, sink), Kind::Socket(_)) {
                            engine.world.descriptors.unsettle(sink);
                        }
                        if matches!(kind(engine, source), Kind::Socket(_)) {
                            engine.world.descriptors.note_room(source);
                        }
                        result
                    },
                    // It is the source that is not ready, so there is no use in waiting for the sink.
                    WOULD_BLOCK => FORWARD,
                    failure => failure,
                }
            })
        })
    });
    files::change(engine, to);
    after_io(engine, if result == FORWARD { WOULD_BLOCK } else { result })
}
