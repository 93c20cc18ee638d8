//! POSIX message queues, which Linux makes descriptors: mq_overview(7).

use super::transfer::Direction;
use super::waiting::WOULD_BLOCK;
use super::waiting::after_io;
use super::waiting::until_ready;
use super::waiting::using;
use super::{FORWARD, given};
use crate::calls::waiting::is_valid;
use crate::engine::Handle;
use crate::model::{NEVER, Scale, Stamp};
use crate::sys::arch::{Args, syscall};
use crate::sys::kernel::{self, error};

/// `mq_timedreceive` and `mq_timedsend`.
pub unsafe fn transfer(
    engine: &mut Handle,
    direction: Direction,
    number: i64,
    args: &Args,
) -> isize {
    // SAFETY: the fifth argument is null or a `timespec`.
    let (fd, limit) = (args[0] as i32, unsafe { given::<Stamp>(args[4]) });
    let Some(id) = engine.endpoint(fd).filter(|_| limit.is_none_or(is_valid)) else {
        return FORWARD;
    };
    let time = &engine.model.time;
    let timeout = limit.map_or(NEVER, |limit| {
        time.until(Scale::Calendar, limit).at.saturating_sub(engine.model.now())
    });
    let (mut waiting, long_ago) = (direction.waiting(fd, timeout, timeout == 0), Stamp::default());
    // SAFETY: the caller's promise.
    let attempt = |_: &mut Handle, fd: i32| match unsafe {
        syscall(number, &kernel::args!(fd, args[1], args[2], args[3], &raw const long_ago))
    } {
        result if result == error(libc::ETIMEDOUT) => WOULD_BLOCK,
        result => result,
    };
    let result = using(engine, id, |engine| until_ready(engine, id, &mut waiting, attempt));
    match after_io(engine, result) {
        WOULD_BLOCK if kernel::status_flags(fd) & libc::O_NONBLOCK == 0 => error(libc::ETIMEDOUT),
        result => result,
    }
}
