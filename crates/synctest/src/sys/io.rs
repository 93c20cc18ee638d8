//! System calls on descriptors that the engine makes for itself.

use super::kernel::{self, error, raw};
use super::net::Owned;
use crate::heap::List;
use crate::model::Stamp;
use std::io::Write;
use std::mem::MaybeUninit;

/// Runs `call` with `fd` non-blocking.
pub fn without_blocking<T>(fd: i32, call: impl FnOnce() -> T) -> T {
    let flags = kernel::status_flags(fd);
    let blocks = flags & libc::O_NONBLOCK == 0;
    if blocks {
        kernel::set_status_flags(fd, flags | libc::O_NONBLOCK);
    }
    let result = call();
    if blocks {
        kernel::set_status_flags(fd, flags);
    }
    result
}

/// A copy of `fd` with the lowest free number from `first` on, or an error below zero.
pub fn duplicate(fd: i32, first: i32) -> i32 {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_fcntl, fd, libc::F_DUPFD_CLOEXEC, first) as i32 }
}

/// Closes a descriptor of the program's, and gives the kernel's result.
pub fn close(fd: i32) -> isize {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_close, fd) }
}

/// Opens a file that exists, and gives the kernel's result.
pub fn open(folder: i32, path: &std::ffi::CStr, flags: i32) -> isize {
    // SAFETY: the path is a string.
    unsafe { raw!(SYS_openat, folder, path.as_ptr(), flags) }
}

/// Another open file for the same pipe or terminal, which does not block.
pub fn open_again(fd: i32) -> Option<Owned> {
    let mut path = [0; 40];
    write!(&mut path[..], "/proc/thread-self/fd/{fd}").ok()?;
    let mode = kernel::status_flags(fd) & libc::O_ACCMODE;
    let flags = mode | libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_CLOEXEC;
    let own = open(libc::AT_FDCWD, std::ffi::CStr::from_bytes_until_nul(&path).ok()?, flags);
    (own >= 0).then_some(Owned(own as i32))
}

/// Releases every lock that this process has on the file through `fd`.
pub fn unlock(fd: i32) {
    // SAFETY: the structure is plain integers, whose zeros cover the whole file.
    unsafe {
        let whole = libc::flock { l_type: libc::F_UNLCK as i16, ..kernel::zeroed() };
        raw!(SYS_flock, fd, libc::LOCK_UN);
        raw!(SYS_fcntl, fd, libc::F_SETLK, &raw const whole);
        raw!(SYS_fcntl, fd, libc::F_OFD_SETLK, &raw const whole);
    }
}

pub fn is_terminal(fd: i32) -> bool {
    let mut settings = [0_u8; 64];
    // SAFETY: the buffer is larger than the kernel's `termios`.
    unsafe { raw!(SYS_ioctl, fd, libc::TCGETS, &raw mut settings) == 0 }
}

/// Whether this is the side of a pseudoterminal that stands for the keyboard.
pub fn is_controller(fd: i32) -> bool {
    let mut number = 0_u32;
    // SAFETY: the result is an `unsigned int`.
    unsafe { raw!(SYS_ioctl, fd, libc::TIOCGPTN, &raw mut number) == 0 }
}

/// The type of the filesystem that `fd` is on.
pub fn filesystem(fd: i32) -> i64 {
    let mut status = [0_i64; 16];
    // SAFETY: the buffer is larger than a `statfs`, which starts with the type.
    unsafe { raw!(SYS_fstatfs, fd, &raw mut status) };
    status[0]
}

/// Writes to an eventfd.
pub fn add_to_counter(fd: i32, count: u64) {
    // SAFETY: the count is as long as stated.
    unsafe { raw!(SYS_write, fd, &raw const count, 8) };
}

/// Fills an empty file. Returns whether all has been written.
pub fn write_whole(fd: i32, bytes: &[MaybeUninit<u8>]) -> bool {
    // SAFETY: the buffer is as long as stated.
    unsafe { raw!(SYS_pwrite64, fd, bytes.as_ptr(), bytes.len(), 0) == bytes.len() as isize }
}

