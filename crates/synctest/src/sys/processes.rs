//! What the kernel says about other processes, and memory that is shared with them.

use super::children;
use super::kernel::{self, error, raw};
use super::tasks;
use crate::model::Stamp;
use std::io::Write;
use std::sync::atomic::AtomicU32;

pub fn parent_id() -> i32 {
    // SAFETY: takes no arguments.
    unsafe { raw!(SYS_getppid) as i32 }
}

fn open_pidfd(process: i32) -> isize {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_pidfd_open, process) }
}

/// Whether [`has_ended`] works on this machine. It needs Linux 5.3.
pub fn can_watch() -> bool {
    let fd = open_pidfd(kernel::process_id());
    // SAFETY: it has just been opened, or is negative.
    unsafe { kernel::close(fd as i32) };
    fd >= 0
}

/// Waits up to `timeout` for a process to end. If it has, its descriptors have been closed and its
/// parent has been signalled.
pub fn has_ended(process: i32, timeout: u64) -> bool {
    let fd = open_pidfd(process);
    if fd < 0 {
        // Kernels differ in what they say of a process that is just being reaped.
        return process > 0 && [libc::ESRCH, libc::ENOENT, libc::EINVAL].map(error).contains(&fd);
    }
    let has_ended = kernel::poll_one(fd as i32, libc::POLLIN, timeout) != 0;
    // SAFETY: it was opened above.
    unsafe { kernel::close(fd as i32) };
    if has_ended {
        // The kernel shows the end and sends the signals under one lock, which any wait takes.
        children::has_zombie();
    }
    has_ended
}

/// Whether a signal has stopped every thread of the process. A debugger's stop is another state.
pub fn is_stopped(process: i32) -> bool {
    let state = |thread| tasks::state(format_args!("{process}/task/{thread}"));
    matches!(state(process), Some(b'T' | b'Z'))
        && tasks::list(format_args!("{process}/task")).is_some_and(|threads| {
            threads.iter().any(|&thread| state(thread) == Some(b'T'))
                && threads.iter().all(|&thread| matches!(state(thread), Some(b'T' | b'Z')))
        })
}

/// Whether the process leads a session, or has gone so that nobody can tell.
pub fn may_lead_session(process: i32) -> bool {
    // SAFETY: takes no pointers.
    let session = unsafe { raw!(SYS_getsid, process) } as i32;
    session == process || session < 0
}

/// A fork that runs no handlers, and that no wait of the program's sees. Gives the kernel's result.
///
/// # Safety
/// The child uses nothing of libc's, and nothing that another thread may have been changing.
pub unsafe fn fork_quietly() -> isize {
    // SAFETY: the caller's promise. With no flags, the child has a copy of this stack.
    unsafe { raw!(SYS_clone, 0) }
}

pub fn kill(process: i32, signal: i32) {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_kill, process, signal) };
}

/// The start of a process's command line, with spaces between its words and no folder before the first.
pub fn command_of(process: i32, buffer: &mut [u8]) -> &[u8] {
    let length = kernel::read_proc_bytes(format_args!("{process}/cmdline"), buffer).len();
    let line = &mut buffer[..length];
    let program = line.split(|&byte| byte == 0 || byte == b' ').next().unwrap_or_default();
    let start = program.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    line.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b' ');
    line[start..].trim_ascii_end()
}

/// Whether the process has a lock on that file, through any of its descriptors: proc_pid_fdinfo(5).
pub fn has_lock(process: i32, is_file: impl Fn(&libc::stat) -> bool) -> bool {
    let descriptors = tasks::list(format_args!("{process}/fd")).unwrap_or_default();
    descriptors.iter().any(|fd| {
        let mut path = [0; 64];
        write!(&mut path[..63], "/proc/{process}/fd/{fd}").expect("paths under /proc are short");
        let path = std::ffi::CStr::from_bytes_until_nul(&path).unwrap_or_default();
        kernel::stat(libc::AT_FDCWD, path).is_some_and(|status| is_file(&status))
            && kernel::read_proc(format_args!("{process}/fdinfo/{fd}"), &mut [0; 256])
                .contains("lock:")
    })
}

/// A file of `size` zeros that has no name, so that only those who are given it can reach it.
pub fn new_memory(size: usize) -> i32 {
    // SAFETY: the name ends in NUL, and the descriptor is this function's own.
    unsafe {
        let fd = raw!(SYS_memfd_create, c"synctest".as_ptr(), libc::MFD_CLOEXEC) as i32;
        if raw!(SYS_fchmod, fd, 0) == 0 && raw!(SYS_ftruncate, fd, size) == 0 {
            return fd;
        }
        kernel::close(fd);
    }
    -1
}

/// Maps the start of such a file for the rest of the process, and keeps it out of core dumps.
pub fn map(fd: i32, size: usize) -> Option<usize> {
    kernel::stat(fd, c"").filter(|status| status.st_size as usize >= size)?;
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new mapping disturbs nothing.
    unsafe {
        let address = raw!(SYS_mmap, 0, size, protection, libc::MAP_SHARED, fd, 0);
        raw!(SYS_madvise, address, size, libc::MADV_DONTDUMP);
        (address > 0).then_some(address as usize)
    }
}

/// Sleeps while a word of shared memory holds `expected`. Returns whether the time has run out.
pub fn sleep_on(word: &AtomicU32, expected: u32, timeout: u64) -> bool {
    let limit = Stamp::from_nanos(timeout);
    // SAFETY: the word is borrowed, and the limit is a `timespec`.
    let result =
        unsafe { raw!(SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, &raw const limit) };
    result == error(libc::ETIMEDOUT)
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe { raw!(SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

pub fn new_eventfd() -> i32 {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_eventfd2, 0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) as i32 }
}

/// Returns whether the descriptor is open.
pub fn set_inheritable(fd: i32, is_inheritable: bool) -> bool {
    let flags = if is_inheritable { 0 } else { libc::FD_CLOEXEC };
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_fcntl, fd, libc::F_SETFD, flags) == 0 }
}

/// The limit on the process's address space.
pub fn address_limit() -> u64 {
    let mut limits = [u64::MAX; 2];
    // SAFETY: the result is an `rlimit`, which is those two words.
    unsafe { raw!(SYS_prlimit64, 0, libc::RLIMIT_AS, 0, &raw mut limits) };
    limits[0]
}
