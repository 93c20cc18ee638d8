//! The functions on descriptors and files.

use super::{or_real, replace, system_calls, untyped_call, with_errno};
use crate::calls::FORWARD;

use crate::engine::io::note_close;
use crate::model::Stamp;
use libc::{
    AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, O_CREAT, O_TRUNC, O_WRONLY,
};

system_calls! {
    read(a, b, c) => cancellable SYS_read(a, b, c);
    __read_chk(a, b, c, size) => cancellable SYS_read(a, b, c.min(size));
    write(a, b, c) => cancellable SYS_write(a, b, c);
    readv(a, b, c) => cancellable SYS_readv(a, b, c);
    writev(a, b, c) => cancellable SYS_writev(a, b, c);
    pwrite | pwrite64(a, b, c, d) => cancellable SYS_pwrite64(a, b, c, d);
    pwritev | pwritev64(a, b, c, d) => cancellable SYS_pwritev(a, b, c, d);
    preadv2 | preadv64v2(a, b, c, d, e) => cancellable SYS_preadv2(a, b, c, d, 0, e);
    pwritev2 | pwritev64v2(a, b, c, d, e) => cancellable SYS_pwritev2(a, b, c, d, 0, e);
    recv(a, b, c, d) => cancellable SYS_recvfrom(a, b, c, d);
    __recv_chk(a, b, c, size, d) => cancellable SYS_recvfrom(a, b, c.min(size), d);
    recvfrom(a, b, c, d, e, f) => cancellable SYS_recvfrom(a, b, c, d, e, f);
    __recvfrom_chk(a, b, c, size, d, e, f) => cancellable SYS_recvfrom(a, b, c.min(size), d, e, f);
    recvmsg(a, b, c) => cancellable SYS_recvmsg(a, b, c);
    recvmmsg(a, b, c, d, e) => cancellable SYS_recvmmsg(a, b, c, d, e);
    send(a, b, c, d) => cancellable SYS_sendto(a, b, c, d);
    sendto(a, b, c, d, e, f) => cancellable SYS_sendto(a, b, c, d, e, f);
    sendmsg(a, b, c) => cancellable SYS_sendmsg(a, b, c);
    sendmmsg(a, b, c, d) => cancellable SYS_sendmmsg(a, b, c, d);
    sendfile | sendfile64(a, b, c, d) => SYS_sendfile(a, b, c, d);
    splice(a, b, c, d, e, f) => SYS_splice(a, b, c, d, e, f);
    vmsplice(a, b, c, d) => SYS_vmsplice(a, b, c, d);
    tee(a, b, c, d) => SYS_tee(a, b, c, d);
    copy_file_range(a, b, c, d, e, f) => SYS_copy_file_range(a, b, c, d, e, f);

    mq_receive(a, b, c, d) => cancellable SYS_mq_timedreceive(a, b, c, d);
    mq_timedreceive(a, b, c, d, e) => cancellable SYS_mq_timedreceive(a, b, c, d, e);
    mq_send(a, b, c, d) => cancellable SYS_mq_timedsend(a, b, c, d);
    mq_timedsend(a, b, c, d, e) => cancellable SYS_mq_timedsend(a, b, c, d, e);

    socket(a, b, c) => SYS_socket(a, b, c);
    socketpair(a, b, c, d) => SYS_socketpair(a, b, c, d);
    bind(a, b, c) => SYS_bind(a, b, c);
    listen(a, b) => SYS_listen(a, b);
    shutdown(a, b) => SYS_shutdown(a, b);
    connect(a, b, c) => cancellable SYS_connect(a, b, c);
    accept(a, b, c) => cancellable SYS_accept(a, b, c);
    accept4(a, b, c, d) => cancellable SYS_accept4(a, b, c, d);
    setsockopt(a, b, c, d, e) => SYS_setsockopt(a, b, c, d, e);
    getsockopt(a, b, c, d, e) => SYS_getsockopt(a, b, c, d, e);

    poll(a, b, c) => cancellable SYS_poll(a, b, c);
    __poll_chk(a, b, c, size) => cancellable SYS_poll(a, b.min(size / 8), c);
    ppoll(a, b, c, d) => cancellable SYS_ppoll(a, b, address(&mut copy(c)), d);
    __ppoll_chk(a, b, c, d, size) => cancellable SYS_ppoll(a, b.min(size / 8), address(&mut copy(c)), d);
    select(a, b, c, d, e) => cancellable SYS_select(a, b, c, d, e);
    pselect(a, b, c, d, e, mask) => cancellable SYS_pselect6(a, b, c, d, address(&mut copy(e)), &raw const mask);
    epoll_create(a) => SYS_epoll_create(a);
    epoll_create1(a) => SYS_epoll_create1(a);
    epoll_ctl(a, b, c, d) => SYS_epoll_ctl(a, b, c, d);
    epoll_wait(a, b, c, d) => cancellable SYS_epoll_wait(a, b, c, d);
    epoll_pwait(a, b, c, d, e) => cancellable SYS_epoll_pwait(a, b, c, d, e);
    epoll_pwait2(a, b, c, d, e) => cancellable SYS_epoll_pwait2(a, b, c, d, e);

    pipe(a) => SYS_pipe(a);
    pipe2(a, b) => SYS_pipe2(a, b);
    dup(a) => SYS_dup(a);
    fcntl | fcntl64(a, b, c) => SYS_fcntl(a, b, c);
    flock(a, b) => SYS_flock(a, b);
    eventfd(a, b) => SYS_eventfd2(a, b);
    inotify_init() => SYS_inotify_init();
    inotify_init1(a) => SYS_inotify_init1(a);
    pidfd_open(a, b) => SYS_pidfd_open(a, b);

    open | open64(a, b, c) => SYS_openat(AT_FDCWD, a, b, c);
    openat | openat64(a, b, c, d) => SYS_openat(a, b, c, d);
    creat | creat64(a, b) => SYS_openat(AT_FDCWD, a, O_CREAT | O_WRONLY | O_TRUNC, b);
    ftruncate | ftruncate64(a, b) => SYS_ftruncate(a, b);
    mkdir(a, b) => SYS_mkdirat(AT_FDCWD, a, b);
    mkdirat(a, b, c) => SYS_mkdirat(a, b, c);
    unlink(a) => SYS_unlinkat(AT_FDCWD, a);
    rmdir(a) => SYS_unlinkat(AT_FDCWD, a, AT_REMOVEDIR);
    unlinkat(a, b, c) => SYS_unlinkat(a, b, c);
    rename(a, b) => SYS_renameat2(AT_FDCWD, a, AT_FDCWD, b);
    renameat(a, b, c, d) => SYS_renameat2(a, b, c, d);
    futimens(a, b) => SYS_utimensat(a, 0, b);
    utimensat(a, b, c, d) => SYS_utimensat(a, b, c, d);
    stat | stat64(a, b) => SYS_newfstatat(AT_FDCWD, a, b);
    lstat | lstat64(a, b) => SYS_newfstatat(AT_FDCWD, a, b, AT_SYMLINK_NOFOLLOW);
    fstat | fstat64(a, b) => SYS_newfstatat((a as i32).max(-1), c"".as_ptr(), b, AT_EMPTY_PATH);
    fstatat | fstatat64(a, b, c, d) => SYS_newfstatat(a, b, c, d);
    access(a, b) => SYS_faccessat(AT_FDCWD, a, b);
    ioctl(a, b, c) => SYS_ioctl(a, b, c);
    statx(a, b, c, d, e) => SYS_statx(a, b, c, d, e);



}

