//! Reading and writing where no flag stops the call from blocking: pipes, terminals, eventfd and
//! the like.

use super::transfer::{Direction, rest};
use super::waiting::WOULD_BLOCK;
use super::waiting::after_io;
use super::waiting::until_ready;
use super::waiting::using;
use crate::calls::timers;
use crate::engine::Handle;
use crate::engine::io::{EndpointId, Kind};
use crate::model::{NEVER, Turn};
use crate::sys::arch::syscall;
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
    engine: &mut Handle,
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
    let result = using(engine, id, |engine| match (kind, direction) {
        // A pipe that is ready has room for `PIPE_BUF` bytes, and a blocking write gives it all.
        (Kind::Pipe(_) | Kind::Terminal, Direction::Out)
            if total > PIPE_BUF && waiting.may_block(fd) =>
        {
            let mut done = 0;
            while let Some(piece) = rest(pieces, done) {
                let piece = [iovec { iov_len: piece.iov_len.min(PIPE_BUF), ..piece }];
                match until_ready(engine, id, &mut waiting, |_, fd| attempt(fd, &piece)) {
                    written @ 1.. => done += written as usize,
                    failure if done == 0 => return failure,
                    _ => break,
                }
            }
            done as isize
        }
        (Kind::Timer(alarm), _) => {
            match until_ready(engine, id, &mut waiting, |_, fd| attempt(fd, pieces)) {
                // SAFETY: the kernel has just written eight bytes there.
                8 => unsafe {
                    crate::calls::untyped(timers::report_expiries(engine, alarm, pieces[0]))
                },
                failure => failure,
            }
        }
        _ => until_ready(engine, id, &mut waiting, |_, fd| attempt(fd, pieces)),
    });
    // An eventfd carries wake-ups and no data, so a loop around one is as busy as any other.
    if matches!(kind, Kind::EventFd(_)) && result > 0 {
        engine.turn(Turn::Read);
        return result;
    }
    after_io(engine, result)
}
