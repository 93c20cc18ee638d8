//! The kernel threads of this process, as `/proc/self/task` shows them.

use super::arch::Args;
use super::kernel::{self, raw};
use super::net::Owned;
use crate::heap::List;
use crate::model::Stamp;
use std::fmt::Arguments;
use std::io::Write;

fn open(path: Arguments<'_>) -> Option<i32> {
    let mut name = [0; 64];
    write!(&mut name[..63], "/proc/{path}").ok()?;
    let flags = libc::O_RDONLY | libc::O_CLOEXEC;
    // SAFETY: the name ends in NUL.
    let fd = unsafe { raw!(SYS_openat, libc::AT_FDCWD, name.as_ptr(), flags) } as i32;
    (fd >= 0).then_some(fd)
}

/// Reads something under `/proc` to its end with `read` or `getdents64`, and gives `take` each piece.
fn read_all(path: Arguments<'_>, number: i64, mut take: impl FnMut(&[u8])) -> Option<()> {
    let (fd, mut buffer) = (open(path)?, [0_u8; 2048]);
    loop {
        let args = kernel::args!(fd, buffer.as_mut_ptr(), buffer.len());
        // SAFETY: both calls fill a buffer, which is as long as stated.
        match unsafe { super::arch::syscall(number, &args) } {
            length @ 1.. => take(&buffer[..length as usize]),
            end => {
                // SAFETY: it was opened above.
                unsafe { kernel::close(fd) };
                return (end == 0).then_some(());
            }
        }
    }
}

/// The numbers in a file that ends each with a space.
pub fn read_numbers(path: Arguments<'_>) -> Option<List<i32>> {
    let (mut numbers, mut number) = (List::new(), 0);
    read_all(path, libc::SYS_read, |piece| {
        for byte in piece {
            match byte {
                b'0'..=b'9' => number = number * 10 + i32::from(byte - b'0'),
                _ => numbers.push(std::mem::take(&mut number)),
            }
        }
    })?;
    Some(numbers)
}

/// The id of each thread, oldest first.
pub fn all() -> Option<List<i32>> {
    list(format_args!("self/task"))
}

/// The entries of a folder under `/proc` that are numbers.
pub fn list(folder: Arguments<'_>) -> Option<List<i32>> {
    // Offsets in `struct linux_dirent64`.
    const LENGTH: usize = 16;
    const NAME: usize = 19;
    let mut threads = List::new();
    read_all(folder, libc::SYS_getdents64, |mut entries| {
        while !entries.is_empty() {
            let name = std::ffi::CStr::from_bytes_until_nul(&entries[NAME..]);
            if let Some(id) = name.ok().and_then(|name| name.to_str().ok()?.parse().ok()) {
                threads.push(id);
            }
            entries = &entries[u16::from_ne_bytes([entries[LENGTH], entries[LENGTH + 1]]).into()..];
        }
    })?;
    Some(threads)
}

/// Whether the thread is a zombie, as a main thread is that has ended before the others.
pub fn has_exited(thread: i32) -> bool {
    state(format_args!("self/task/{thread}")) == Some(b'Z')
}

/// The letter for the state of the thread with this folder under `/proc`: proc_pid_stat(5).
pub fn state(folder: Arguments<'_>) -> Option<u8> {
    state_in(kernel::read_proc_bytes(format_args!("{folder}/stat"), &mut [0; 64]))
}

/// Opens the file from which [`read_state`] reads a thread's state.
pub fn open_state(thread: i32) -> Owned {
    Owned(open(format_args!("self/task/{thread}/stat")).unwrap_or(-1))
}

pub fn read_state(fd: i32) -> Option<u8> {
    let mut buffer = [0; 64];
    // SAFETY: the buffer is as long as stated.
    let length = unsafe { raw!(SYS_pread64, fd, buffer.as_mut_ptr(), buffer.len(), 0) };
    state_in(&buffer[..length.max(0) as usize])
}

fn state_in(line: &[u8]) -> Option<u8> {
    // The state follows the name, which may have any bytes in it.
    line.get(line.iter().rposition(|&byte| byte == b')')? + 2).copied()
}