/// The kernel writes the time left into a timeout that glibc promises to leave alone.
unsafe fn copy(timeout: usize) -> Option<Stamp> {
    // SAFETY: the program passed null or a `timespec`.
    unsafe { (timeout as *const Stamp).as_ref().copied() }
}

fn address(timeout: &mut Option<Stamp>) -> *mut Stamp {
    timeout.as_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut)
}

/// The older ways to set a file's times matter only when they mean "now".
unsafe fn touch(folder: usize, path: usize, times: usize) -> isize {
    // SAFETY: the program passed null or a path.
    if times == 0 {
        with_errno(unsafe { untyped_call!(SYS_utimensat(folder, path)) })
    } else {
        FORWARD
    }
}

fn done_if(result: isize, expected: isize) -> isize {
    if result == expected { 0 } else { -1 }
}

replace! {
    fn close(fd) {
        or_real!(with_errno(untyped_call!(cancellable SYS_close(fd))), {
            note_close(fd as i32);
            real!()
        })
    }
    fn dup2(old, new) {
        or_real!(with_errno(untyped_call!(SYS_dup2(old, new))), {
            if old as i32 != new as i32 {
                note_close(new as i32);
            }
            real!()
        })
    }
    fn dup3(old, new, flags) {
        or_real!(with_errno(untyped_call!(SYS_dup3(old, new, flags))), {
            note_close(new as i32);
            real!()
        })
    }
    fn close_range(first, last, flags) { or_real!(with_errno(untyped_call!(SYS_close_range(first, last, flags))), real!()) }
    fn closefrom(first) { or_real!(untyped_call!(SYS_close_range((first as i32).max(0), u32::MAX)), real!()) }
    fn lockf(fd, command, length) { lockf64(fd, command, length) }
    fn lockf64(fd, command, length) {
        let (l_type, l_whence) = (libc::F_WRLCK as i16, libc::SEEK_CUR as i16);
        let request = libc::flock { l_type, l_whence, l_start: 0, l_len: length as i64, l_pid: 0 };
        let result = if command as i32 == libc::F_LOCK { untyped_call!(cancellable SYS_fcntl(fd, libc::F_SETLKW, &raw const request)) } else { FORWARD };
        or_real!(with_errno(result), real!())
    }
    fn utime(path, times) { or_real!(touch(AT_FDCWD as usize, path, times), real!()) }
    fn utimes(path, times) { or_real!(touch(AT_FDCWD as usize, path, times), real!()) }
    fn futimes(fd, times) { or_real!(touch(fd, 0, times), real!()) }
    fn eventfd_read(fd, value) { done_if(read(fd, value, 8), 8) }
    fn eventfd_write(fd, value) { done_if(write(fd, &raw const value as usize, 8), 8) }
}
