//! The functions on descriptors.

use super::{call, replace, system_calls, to_libc};
use crate::calls::Stop;
use crate::engine::io::{note_close, note_epoll_change};
use crate::model::Stamp;

system_calls! {
    read | __read(a, b, c) => cancellable SYS_read(a, b, c);
    __read_chk(a, b, c, size) => cancellable SYS_read(a, b, c.min(size));
    write | __write(a, b, c) => cancellable SYS_write(a, b, c);
    readv(a, b, c) => cancellable SYS_readv(a, b, c);
    writev(a, b, c) => cancellable SYS_writev(a, b, c);
    preadv2 | preadv64v2(a, b, c, d, e) => cancellable SYS_preadv2(a, b, c, d, 0, e);
    pwritev2 | pwritev64v2(a, b, c, d, e) => cancellable SYS_pwritev2(a, b, c, d, 0, e);
    recv(a, b, c, d) => cancellable SYS_recvfrom(a, b, c, d);
    __recv_chk(a, b, c, size, d) => cancellable SYS_recvfrom(a, b, c.min(size), d);
    recvfrom(a, b, c, d, e, f) => cancellable SYS_recvfrom(a, b, c, d, e, f);
    __recvfrom_chk(a, b, c, size, d, e, f) => cancellable SYS_recvfrom(a, b, c.min(size), d, e, f);
    recvmsg(a, b, c) => cancellable SYS_recvmsg(a, b, c);
    recvmmsg(a, b, c, d, e) => cancellable SYS_recvmmsg(a, b, c, d, e);
    send | __send(a, b, c, d) => cancellable SYS_sendto(a, b, c, d);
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
    connect | __connect(a, b, c) => cancellable SYS_connect(a, b, c);
    accept(a, b, c) => cancellable SYS_accept(a, b, c);
    accept4(a, b, c, d) => cancellable SYS_accept4(a, b, c, d);
    getsockopt(a, b, c, d, e) => SYS_getsockopt(a, b, c, d, e);

    poll | __poll(a, b, c) => cancellable SYS_poll(a, b, c);
    __poll_chk(a, b, c, size) => cancellable SYS_poll(a, b.min(size / 8), c);
    ppoll(a, b, c, d) => cancellable SYS_ppoll(a, b, address(&mut copy(c)), d);
    __ppoll_chk(a, b, c, d, size) => cancellable SYS_ppoll(a, b.min(size / 8), address(&mut copy(c)), d);
    select | __select(a, b, c, d, e) => cancellable SYS_select(a, b, c, d, e);
    pselect(a, b, c, d, e, mask) => cancellable SYS_pselect6(a, b, c, d, address(&mut copy(e)), &raw const mask);
    epoll_create(a) => SYS_epoll_create(a);
    epoll_create1(a) => SYS_epoll_create1(a);
    epoll_wait(a, b, c, d) => cancellable SYS_epoll_wait(a, b, c, d);
    epoll_pwait(a, b, c, d, e) => cancellable SYS_epoll_pwait(a, b, c, d, e);
    epoll_pwait2(a, b, c, d, e) => cancellable SYS_epoll_pwait2(a, b, c, d, e);

    pipe | __pipe(a) => SYS_pipe(a);
    pipe2(a, b) => SYS_pipe2(a, b);
    dup(a) => SYS_dup(a);
    fcntl | fcntl64 | __fcntl(a, b, c) => SYS_fcntl(a, b, c);
    ioctl(a, b, c) => SYS_ioctl(a, b, c);
    eventfd(a, b) => SYS_eventfd2(a, b);
    inotify_init() => SYS_inotify_init();
    inotify_init1(a) => SYS_inotify_init1(a);
    pidfd_open(a, b) => SYS_pidfd_open(a, b);
}

/// The kernel writes the time left into a timeout that glibc promises to leave alone.
unsafe fn copy(timeout: usize) -> Option<Stamp> {
    // SAFETY: the program passed null or a `timespec`.
    unsafe { (timeout as *const Stamp).as_ref().copied() }
}

fn address(timeout: &mut Option<Stamp>) -> *mut Stamp {
    timeout.as_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut)
}

fn done_if(result: isize, expected: isize) -> isize {
    if result == expected { 0 } else { -1 }
}

replace! {
    fn close(fd) {
        to_libc!(call!(cancellable SYS_close(fd)), {
            note_close(fd as i32);
            real!()
        })
    }
    fn __close(fd) { close(fd) }
    fn mq_close(fd) { close(fd) }
    fn dup2(old, new) {
        to_libc!(call!(SYS_dup2(old, new)), {
            if old as i32 != new as i32 {
                note_close(new as i32);
            }
            real!()
        })
    }
    fn __dup2(old, new) { dup2(old, new) }
    fn dup3(old, new, flags) {
        to_libc!(call!(SYS_dup3(old, new, flags)), {
            note_close(new as i32);
            real!()
        })
    }
    fn close_range(first, last, flags) { to_libc!(call!(SYS_close_range(first, last, flags)), real!()) }
    fn closefrom(first) { to_libc!(call!(SYS_close_range((first as i32).max(0), u32::MAX)), real!()) }
    fn epoll_ctl(epoll, operation, fd, event) {
        to_libc!(call!(SYS_epoll_ctl(epoll, operation, fd, event)), {
            if !super::is_in_bubble() {
                note_epoll_change(epoll as i32);
            }
            real!()
        })
    }
    fn mq_open(name, flags, mode, attributes) {
        // The kernel takes the name without its slash.
        let is_valid = name != 0 && *(name as *const u8) == b'/';
        let reply = if is_valid { call!(SYS_mq_open(name + 1, flags, mode, attributes)) } else { Err(Stop::Forward) };
        to_libc!(reply, real!())
    }
    fn __mq_open_2(name, flags) { if flags as i32 & libc::O_CREAT == 0 { mq_open(name, flags, 0, 0) } else { real!() } }
    fn eventfd_read(fd, value) { done_if(read(fd, value, 8), 8) }
    fn eventfd_write(fd, value) { done_if(write(fd, &raw const value as usize, 8), 8) }
}
