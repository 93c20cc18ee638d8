//! System calls made directly, past the symbols that synctest replaces and past `errno`.

use crate::model::{NEVER, Stamp};
use std::ffi::CStr;
use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU32;

/// `raw!(SYS_name, a, b)` makes that system call and gives `-errno` on failure. It is unsafe as the
/// call is.
macro_rules! raw {
    ($name:ident $(, $arg:expr)* $(,)?) => {
        $crate::sys::arch::syscall(libc::$name, &$crate::sys::kernel::args!($($arg),*))
    };
}
pub(crate) use raw;

/// Up to six integers or pointers, as the arguments of a system call.
macro_rules! args {
    (@pad $a:expr, $b:expr, $c:expr, $d:expr, $e:expr, $f:expr, $($rest:expr,)*) => { [$a, $b, $c, $d, $e, $f] };
    ($($arg:expr),*) => { $crate::sys::kernel::args!(@pad $($arg as usize,)* 0, 0, 0, 0, 0, 0,) };
}
pub(crate) use args;

/// Hidden descriptors go past those that programs name, and below 64 if there is room: to grow the
/// table of a process with threads takes the kernel milliseconds.
pub const FIRST_HIDDEN: i32 = 48;

/// The result of a call that fails with `errno`.
#[inline(always)]
pub const fn error(errno: i32) -> isize {
    -(errno as isize)
}

pub fn errno() -> i32 {
    // SAFETY: the location is the calling thread's own.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(errno: i32) {
    // SAFETY: the location is the calling thread's own.
    unsafe { *libc::__errno_location() = errno }
}

/// A C structure with every field zero.
///
/// # Safety
/// Zero is a valid value of `T`, as it is for libc's structures.
#[inline(always)]
pub const unsafe fn zeroed<T>() -> T {
    // SAFETY: the caller's promise.
    unsafe { MaybeUninit::zeroed().assume_init() }
}

pub fn read_clock(clock: libc::clockid_t) -> Stamp {
    let mut stamp = Stamp::default();
    // SAFETY: a `Stamp` is laid out as a `timespec`.
    unsafe { raw!(SYS_clock_gettime, clock, &raw mut stamp) };
    stamp
}

/// Nanoseconds on the real monotonic clock.
pub fn real_now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC).span()
}

pub fn process_id() -> i32 {
    // SAFETY: takes no arguments.
    unsafe { raw!(SYS_getpid) as i32 }
}

pub fn thread_id() -> i32 {
    // SAFETY: takes no arguments.
    unsafe { raw!(SYS_gettid) as i32 }
}

/// The CPU time that the calling kernel thread has used, in nanoseconds.
pub fn cpu_time() -> u64 {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).span()
}

/// How many cores the calling kernel thread may run on.
pub fn cores() -> u64 {
    let mut set = [0_u64; 16];
    // SAFETY: the set is as long as stated.
    match unsafe { raw!(SYS_sched_getaffinity, 0, size_of_val(&set), &raw mut set) } {
        ..0 => u64::MAX,
        _ => set.iter().map(|word| u64::from(word.count_ones())).sum(),
    }
}

pub fn futex_wait(word: &AtomicU32, expected: u32, timeout: u64) {
    let (operation, limit) =
        (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, Stamp::from_nanos(timeout));
    let limit = if timeout == NEVER { std::ptr::null() } else { &raw const limit };
    // SAFETY: the word is borrowed, and the limit is null or a `timespec`.
    unsafe { raw!(SYS_futex, word.as_ptr(), operation, expected, limit) };
}

/// Takes a pointer because the waiter may free the word as soon as it has been stored to.
pub fn futex_wake(word: *const AtomicU32) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe { raw!(SYS_futex, word, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, i32::MAX) };
}