/// `None` unless `fd` is a file that has data.
pub fn read_whole(fd: i32) -> Option<List<MaybeUninit<u8>>> {
    let size = kernel::stat(fd, c"")?.st_size;
    let mut bytes: List<_> = (0..size).map(|_| MaybeUninit::uninit()).collect();
    // SAFETY: the buffer is as long as stated.
    let count = unsafe { raw!(SYS_pread64, fd, bytes.as_mut_ptr(), bytes.len(), 0) };
    (size != 0 && count as i64 == size).then_some(bytes)
}

pub fn new_epoll() -> i32 {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_epoll_create1, libc::EPOLL_CLOEXEC) as i32 }
}

pub fn control_epoll(
    epoll: i32,
    operation: i32,
    fd: i32,
    event: libc::epoll_event,
) -> Result<(), i32> {
    // SAFETY: the event is whole.
    match unsafe { raw!(SYS_epoll_ctl, epoll, operation, fd, &raw const event) } {
        0 => Ok(()),
        failure => Err(-failure as i32),
    }
}

/// The events that an epoll instance has now.
#[inline(always)]
pub fn epoll_events<const MOST: usize>(
    epoll: i32,
    buffer: &mut [MaybeUninit<libc::epoll_event>; MOST],
) -> &[libc::epoll_event] {
    let start = &raw mut *buffer as *mut libc::epoll_event;
    // SAFETY: the buffer is as long as stated, and the kernel fills as much as it says.
    unsafe {
        match raw!(SYS_epoll_pwait, epoll, start, MOST) {
            ..=0 => &[],
            count => &*std::ptr::slice_from_raw_parts(start, count as usize),
        }
    }
}

/// The descriptors in an epoll instance, from proc_pid_fdinfo(5). `None` if that cannot be read.
pub fn epoll_members(epoll: i32) -> Option<List<i32>> {
    let mut size = 1 << 12;
    loop {
        let mut buffer: List<u8> = std::iter::repeat_n(0, size).collect();
        let text = kernel::read_proc(format_args!("thread-self/fdinfo/{epoll}"), &mut buffer);
        if text.len() < size {
            let member = |line: &str| {
                line.strip_prefix("tfd:")?.split_whitespace().next()?.parse::<i32>().ok()
            };
            return (!text.is_empty()).then(|| text.lines().filter_map(member).collect());
        }
        size *= 8;
    }
}

/// Whether the FIFO that `fd` reads is empty and has no writer. Until it has had one, poll(2) does not
/// show that, but tee(2) finds the end of the file.
pub fn is_at_end(fd: i32) -> bool {
    let mut scratch = [-1_i32; 2];
    // SAFETY: the array takes the two descriptors, and `tee` takes no pointers.
    let copied = unsafe {
        raw!(SYS_pipe2, &raw mut scratch, libc::O_CLOEXEC);
        raw!(SYS_tee, fd, scratch[1], 1, libc::SPLICE_F_NONBLOCK)
    };
    // SAFETY: both were opened above.
    scratch.into_iter().for_each(|fd| unsafe { kernel::close(fd) });
    copied == 0
}

/// Whether the process's table of descriptors reaches `fd`. select(2) fails for a closed descriptor in
/// the table, and ignores one beyond it.
pub fn is_in_table(fd: usize) -> bool {
    let bit = |word| if word == fd / 64 { 1_u64 << (fd % 64) } else { 0 };
    let (mut set, mut at_once): (List<u64>, _) =
        ((0..=fd / 64).map(bit).collect(), Stamp::default());
    kernel::status_flags(fd as i32) >= 0
        // SAFETY: the set has `fd + 1` bits, and the timeout is a `timespec`.
        || unsafe { raw!(SYS_pselect6, fd + 1, set.as_mut_ptr(), 0, 0, &raw mut at_once) } == error(libc::EBADF)
}
