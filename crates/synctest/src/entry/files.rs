//! The functions on files and folders.

use super::{call, replace, system_calls, to_libc};
use crate::calls::args::Arg;
use crate::calls::io::files;
use crate::calls::{Reply, Stop};
use crate::engine::with_engine;
use crate::sys::next::next;
use libc::{
    AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, O_CREAT, O_TMPFILE, O_TRUNC,
    O_WRONLY,
};

system_calls! {
    open | open64 | __open | __open64(a, b, c) => SYS_openat(AT_FDCWD, a, b, c);
    openat | openat64(a, b, c, d) => SYS_openat(a, b, c, d);
    creat | creat64(a, b) => SYS_openat(AT_FDCWD, a, O_CREAT | O_WRONLY | O_TRUNC, b);
    pwrite | pwrite64 | __pwrite64(a, b, c, d) => cancellable SYS_pwrite64(a, b, c, d);
    pwritev | pwritev64(a, b, c, d) => cancellable SYS_pwritev(a, b, c, d);
    truncate | truncate64(a, b) => SYS_truncate(a, b);
    ftruncate | ftruncate64(a, b) => SYS_ftruncate(a, b);
    fallocate | fallocate64(a, b, c, d) => SYS_fallocate(a, b, c, d);
    posix_fallocate | posix_fallocate64(a, b, c) => SYS_fallocate(a, 0, b, c);
    flock(a, b) => SYS_flock(a, b);

    mkdir(a, b) => SYS_mkdirat(AT_FDCWD, a, b);
    mkdirat(a, b, c) => SYS_mkdirat(a, b, c);
    mkfifo(a, b) => SYS_mknodat(AT_FDCWD, a, b as u32 | libc::S_IFIFO);
    mkfifoat(a, b, c) => SYS_mknodat(a, b, c as u32 | libc::S_IFIFO);
    link(a, b) => SYS_linkat(AT_FDCWD, a, AT_FDCWD, b);
    linkat(a, b, c, d, e) => SYS_linkat(a, b, c, d, e);
    symlink(a, b) => SYS_symlinkat(a, AT_FDCWD, b);
    symlinkat(a, b, c) => SYS_symlinkat(a, b, c);
    unlink(a) => SYS_unlinkat(AT_FDCWD, a);
    rmdir(a) => SYS_unlinkat(AT_FDCWD, a, AT_REMOVEDIR);
    unlinkat(a, b, c) => SYS_unlinkat(a, b, c);
    rename(a, b) => SYS_renameat2(AT_FDCWD, a, AT_FDCWD, b);
    renameat(a, b, c, d) => SYS_renameat2(a, b, c, d);
    renameat2(a, b, c, d, e) => SYS_renameat2(a, b, c, d, e);
    futimens(a, b) => SYS_utimensat(a, 0, b);
    utimensat(a, b, c, d) => SYS_utimensat(a, b, c, d);

    stat | stat64(a, b) => SYS_newfstatat(AT_FDCWD, a, b);
    lstat | lstat64(a, b) => SYS_newfstatat(AT_FDCWD, a, b, AT_SYMLINK_NOFOLLOW);
    fstat | fstat64(a, b) => SYS_fstat(a, b);
    fstatat | fstatat64(a, b, c, d) => SYS_newfstatat(a, b, c, d);
    statx(a, b, c, d, e) => SYS_statx(a, b, c, d, e);
    access | eaccess | euidaccess(a, b) => SYS_faccessat(AT_FDCWD, a, b);
    faccessat(a, b, c, d) => SYS_faccessat2(a, b, c, d);
}

/// The forms of `open` that `_FORTIFY_SOURCE` calls. If the flags need a mode, libc ends the program.
unsafe fn open_checked(folder: usize, path: usize, flags: usize) -> Reply {
    if flags as i32 & O_CREAT != 0 || flags as i32 & O_TMPFILE == O_TMPFILE {
        return Err(Stop::Forward);
    }
    // SAFETY: the program passed a path.
    unsafe { call!(SYS_openat(folder, path, flags)) }
}

/// What `stat` and its kin were before glibc 2.33. On these machines every version of the structure is
/// the kernel's. Later glibcs hide these names from `dlsym`, so the real call is made by number.
unsafe fn old_stat(folder: i32, path: usize, status: usize, flags: i32) -> isize {
    // SAFETY: the program passed a path and room for the status.
    unsafe {
        to_libc!(
            call!(SYS_newfstatat(folder, path, status, flags)),
            next!(syscall(libc::SYS_newfstatat, folder, path, status, flags) -> isize)
        )
    }
}

