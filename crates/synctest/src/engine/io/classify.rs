//! Finds out what a descriptor is, when the bubble did not see it being made.

use super::descriptors::{Descriptors, EndpointId, Kind};
use super::files::Inode;
use super::note_close;
use crate::heap::List;
use crate::sys::kernel::{self, raw};

/// From the kernel's `devices.txt`.
const MEMORY_DEVICES: u32 = 1;
const RANDOM_DEVICES: [u32; 2] = [8, 9];

fn is_terminal(fd: i32) -> bool {
    let mut settings = [0_u8; 64];
    // SAFETY: the buffer is larger than the kernel's `termios`.
    unsafe { raw!(SYS_ioctl, fd, libc::TCGETS, &raw mut settings) == 0 }
}

impl Descriptors {
    /// glibc opens and closes sockets of its own, as for a name lookup, without passing a symbol.
    pub fn forget_closed_sockets(&mut self) {
        let endpoints = self.endpoints.iter().map(|(_, endpoint)| endpoint);
        let has_gone =
            |fd, inode| kernel::stat(fd, c"").is_none_or(|status| Inode::of(&status) != inode);
        let gone: List<i32> = endpoints
            .filter(|endpoint| endpoint.found_as.is_some_and(|inode| has_gone(endpoint.fd, inode)))
            .map(|endpoint| endpoint.fd)
            .collect();
        for &fd in gone.iter() {
            note_close(fd);
            self.forget(fd);
        }
    }

    /// `None` if the descriptor is not open.
    #[cold]
    pub fn classify(&mut self, fd: i32, has_children: impl FnOnce() -> bool) -> Option<EndpointId> {
        let status = kernel::stat(fd, c"").filter(|_| fd >= 0)?;
        let (inode, device) = (Inode::of(&status), status.st_rdev);
        let kind = match status.st_mode & libc::S_IFMT {
            libc::S_IFSOCK => {
                let id = self.add_unknown_socket(fd, has_children());
                self.endpoints[id].found_as = Some(inode);
                return Some(id);
            }
            libc::S_IFIFO => Kind::Pipe(inode),
            libc::S_IFCHR if libc::major(device) == MEMORY_DEVICES => {
                if RANDOM_DEVICES.contains(&libc::minor(device)) {
                    Kind::Entropy
                } else {
                    Kind::File(None)
                }
            }
            libc::S_IFCHR if is_terminal(fd) => Kind::Terminal,
            libc::S_IFBLK => Kind::File(None),
            // Newer kernels give anonymous inodes this type too, but no links to a folder or size.
            libc::S_IFREG | libc::S_IFDIR | libc::S_IFLNK if !is_anonymous(fd, &status) => {
                Kind::File(Some(inode))
            }
            _ => Kind::Other,
        };
        let id = self.add(fd, kind);
        if matches!(kind, Kind::File(_) | Kind::Entropy) {
            return Some(id);
        }
        let other_end = self.endpoints.iter().find(|(_, other)| {
            other.peer.is_none()
                && matches!(other.kind, Kind::Pipe(same) if same == inode)
                && (kernel::status_flags(other.fd) ^ kernel::status_flags(fd)) & libc::O_ACCMODE
                    != 0
        });
        match other_end.map(|(peer, _)| peer) {
            Some(peer) => self.pair(id, peer),
            None => self.set_outside(id, true),
        }
        Some(id)
    }
}

fn is_anonymous(fd: i32, status: &libc::stat) -> bool {
    const ANON_INODE_FS_MAGIC: i64 = 0x0904_1934;
    const PID_FS_MAGIC: i64 = 0x5049_4446;
    let mut filesystem = [0_i64; 16];
    // SAFETY: the buffer is larger than a `statfs`, which starts with the type.
    status.st_size == 0
        && unsafe { raw!(SYS_fstatfs, fd, &raw mut filesystem) } == 0
        && matches!(filesystem[0], ANON_INODE_FS_MAGIC | PID_FS_MAGIC)
}
