//! Finds out what a descriptor is, when the bubble did not see it being made.

use super::descriptors::{Descriptors, EndpointId};
use super::files::Inode;
use super::kind::Kind;
use super::note_close;
use crate::heap::List;
use crate::sys::{io, kernel, timers};

/// From the kernel's `devices.txt`.
const MEMORY_DEVICES: u32 = 1;
const RANDOM_DEVICES: [u32; 2] = [8, 9];
/// From `linux/magic.h`.
const ANON_INODE_FS_MAGIC: i64 = 0x0904_1934;
const PID_FS_MAGIC: i64 = 0x5049_4446;
const PIPEFS_MAGIC: i64 = 0x5049_5045;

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
        let id = match status.st_mode & libc::S_IFMT {
            libc::S_IFSOCK => self.add_unknown_socket(fd, has_children()),
            libc::S_IFIFO => self.add_unknown_pipe(fd, Inode::of(&status)),
            _ => match kind_of(fd, &status) {
                Kind::Other => self.add(fd, self.kind_from_tree(fd).unwrap_or(Kind::Other)),
                kind => self.add(fd, kind),
            },
        };
        let endpoint = &mut self.endpoints[id];
        endpoint.found_as = (!endpoint.kind.is_file()).then(|| Inode::of(&status));
        self.has_shared_state |= matches!(endpoint.kind, Kind::Epoll);
        // A real timer was running during every jump so far.
        if matches!(endpoint.kind, Kind::Other)
            && timers::descriptor_setting(fd).is_some_and(|setting| setting.is_armed())
        {
            endpoint.expected_since = Some(0);
        }
        endpoint.is_output = matches!(fd, libc::STDOUT_FILENO | libc::STDERR_FILENO);
        Some(id)
    }

    /// A FIFO is the bubble's once it has both ends. A pipe from elsewhere never is, since whoever
    /// made it may have both too.
    fn add_unknown_pipe(&mut self, fd: i32, inode: Inode) -> EndpointId {
        let name = (io::filesystem(fd) != PIPEFS_MAGIC).then_some(inode);
        let id = self.add(fd, Kind::Pipe(name));
        let mode = |fd| kernel::status_flags(fd) & libc::O_ACCMODE;
        let other_end = self.endpoints.iter().find(|(_, other)| {
            other.peer.is_none() && other.kind.name() == Some(inode) && mode(other.fd) != mode(fd)
        });
        match other_end.map(|(peer, _)| peer) {
            Some(peer) => {
                self.pair(id, peer);
                self.contact.forget_name(inode);
            }
            None => self.set_outside(id, true),
        }
        id
    }

    /// Adds a message queue that has just been opened. It is the bubble's if the bubble made it.
    pub fn add_queue(&mut self, fd: i32, is_new: bool) {
        let Some(inode) = kernel::stat(fd, c"").map(|status| Inode::of(&status)) else { return };
        if is_new {
            self.queues.push(inode);
        }
        let id = self.add(fd, Kind::Queue(inode));
        self.set_outside(id, !self.queues.contains(&inode));
    }
}

fn kind_of(fd: i32, status: &libc::stat) -> Kind {
    let (major, minor) = (libc::major(status.st_rdev), libc::minor(status.st_rdev));
    // Newer kernels give anonymous inodes the type of a regular file.
    let is_anonymous =
        || status.st_size == 0 && matches!(io::filesystem(fd), ANON_INODE_FS_MAGIC | PID_FS_MAGIC);
    match status.st_mode & libc::S_IFMT {
        libc::S_IFCHR if major == MEMORY_DEVICES && RANDOM_DEVICES.contains(&minor) => {
            Kind::Entropy
        }
        libc::S_IFCHR if major == MEMORY_DEVICES => Kind::File(None),
        libc::S_IFCHR if io::is_terminal(fd) => Kind::Terminal,
        libc::S_IFBLK => Kind::File(None),
        libc::S_IFREG | libc::S_IFDIR | libc::S_IFLNK if !is_anonymous() => {
            Kind::File(Some(Inode::of(status)))
        }
        _ if io::filesystem(fd) == PID_FS_MAGIC => Kind::Process,
        _ => Kind::Other,
    }
}
