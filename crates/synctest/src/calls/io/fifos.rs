//! Opening a FIFO, which waits for its other end: fifo(7).

use super::args::Path;
use crate::calls::Reply;
use crate::calls::Stop::Forward;
use crate::calls::reply::from_kernel;
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::engine::life::{finish_opening, start_opening};
use crate::engine::running::holding;
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Deadline, Key};
use crate::sys::net::Owned;
use crate::sys::{io, kernel};

/// Takes over an `openat` that the watchdog found blocked. Like a listener, a FIFO that nobody has
/// opened is not outside by itself.
pub fn open(handle: &mut Handle, folder: i32, path: Path, flags: i32, mode: u32) -> Reply {
    let status = kernel::stat(folder, path.get());
    status.filter(|status| status.st_mode & libc::S_IFMT == libc::S_IFIFO).ok_or(Forward)?;
    let hold = hold_for(folder, path);
    let opening = start_opening(handle, (folder, path.get()), flags, mode).ok_or(Forward)?;
    let block = Block::new(Wait::Fifo, Key::NONE, Deadline::NONE).rechecked(true);
    let mut waker = None;
    while waker != Some(Waker::Signal) && opening.is_waiting() {
        let wait = |handle: &mut Handle| handle.block_until(&block, |_| !opening.is_waiting());
        waker = holding(handle, hold, wait);
    }
    let Some(result) = finish_opening(opening) else {
        return if waker == Some(Waker::Signal) { interrupted(handle, true) } else { Err(Forward) };
    };
    let fd = from_kernel(result)?;
    handle.descriptors().forget(fd as i32);
    handle.endpoint(fd as i32);
    Ok(fd)
}

/// A call that sleeps on a FUSE file system may only be waiting for its server.
fn hold_for(folder: i32, path: Path) -> Option<Hold> {
    // It has the number that the FIFO is about to get.
    let found = Owned(io::open(folder, path.get(), libc::O_PATH | libc::O_CLOEXEC) as i32);
    (io::filesystem(found.0) == libc::FUSE_SUPER_MAGIC).then_some(Hold::Pipe(found.0))
}