/// Waits up to `timeout` for `events` on `fd`, and returns those that have come. A negative `fd`
/// makes it a sleep.
pub fn poll_one(fd: i32, events: i16, timeout: u64) -> i16 {
    let (mut entry, mut limit) =
        (libc::pollfd { fd, events, revents: 0 }, Stamp::from_nanos(timeout));
    // SAFETY: one entry and a `timespec`, both live for the call.
    unsafe { raw!(SYS_ppoll, &raw mut entry, 1, &raw mut limit) };
    entry.revents
}

/// # Safety
/// The descriptor is negative, or is the caller's own and is not used again.
pub unsafe fn close(fd: i32) {
    // SAFETY: the caller's promise.
    unsafe { raw!(SYS_close, fd) };
}

/// The descriptor's `O_` flags, or `-errno`.
pub fn status_flags(fd: i32) -> i32 {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_fcntl, fd, libc::F_GETFL) as i32 }
}

pub fn set_status_flags(fd: i32, flags: i32) {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_fcntl, fd, libc::F_SETFL, flags) };
}

/// The status of `path` from the folder `fd`, or of `fd` itself if the path is empty.
pub fn stat(fd: i32, path: &CStr) -> Option<libc::stat> {
    // SAFETY: the structure is plain integers, and is the one that the call fills.
    unsafe {
        let mut status: libc::stat = zeroed();
        let result = raw!(SYS_newfstatat, fd, path.as_ptr(), &raw mut status, libc::AT_EMPTY_PATH);
        (result == 0).then_some(status)
    }
}

/// Sets the times of access and of change of the file that [`stat`] would find.
pub fn set_file_times(fd: i32, path: &CStr, times: [Stamp; 2]) {
    let path = if path.is_empty() { std::ptr::null() } else { path.as_ptr() };
    // SAFETY: the path is null or a string, and the times are two `timespec`s.
    unsafe { raw!(SYS_utimensat, fd, path, &raw const times, 0) };
}

/// The start of a file under `/proc`, read without allocating. Empty if it cannot be read.
pub fn read_proc<'a>(path: std::fmt::Arguments<'_>, buffer: &'a mut [u8]) -> &'a str {
    read_proc_bytes(path, buffer).utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

/// The number that follows `label` in what proc_pid_fdinfo(5) says of a descriptor.
pub fn descriptor_field(fd: i32, label: &str) -> Option<i32> {
    let mut buffer = [0; 256];
    let info = read_proc(format_args!("thread-self/fdinfo/{fd}"), &mut buffer);
    info.lines().find_map(|line| line.strip_prefix(label)?.trim().parse().ok())
}

/// As [`read_proc`], for a file that may not be text.
pub fn read_proc_bytes<'a>(path: std::fmt::Arguments<'_>, buffer: &'a mut [u8]) -> &'a [u8] {
    let mut name = [0; 64];
    write!(&mut name[..63], "/proc/{path}").expect("paths under /proc are short");
    // SAFETY: the name ends in NUL, and the buffer is as long as stated.
    let length = unsafe {
        let fd = raw!(SYS_openat, libc::AT_FDCWD, name.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        let mut length = 0;
        while let more @ 1.. =
            raw!(SYS_read, fd, buffer[length..].as_mut_ptr(), buffer.len() - length)
        {
            length += more as usize;
        }
        raw!(SYS_close, fd);
        length
    };
    &buffer[..length]
}

/// Where a link under `/proc` leads, as far as that fits.
pub fn read_link<'a>(path: std::fmt::Arguments<'_>, buffer: &'a mut [u8]) -> &'a [u8] {
    let (mut name, start) = ([0; 64], buffer.as_mut_ptr());
    write!(&mut name[..63], "/proc/{path}").expect("paths under /proc are short");
    // SAFETY: the name ends in NUL, and the buffer is as long as stated.
    let length =
        unsafe { raw!(SYS_readlinkat, libc::AT_FDCWD, name.as_ptr(), start, buffer.len()) };
    &buffer[..length.max(0) as usize]
}

pub fn may_read(path: &CStr) -> bool {
    // SAFETY: the path is a string.
    unsafe { raw!(SYS_faccessat, libc::AT_FDCWD, path.as_ptr(), libc::R_OK) == 0 }
}

/// A number from the machine's own entropy.
pub fn random() -> u64 {
    let mut number = 0_u64;
    // SAFETY: the buffer is the eight bytes of `number`.
    unsafe { raw!(SYS_getrandom, &raw mut number, 8) };
    number
}

/// Ends the process at once.
pub fn exit(code: i32) -> ! {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_exit_group, code) };
    unreachable!("the process has ended")
}

