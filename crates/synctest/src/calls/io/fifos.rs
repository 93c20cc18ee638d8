//! Opening a FIFO, which waits for its other end: fifo(7).

use super::FORWARD;
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Key};
use crate::sys::arch::Args;
use crate::sys::kernel::{self, error, raw};

/// Whether a writer has opened the FIFO that `fd` reads. With none, `tee` finds the end of file.
fn has_had_writer(fd: i32) -> bool {
    let mut scratch = [-1_i32; 2];
    // SAFETY: the array takes the two descriptors, and `tee` takes no pointers.
    let copied = unsafe {
        raw!(SYS_pipe2, &raw mut scratch, libc::O_CLOEXEC);
        raw!(SYS_tee, fd, scratch[1], 1, libc::SPLICE_F_NONBLOCK)
    };
    scratch.into_iter().for_each(kernel::close);
    copied != 0 || kernel::poll_one(fd, libc::POLLIN, 0) != 0
}

/// Takes over an `openat` that the watchdog found blocked. Like a listener, a FIFO that nobody has
/// opened is not outside by itself.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn open(engine: &mut Handle, &[folder, name, flags, ..]: &Args) -> isize {
    // SAFETY: the kernel has read the name.
    let status = kernel::stat(folder as i32, unsafe { std::ffi::CStr::from_ptr(name as *const _) });
    if status.is_none_or(|status| status.st_mode & libc::S_IFMT != libc::S_IFIFO) {
        return FORWARD;
    }
    let (flags, mut fd) = (flags as i32, error(libc::ENXIO));
    let mut is_over = || {
        if fd == error(libc::ENXIO) {
            // SAFETY: the caller's promise.
            fd = unsafe { raw!(SYS_openat, folder, name, flags | libc::O_NONBLOCK) };
        }
        let is_reader = fd >= 0 && flags & libc::O_ACCMODE == libc::O_RDONLY;
        fd != error(libc::ENXIO) && (!is_reader || has_had_writer(fd as i32))
    };
    let block = Block::new(Wait::Fifo, Key::NONE, Deadline::NONE).rechecked(true);
    if !is_over() && engine.block_until(&block, |_| is_over()) == Some(Waker::Signal) {
        kernel::close(fd as i32);
        return crate::calls::untyped(interrupted(engine, true));
    }
    if fd >= 0 {
        kernel::set_status_flags(fd as i32, flags);
        engine.world.descriptors.forget(fd as i32);
        engine.endpoint(fd as i32);
    }
    fd
}
