//! Opening a FIFO, which waits for its other end: fifo(7).

use super::args::Path;
use crate::calls::Reply;
use crate::calls::Stop::{Failed, Forward};
use crate::calls::reply::from_kernel;
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key};
use crate::sys::{io, kernel};

/// Takes over an `openat` that the watchdog found blocked. Like a listener, a FIFO that nobody has
/// opened is not outside by itself.
pub fn open(handle: &mut Handle, folder: i32, path: Path, flags: i32) -> Reply {
    const NO_READER: Reply = Err(Failed(libc::ENXIO));
    let status = kernel::stat(folder, path.get());
    status.filter(|status| status.st_mode & libc::S_IFMT == libc::S_IFIFO).ok_or(Forward)?;
    let mut opened = NO_READER;
    let mut is_over = || {
        if opened == NO_READER {
            opened = from_kernel(io::open(folder, path.get(), flags | libc::O_NONBLOCK));
        }
        match opened {
            // A writer has it open, or has come and gone.
            Ok(fd) if flags & libc::O_ACCMODE == libc::O_RDONLY => {
                !io::is_at_end(fd as i32) || kernel::poll_one(fd as i32, libc::POLLIN, 0) != 0
            }
            opened => opened != NO_READER,
        }
    };
    let block = Block::new(Wait::Fifo, Key::NONE, Deadline::NONE).rechecked(true);
    while !is_over() {
        // A writer may have come and gone before the signal, and a close would lose what it wrote.
        if handle.block_until(&block, |_| is_over()) == Some(Waker::Signal) && !is_over() {
            // SAFETY: this call opened it, and the program has not been given it.
            opened.into_iter().for_each(|fd| unsafe { kernel::close(fd as i32) });
            return interrupted(handle, true);
        }
    }
    let fd = opened? as i32;
    kernel::set_status_flags(fd, flags);
    handle.descriptors().forget(fd);
    handle.endpoint(fd);
    opened
}