/// The older ways to set a file's times matter only when they mean "now".
unsafe fn touch(folder: usize, path: usize, times: usize, flags: i32) -> Reply {
    if times != 0 {
        return Err(Stop::Forward);
    }
    // SAFETY: the program passed null or a path.
    unsafe { call!(SYS_utimensat(folder, path, 0, flags)) }
}

const HERE: usize = AT_FDCWD as usize;

replace! {
    fn __open_2(path, flags) { to_libc!(open_checked(HERE, path, flags), real!()) }
    fn __open64_2(path, flags) { to_libc!(open_checked(HERE, path, flags), real!()) }
    fn __openat_2(folder, path, flags) { to_libc!(open_checked(folder, path, flags), real!()) }
    fn __openat64_2(folder, path, flags) { to_libc!(open_checked(folder, path, flags), real!()) }

    fn __xstat(version, path, status) { __xstat64(version, path, status) }
    fn __lxstat(version, path, status) { __lxstat64(version, path, status) }
    fn __fxstat(version, fd, status) { __fxstat64(version, fd, status) }
    fn __fxstatat(version, folder, path, status, flags) { __fxstatat64(version, folder, path, status, flags) }
    fn __xstat64(_version, path, status) { old_stat(AT_FDCWD, path, status, 0) }
    fn __lxstat64(_version, path, status) { old_stat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW) }
    fn __fxstat64(_version, fd, status) { old_stat((fd as i32).max(-1), c"".as_ptr() as usize, status, AT_EMPTY_PATH) }
    fn __fxstatat64(_version, folder, path, status, flags) { old_stat(folder as i32, path, status, flags as i32) }

    fn utime(path, times) { to_libc!(touch(HERE, path, times, 0), real!()) }
    fn utimes(path, times) { to_libc!(touch(HERE, path, times, 0), real!()) }
    fn lutimes(path, times) { to_libc!(touch(HERE, path, times, AT_SYMLINK_NOFOLLOW), real!()) }
    fn futimes(fd, times) { to_libc!(touch(fd, 0, times, 0), real!()) }
    fn futimesat(folder, path, times) { to_libc!(touch(folder, path, times, 0), real!()) }

    fn remove(path) {
        let reply = match call!(SYS_unlinkat(AT_FDCWD, path)) {
            Err(Stop::Failed(libc::EISDIR)) => call!(SYS_unlinkat(AT_FDCWD, path, AT_REMOVEDIR)),
            reply => reply,
        };
        to_libc!(reply, real!())
    }

    fn lockf(fd, command, length) { lockf64(fd, command, length) }
    fn lockf64(fd, command, length) {
        let range = |kind: i32| libc::flock { l_type: kind as i16, l_whence: libc::SEEK_CUR as i16, l_start: 0, l_len: length as i64, l_pid: 0 };
        let (lock, unlock) = (range(libc::F_WRLCK), range(libc::F_UNLCK));
        let reply = match command as i32 {
            libc::F_LOCK => call!(cancellable SYS_fcntl(fd, libc::F_SETLKW, &raw const lock)),
            libc::F_TLOCK => call!(SYS_fcntl(fd, libc::F_SETLK, &raw const lock)),
            libc::F_ULOCK => call!(SYS_fcntl(fd, libc::F_SETLK, &raw const unlock)),
            _ => Err(Stop::Forward),
        };
        to_libc!(reply, real!())
    }
}

/// Replaces the functions that make a file from a template of its name, by calls of their own.
macro_rules! from_template {
    ($($name:ident($($arg:ident),*) unless $failure:literal;)*) => {
        replace! {$(
            fn $name(template $(, $arg)*) {
                with_engine(|handle| handle.files().expect_change());
                let made = next!($name(template $(, $arg)*) -> isize);
                if made as i32 != $failure {
                    let entry = files::Entry { folder: AT_FDCWD, path: Arg::decode(template) };
                    with_engine(|handle| files::note_made(handle, entry));
                }
                made
            }
        )*}
    };
}

from_template! {
    mkdtemp() unless 0;
    mkstemp() unless -1;
    mkstemp64() unless -1;
    mkostemp(a) unless -1;
    mkostemp64(a) unless -1;
    mkstemps(a) unless -1;
    mkstemps64(a) unless -1;
    mkostemps(a, b) unless -1;
    mkostemps64(a, b) unless -1;
}
