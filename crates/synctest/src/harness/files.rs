//! Files that carry bytes between processes, and past libtest's output capture.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// A file in memory that every writer appends to. It needs no folder, and ends with this process.
///
/// Unlike a pipe, it never blocks a writer, and its reader need not wait for every process that
/// inherited it.
pub struct SharedFile {
    file: File,
    read: u64,
}

impl SharedFile {
    /// An empty file.
    pub fn new() -> io::Result<Self> {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name is a C string, and the call has no other pointer.
        let fd = check(unsafe { libc::memfd_create(c"synctest".as_ptr(), flags) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let file = unsafe { File::from_raw_fd(fd) };
        // SAFETY: `F_SETFL` takes a number, and changes only this file.
        check(unsafe { libc::fcntl(fd, libc::F_SETFL, libc::O_APPEND) })?;
        Ok(Self { file, read: 0 })
    }

    /// A file that holds `contents`, which nobody can change.
    pub fn sealed(contents: &[u8]) -> io::Result<Self> {
        let mut shared = Self::new()?;
        shared.file.write_all(contents)?;
        let seals = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK;
        // SAFETY: `F_ADD_SEALS` takes a number, and changes only this file.
        check(unsafe { libc::fcntl(shared.descriptor(), libc::F_ADD_SEALS, seals) })?;
        Ok(shared)
    }

    /// Its descriptor in this process.
    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// The name by which other processes open it.
    pub fn path(&self) -> PathBuf {
        path_of(std::process::id(), self.descriptor())
    }

    /// A handle for a child's standard output or error.
    pub fn writer(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// What has been appended since the last read.
    pub fn read_new(&mut self) -> io::Result<Vec<u8>> {
        // A program that opens /dev/stdout to write empties the file.
        let length = self.file.metadata()?.len();
        let from = if length < self.read { 0 } else { self.read };
        let mut bytes = vec![0; usize::try_from(length - from).map_err(io::Error::other)?];
        let count = if bytes.is_empty() { 0 } else { self.file.read_at(&mut bytes, from)? };
        bytes.truncate(count);
        self.read = from + count as u64;
        Ok(bytes)
    }

    /// Reads what is new, and empties the file.
    pub fn take(&mut self) -> io::Result<Vec<u8>> {
        let bytes = self.read_new()?;
        if std::mem::take(&mut self.read) > 0 {
            self.file.set_len(0)?;
        }
        Ok(bytes)
    }
}

/// The name of a descriptor of `process`. Only a process that may inspect that one can open it
/// (proc_pid_fd(5)), so no other user can.
pub fn path_of(process: u32, descriptor: RawFd) -> PathBuf {
    format!("/proc/{process}/fd/{descriptor}").into()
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