/// Whether two threads have the same name.
pub fn has_same_name(thread: i32, other: i32) -> bool {
    let (mut first, mut second) = ([0; 17], [0; 17]);
    kernel::read_proc(format_args!("self/task/{thread}/comm"), &mut first)
        == kernel::read_proc(format_args!("self/task/{other}/comm"), &mut second)
}

pub enum Activity {
    /// It runs or could run, or it has just ended.
    Running,
    /// It is blocked in this system call.
    Blocked(i64, Args),
    /// This process may not look.
    Unknown,
}

/// Reads proc_pid_syscall(5).
pub fn activity(thread: i32) -> Activity {
    let mut buffer = [0; 256];
    let line = kernel::read_proc(format_args!("self/task/{thread}/syscall"), &mut buffer);
    if line.is_empty() && cpu_time(thread).is_some() {
        return Activity::Unknown;
    }
    let mut words = line.split_ascii_whitespace();
    let Some(number @ 0..) = words.next().and_then(|word| word.parse().ok()) else {
        return Activity::Running;
    };
    // A thread that has been woken shows its call until the CPU that is to run it has heard of that.
    // In a virtual machine this can take milliseconds. Its state changes at once. One that waits for a
    // page or for a lock of the kernel's goes on by itself, whatever its call.
    if matches!(state(format_args!("self/task/{thread}")), Some(b'R' | b'D')) {
        return Activity::Running;
    }
    let mut values =
        words.flat_map(|word| usize::from_str_radix(word.trim_start_matches("0x"), 16));
    Activity::Blocked(number, std::array::from_fn(|_| values.next().unwrap_or(0)))
}

/// The nanoseconds that a thread has run for, unless it has ended.
pub fn cpu_time(thread: i32) -> Option<u64> {
    // This is how pthread_getcpuclockid(3) makes a clock's id.
    let (clock, mut time) = (!thread << 3 | 6, Stamp::default());
    // SAFETY: a `Stamp` is laid out as a `timespec`.
    (unsafe { raw!(SYS_clock_gettime, clock, &raw mut time) } == 0).then(|| time.span())
}

/// The descriptors in an epoll instance.
pub fn epoll_members(epoll: i32) -> Option<List<i32>> {
    let mut text = List::new();
    let keep = |piece: &[u8]| piece.iter().for_each(|&byte| text.push(byte));
    read_all(format_args!("self/fdinfo/{epoll}"), libc::SYS_read, keep)?;
    let members = str::from_utf8(&text).ok()?.lines().filter_map(|line| line.strip_prefix("tfd:"));
    members.map(|member| member.split_ascii_whitespace().next()?.parse().ok()).collect()
}

/// Whether the path at that address, which another thread is opening, names a FIFO.
pub fn is_fifo(folder: i32, path: usize) -> bool {
    // SAFETY: the status is plain data with room for the result, and the kernel checks the address.
    unsafe {
        let mut status: libc::stat = kernel::zeroed();
        raw!(SYS_newfstatat, folder, path, &raw mut status, 0);
        status.st_mode & libc::S_IFMT == libc::S_IFIFO
    }
}

/// Whether nothing comes on this descriptor unless a process sends it, and nobody owes it an answer.
/// That is so for an eventfd, a listener, a socket whose peer is this process, and netlink.
pub fn is_unprompted(fd: i32) -> bool {
    let option = |name| {
        // The longest of these options is a `ucred`, which starts with a process id.
        let (mut value, mut length) = ([0_i32; 3], 12_u32);
        // SAFETY: the value is as long as stated.
        unsafe {
            raw!(SYS_getsockopt, fd, libc::SOL_SOCKET, name, &raw mut value, &raw mut length)
        };
        value[0]
    };
    option(libc::SO_ACCEPTCONN) != 0
        || option(libc::SO_DOMAIN) == libc::AF_NETLINK
        || option(libc::SO_PEERCRED) == kernel::process_id()
        || kernel::read_proc(format_args!("self/fdinfo/{fd}"), &mut [0; 256])
            .contains("eventfd-count")
}