/// Whether the word at `address` can be read. The kernel copies a new signal mask in before it
/// checks what to do with it.
pub fn is_readable(address: usize) -> bool {
    // SAFETY: the operation is invalid, so nothing changes.
    address != 0
        && unsafe { raw!(SYS_rt_sigprocmask, -1_i32, address, 0, 8) } != error(libc::EFAULT)
}

/// The aligned word at `address`, if it can be read.
pub fn read_word(address: usize) -> Option<u64> {
    if !is_readable(address) {
        return None;
    }
    let word;
    // SAFETY: the kernel has just read it. The load is in assembly so that no sanitizer checks it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, [{}]", out(reg) word, in(reg) address, options(nostack, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("ldr {}, [{}]", out(reg) word, in(reg) address, options(nostack, readonly));
    }
    Some(word)
}

/// Sets the kernel thread's signal mask, and returns the old one. `None` only reads it.
pub fn swap_mask(mask: Option<u64>) -> u64 {
    let mut old = 0_u64;
    let new = mask.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: both pointers are null or to a kernel signal set.
    unsafe { raw!(SYS_rt_sigprocmask, libc::SIG_SETMASK, new, &raw mut old, 8) };
    old
}

/// Sets the kernel thread's alternate signal stack, and returns the old one. `None` only reads it.
///
/// # Safety
/// The new stack stays mapped for as long as it is set.
pub unsafe fn swap_alternate_stack(stack: Option<&libc::stack_t>) -> libc::stack_t {
    let new = stack.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the caller's promise; the structure is plain data.
    unsafe {
        let mut old: libc::stack_t = zeroed();
        raw!(SYS_sigaltstack, new, &raw mut old);
        old
    }
}

/// The details of a signal that this process sends.
pub fn signal_info(signal: i32, code: i32, value: usize) -> libc::siginfo_t {
    let mut words = [0_i32; 32];
    // SAFETY: `getuid` takes no arguments.
    let user = unsafe { raw!(SYS_getuid) } as i32;
    words[..8].copy_from_slice(&[
        signal,
        0,
        code,
        0,
        process_id(),
        user,
        value as i32,
        (value >> 32) as i32,
    ]);
    if matches!(code, libc::SI_TIMER | libc::SI_KERNEL) {
        words[4..6].fill(0);
    }
    // SAFETY: those are the fields of `siginfo_t`, which is 128 bytes of plain data.
    unsafe { std::mem::transmute(words) }
}

/// Lets another kernel thread have the CPU.
pub fn give_way() {
    // SAFETY: takes no arguments.
    unsafe { raw!(SYS_sched_yield) };
}

/// The process's standard error, for a thread that has a table of descriptors of its own.
pub fn reopen_standard_error() -> i32 {
    let (path, flags) = (c"/proc/self/fd/2", libc::O_WRONLY | libc::O_APPEND);
    // SAFETY: the path ends in NUL, and the other calls take no pointers.
    unsafe {
        match raw!(SYS_pidfd_getfd, raw!(SYS_pidfd_open, process_id()), libc::STDERR_FILENO) {
            ..0 => raw!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) as i32,
            fd => fd as i32,
        }
    }
}

/// Writes straight to a descriptor, past std's capture and locks.
pub struct Output(pub i32);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        // SAFETY: the buffer is as long as stated.
        let written = unsafe { raw!(SYS_write, self.0, bytes.as_ptr(), bytes.len()) };
        usize::try_from(written).map_err(|_| std::io::Error::from_raw_os_error(-written as i32))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
