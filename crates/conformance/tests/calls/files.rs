//! File timestamps and file locks.

use crate::handlers::*;
use crate::tools::*;
use std::fs;

cases!(
    other_ways_to_change_a_file,
    stat_as_older_programs_call_it,
    writes_are_stamped_now,
    every_stat_agrees,
    explicit_times_are_kept,
    old_files_keep_their_times,
    whole_file_locks,
    open_file_locks,
    locks_of_another_process,
);

unsafe fn open_file() -> c_int {
    open(c"file".as_ptr(), O_CREAT | O_RDWR, 0o600)
}

unsafe fn status(path: &std::ffi::CStr) -> stat {
    let status = new();
    assert_eq!(stat(path.as_ptr(), status), 0);
    *status
}

unsafe fn modified(path: &std::ffi::CStr) -> Duration {
    let status = status(path);
    Duration::new(status.st_mtime as u64, status.st_mtime_nsec as u32)
}

/// Whether `change` sets the modification time of `path` to the time of the change.
unsafe fn stamps<T>(path: &std::ffi::CStr, change: impl FnOnce() -> T) -> bool {
    usleep(30_000);
    let before = now(CLOCK_REALTIME_COARSE);
    change();
    let after = now(CLOCK_REALTIME);
    usleep(30_000);
    (before..=after).contains(&modified(path))
}

unsafe fn writes_are_stamped_now() {
    see!(stamps(c"file", || open_file()));
    let fd = open_file();
    see!(
        stamps(c"file", || put(fd, 1)),
        stamps(c"file", || pwrite(fd, bytes(1), 1, 5)),
        stamps(c"file", || ftruncate(fd, 1)),
        stamps(c"file", || fs::write("file", "text")),
        stamps(c"file", || futimens(fd, null())),
        stamps(c"file", || utimes(c"file".as_ptr(), null())),
        stamps(c"file", || fs::read("file")),
        stamps(c"file", || fchmod(fd, 0o644)),
        stamps(c"copy", || fs::copy("file", "copy")),
        stamps(c"moved", || fs::rename("copy", "moved")),
        stamps(c"folder", || fs::create_dir("folder")),
        stamps(c"folder", || fs::write("folder/file", "")),
        stamps(c"folder", || fs::remove_file("folder/file")),
    );
    see!(stamps(c"stream", || {
        let stream = fopen(c"stream".as_ptr(), c"w".as_ptr());
        (fputs(c"text".as_ptr(), stream), fclose(stream))
    }));
}

unsafe fn every_stat_agrees() {
    let (fd, path, expected) = (open_file(), c"file".as_ptr(), status(c"file"));
    let [by_fd, by_link, by_folder, direct] = [(); 4].map(|()| new::<stat>());
    call!(fstat(fd, by_fd), lstat(path, by_link), fstatat(AT_FDCWD, path, by_folder, 0));
    call!(syscall(SYS_fstat, fd, direct));
    let times = |status: stat| (status.st_atime, status.st_mtime, status.st_ctime);
    see!([by_fd, by_link, by_folder, direct].map(|status| times(*status) == times(expected)));
    let extended = new::<statx>();
    call!(statx(AT_FDCWD, path, 0, STATX_ALL, extended));
    see!((*extended).stx_mtime.tv_sec == expected.st_mtime);
    see!((*extended).stx_btime.tv_sec <= expected.st_mtime);
    see!(rustix::fs::stat("file").unwrap().st_mtime == expected.st_mtime);
    see!(expected.st_ctime == expected.st_mtime, expected.st_atime == expected.st_mtime);
}

unsafe fn explicit_times_are_kept() {
    let fd = open_file();
    let present = now(CLOCK_REALTIME);
    for time in [secs(1000), present - HOUR, present, present + HOUR, secs(4_000_000_000)] {
        call!(futimens(fd, [spec(time); 2].as_ptr()), usleep(1000));
        see!(modified(c"file") == time, status(c"file").st_atime == time.as_secs() as i64);
    }
    see!(stamps(c"file", || put(fd, 1)));
}

unsafe fn old_files_keep_their_times() {
    see!(modified(c"/bin/sh"));
}

