//! Files in memory that other processes open by name.

use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// A file that needs no folder and ends with this process. Only a process that may inspect this
/// one can open it (proc_pid_fd(5)), so no other user can.
pub struct SharedFile {
    file: File,
    read: u64,
}

impl SharedFile {
    /// An empty file, for others to append to.
    pub fn new() -> io::Result<Self> {
        let file = memfd_create(c"synctest", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(Self { file: file.into(), read: 0 })
    }

    /// A file that holds `contents`, which nobody can change.
    pub fn sealed(contents: &[u8]) -> io::Result<Self> {
        let mut shared = Self::new()?;
        shared.file.write_all(contents)?;
        let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK;
        fcntl(&shared.file, FcntlArg::F_ADD_SEALS(seals))?;
        Ok(shared)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()).into()
    }

    /// A handle for a child's standard output or error.
    pub fn writer(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// What has been appended since the last call.
    pub fn read_new(&mut self) -> io::Result<Vec<u8>> {
        // A program that opens /dev/stdout to write empties the file.
        let length = self.file.metadata()?.len();
        let from = if length < self.read { 0 } else { self.read };
        let mut bytes = vec![0; usize::try_from(length - from).map_err(io::Error::other)?];
        let count = self.file.read_at(&mut bytes, from)?;
        bytes.truncate(count);
        self.read = from + count as u64;
        Ok(bytes)
    }
}
