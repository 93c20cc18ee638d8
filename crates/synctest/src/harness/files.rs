//! Files that carry text between processes, and past libtest's output capture.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::FileExt;

/// An unnamed file in memory that every writer appends to.
///
/// Unlike a pipe, it never blocks a writer, and its reader need not wait for every process that
/// inherited it.
pub fn memory_file() -> io::Result<File> {
    // SAFETY: the name is a C string, and the call has no other pointer.
    let fd = check(unsafe { libc::memfd_create(c"synctest".as_ptr(), libc::MFD_CLOEXEC) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(fd) };
    // SAFETY: `F_SETFL` takes a number, and changes only this file.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_APPEND) })?;
    Ok(file)
}

/// Empties a [`memory_file`], and returns what it held.
pub fn take_text(file: &File) -> io::Result<String> {
    let mut bytes = vec![0; usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?];
    if !bytes.is_empty() {
        file.read_exact_at(&mut bytes, 0)?;
        file.set_len(0)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Writes a line to `fd` without std's lock, which a stuck thread may hold.
pub fn say(fd: RawFd, text: impl Display) {
    // SAFETY: the file is never dropped, so it only borrows the descriptor.
    let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(fd) });
    // There is nowhere left to report a failure to.
    let _ = file.write_all(format!("{text}\n").as_bytes());
}

/// The result of a libc call that returns -1 and sets `errno`.
pub fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