unsafe fn whole_file_locks() {
    let ([first, second, third], interrupt) = ([(); 3].map(|()| open_file()), interrupter(0));
    call!(flock(first, LOCK_SH), flock(second, LOCK_SH), flock(third, LOCK_EX | LOCK_NB));
    woken!(flock(third, LOCK_EX), interrupt());
    woken!(flock(third, LOCK_EX), (flock(first, LOCK_UN), settle(), close(second)));
    woken!(flock(first, LOCK_SH), flock(third, LOCK_SH));
    call!(flock(first, 0), flock(999, LOCK_EX));
}

unsafe fn lock(fd: c_int, command: c_int, kind: c_int, start: off_t) -> c_int {
    fcntl(fd, command, &flock { l_type: kind as c_short, l_start: start, l_len: 10, ..*new() })
}

unsafe fn open_file_locks() {
    let [first, second] = [(); 2].map(|()| open_file());
    call!(lock(first, F_OFD_SETLKW, F_WRLCK, 0), lock(second, F_OFD_SETLKW, F_WRLCK, 10));
    call!(lock(second, F_OFD_SETLK, F_RDLCK, 5));
    woken!(lock(second, F_OFD_SETLKW, F_RDLCK, 5), lock(first, F_OFD_SETLK, F_UNLCK, 0));
    woken!(lock(first, F_SETLKW, F_WRLCK, 5), close(second));
}

unsafe fn locks_of_another_process() {
    let fd = open_file();
    let waits: [&dyn Fn(c_int) -> c_int; 3] =
        [&|fd| lock(fd, F_SETLKW, F_WRLCK, 0), &|fd| lockf(fd, F_LOCK, 10), &|fd| {
            flock(fd, LOCK_EX)
        }];
    for wait in waits {
        let (near, far) = unix_pair(SOCK_STREAM);
        let child = forked(|| wait(open_file()) + (put(far, 1) - get(far, 1)) as c_int);
        get(near, 1);
        woken!(wait(fd), put(near, 1));
        see!(status_of(child), lock(fd, F_SETLK, F_UNLCK, 0));
    }
}

unsafe fn other_ways_to_change_a_file() {
    let (fd, [file, one, two]) = (open_file(), [c"file", c"one", c"two"].map(|name| name.as_ptr()));
    see!(
        stamps(c"file", || truncate(file, 5)),
        stamps(c"file", || posix_fallocate(fd, 0, 9999)),
        stamps(c".", || link(file, one)),
        stamps(c".", || renameat2(AT_FDCWD, one, AT_FDCWD, two, RENAME_NOREPLACE)),
        stamps(c".", || symlink(file, one)),
        stamps(c".", || remove(one)),
        stamps(c".", || mkfifo(one, 0o600)),
        stamps(c".", || mkstemp(strdup(c"XXXXXX".as_ptr()))),
    );
    call!(faccessat(AT_FDCWD, two, R_OK, 0), faccessat(AT_FDCWD, c"none".as_ptr(), R_OK, 0));
}

/// Before glibc 2.33, these were the only names.
unsafe fn stat_as_older_programs_call_it() {
    unsafe extern "C" {
        fn __xstat(version: c_int, path: *const c_char, status: *mut stat) -> c_int;
        fn __lxstat64(version: c_int, path: *const c_char, status: *mut stat) -> c_int;
        fn __fxstat64(version: c_int, fd: c_int, status: *mut stat) -> c_int;
        fn __fxstatat(
            version: c_int,
            folder: c_int,
            path: *const c_char,
            status: *mut stat,
            flags: c_int,
        ) -> c_int;
    }
    let (fd, path, all) = (open_file(), c"file".as_ptr(), [(); 4].map(|()| new::<stat>()));
    call!(__xstat(0, path, all[0]), __lxstat64(0, path, all[1]), __fxstat64(0, fd, all[2]));
    call!(__fxstatat(0, AT_FDCWD, path, all[3], 0), __fxstat64(0, -1, all[0]));
    see!(all.map(|old| (*old).st_mtime == status(c"file").st_mtime));
}
