//! Moving data where no flag stops the call from blocking: pipes, terminals, eventfd and the like,
//! and splice(2).

use super::transfer::{Direction, rest};
use super::waiting::WOULD_BLOCK;
use super::{FORWARD, files, timers};
use crate::engine::Engine;
use crate::engine::world::{EndpointId, Kind};
use crate::model::{NEVER, Turn};
use crate::sys::arch::{Args, syscall};
use crate::sys::kernel;
use libc::{O_ACCMODE, O_NONBLOCK, PIPE_BUF, POLLIN, POLLOUT, iovec};

/// Whether the call would wait, as against fail or succeed at once.
fn would_block(fd: i32, direction: Direction) -> bool {
    let (event, wrong_mode) = match direction {
        Direction::In => (POLLIN, libc::O_WRONLY),
        Direction::Out => (POLLOUT, libc::O_RDONLY),
    };
    kernel::poll_one(fd, event, 0) == 0 && {
        let flags = kernel::status_flags(fd);
        flags & O_NONBLOCK == 0 && flags & O_ACCMODE != wrong_mode
    }
}

pub unsafe fn transfer(
    engine: &mut Engine,
    direction: Direction,
    id: EndpointId,
    pieces: &[iovec],
) -> isize {
    let endpoint = &engine.world.descriptors.endpoints[id];
    let (kind, fd) = (endpoint.kind, endpoint.fd);
    let mut waiting = direction.waiting(fd, NEVER, false);
    let number = if direction == Direction::In { libc::SYS_readv } else { libc::SYS_writev };
    let attempt = |fd: i32, pieces: &[iovec]| {
        let args = kernel::args!(fd, pieces.as_ptr(), pieces.len());
        // SAFETY: each piece is as long as it states.
        unsafe {
            match kind {
                // Other processes use these too, and must not find them non-blocking.
                Kind::Pipe(_) | Kind::Terminal if would_block(fd, direction) => WOULD_BLOCK,
                Kind::Pipe(_) | Kind::Terminal => syscall(number, &args),
                _ => kernel::without_blocking(fd, number, &args),
            }
        }
    };
    let total = pieces.iter().fold(0, |total: usize, piece| total.saturating_add(piece.iov_len));
    let result = engine.using(id, |engine| match (kind, direction) {
        // A pipe that is ready has room for `PIPE_BUF` bytes, and a blocking write gives it all.
        (Kind::Pipe(_) | Kind::Terminal, Direction::Out)
            if total > PIPE_BUF && waiting.may_block(fd) =>
        {
            let mut done = 0;
            while let Some(piece) = rest(pieces, done) {
                let piece = [iovec { iov_len: piece.iov_len.min(PIPE_BUF), ..piece }];
                match engine.until_ready(id, &mut waiting, |_, fd| attempt(fd, &piece)) {
                    written @ 1.. => done += written as usize,
                    failure if done == 0 => return failure,
                    _ => break,
                }
            }
            done as isize
        }
        (Kind::Timer(alarm), _) => {
            match engine.until_ready(id, &mut waiting, |_, fd| attempt(fd, pieces)) {
                // SAFETY: the kernel has just written eight bytes there.
                8 => unsafe { timers::report_expiries(engine, alarm, pieces[0]) },
                failure => failure,
            }
        }
        _ => engine.until_ready(id, &mut waiting, |_, fd| attempt(fd, pieces)),
    });
    // An eventfd carries wake-ups and no data, so a loop around one is as busy as any other.
    if matches!(kind, Kind::EventFd(_)) && result > 0 {
        engine.turn(Turn::Read);
        return result;
    }
    engine.after_io(result)
}

/// A blocking `sendfile` to a socket sends all that it was asked to.
pub unsafe fn send_file(engine: &mut Engine, &[to, from, offset, count, ..]: &Args) -> isize {
    let wants_all = super::sockets::find(engine, to).is_some()
        && kernel::status_flags(to as i32) & O_NONBLOCK == 0;
    let mut done = 0;
    loop {
        let args = kernel::args!(to, from, offset, count - done);
        // SAFETY: the caller's promise.
        match unsafe { splice(engine, super::number::SYS_sendfile, &args, from as i32, to as i32) }
        {
            sent @ 1.. if wants_all && done + (sent as usize) < count => done += sent as usize,
            sent @ 1.. => return done as isize + sent,
            failure => return if done == 0 { failure } else { done as isize },
        }
    }
}

/// `vmsplice`, which reads or writes as its pipe allows.
pub unsafe fn splice_memory(engine: &mut Engine, &[fd, vector, count, flags, ..]: &Args) -> isize {
    let Some(id) = engine.world.endpoint(fd as i32) else { return FORWARD };
    let direction = if kernel::status_flags(fd as i32) & O_ACCMODE == libc::O_RDONLY {
        Direction::In
    } else {
        Direction::Out
    };
    let mut waiting =
        direction.waiting(fd as i32, NEVER, flags as u32 & libc::SPLICE_F_NONBLOCK != 0);
    // SAFETY: the caller's promise.
    let attempt = |_: &mut Engine, fd: i32| unsafe {
        kernel::raw!(SYS_vmsplice, fd, vector, count, flags as u32 | libc::SPLICE_F_NONBLOCK)
    };
    let result = engine.using(id, |engine| engine.until_ready(id, &mut waiting, attempt));
    engine.after_io(result)
}

/// `splice`, `tee` and `copy_file_range`, any of which may move less than it was asked to.
pub unsafe fn splice(engine: &mut Engine, number: i64, args: &Args, from: i32, to: i32) -> isize {
    let (Some(source), Some(sink)) = (engine.world.endpoint(from), engine.world.endpoint(to))
    else {
        return FORWARD;
    };
    let kind = |engine: &Engine, id| engine.world.descriptors.endpoints[id].kind;
    let is_file = |engine: &Engine, id| matches!(kind(engine, id), Kind::File(_) | Kind::Entropy);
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
    let waiting = |engine: &Engine, id, fd, direction: Direction| {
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
    let result = engine.using(source, |engine| {
        engine.using(sink, |engine| {
            engine.until_ready(sink, &mut writing, |engine, to| {
                match engine.until_ready(source, &mut reading, |_, from| is_ready(from, POLLIN)) {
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
    engine.after_io(if result == FORWARD { WOULD_BLOCK } else { result })
}
