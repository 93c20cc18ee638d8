//! Changes to the machine code of the running program.

mod image;
mod names;
pub mod points;
mod room;

pub use names::Role;
pub use room::Room;

use super::kernel::raw;

/// The process's memory as a debugger writes it, which works on code and on a sealed mapping.
pub struct Memory(i32);

impl Memory {
    pub fn open() -> Option<Self> {
        let flags = libc::O_WRONLY | libc::O_CLOEXEC;
        // SAFETY: the path ends in NUL.
        let fd = unsafe { raw!(SYS_openat, libc::AT_FDCWD, c"/proc/self/mem".as_ptr(), flags) };
        (fd >= 0).then(|| Self(fd as i32))
    }

    /// # Safety
    /// The program means the same with these bytes there, and no thread can run a part of them.
    pub unsafe fn write(&self, address: usize, bytes: &[u8]) -> Option<()> {
        // SAFETY: the bytes are as long as stated, and the caller answers for the place.
        let written = unsafe { raw!(SYS_pwrite64, self.0, bytes.as_ptr(), bytes.len(), address) };
        (written == bytes.len() as isize).then_some(())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { super::kernel::close(self.0) };
    }
}
