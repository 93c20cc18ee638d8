//! Making and breaking TCP connections, and their options.

use crate::handlers::*;
use crate::tools::*;
use socket2::SockAddr;
use std::os::fd::IntoRawFd;
use synctest_conformance::net;

cases!(accepting, connecting, refusal, full_backlog, resets, lingering, options_read_as_set, corks);

fn listener() -> (c_int, SockAddr) {
    let listener = net::listener();
    let address = listener.local_addr().unwrap().into();
    (listener.into_raw_fd(), address)
}

unsafe fn open(flags: c_int) -> c_int {
    socket(AF_INET, SOCK_STREAM | flags, 0)
}

unsafe fn dial(fd: c_int, address: &SockAddr) -> c_int {
    connect(fd, address.as_ptr().cast(), address.len())
}

/// The file status flags of an accepted connection, or -1.
unsafe fn take(listener: c_int, flags: c_int) -> c_int {
    match accept4(listener, null_mut(), null_mut(), flags) {
        -1 => -1,
        fd => fcntl(fd, F_GETFL),
    }
}

unsafe fn accepting() {
    let ((fd, address), interrupt) = (listener(), interrupter(0));
    woken!(take(fd, 0), dial(open(0), &address));
    woken!(take(fd, SOCK_NONBLOCK), dial(open(0), &address));
    woken!(take(fd, 0), interrupt());
    call!(take(fd, 1), take(open(0), 0), take(new_pipe().0, 0), get(fd, 1), fcntl(fd, F_GETFL));
    woken!(take(fd, 0), shutdown(fd, SHUT_RDWR));

    let (fd, address) = listener();
    set_option(fd, SOL_SOCKET, SO_RCVTIMEO, val(BRIEF));
    expires!(take(fd, 0));
    call!(dial(open(0), &address), await_events(fd, POLLIN));
    let heir = accept(fd, null_mut(), null_mut());
    expires!(get(heir, 1));
    set_nonblocking(fd);
    call!(take(fd, 0));
}

unsafe fn connecting() {
    let (_, address) = listener();
    let fd = open(0);
    call!(get(fd, 1), put(fd, 1), dial(fd, &address), dial(fd, &address), fcntl(fd, F_GETFL));
    let fd = open(SOCK_NONBLOCK);
    call!(dial(fd, &address), await_events(fd, POLLOUT), option::<c_int>(fd, SOL_SOCKET, SO_ERROR));
    call!(dial(fd, &address), dial(fd, &address), connect(open(0), address.as_ptr().cast(), 1));
}

unsafe fn refusal() {
    // A port that is bound and not listening refuses, and nobody else can take it.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed.bind(&net::ANY_PORT.parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    let (address, fd) = (closed.local_addr().unwrap(), open(SOCK_NONBLOCK));
    call!(dial(open(0), &address), dial(fd, &address), await_events(fd, POLLOUT));
    call!(option::<c_int>(fd, SOL_SOCKET, SO_ERROR), option::<c_int>(fd, SOL_SOCKET, SO_ERROR));
}

unsafe fn full_backlog() {
    let (fd, address) = listener();
    call!(listen(fd, 0), dial(open(0), &address), await_events(fd, POLLIN));
    let impatient = open(0);
    set_option(impatient, SOL_SOCKET, SO_SNDTIMEO, val(BRIEF));
    expires!(dial(impatient, &address));
    close(impatient);
    let late = open(SOCK_NONBLOCK);
    call!(dial(late, &address), dial(late, &address), put(late, 1), get(late, 1));
    expires!(poll(&mut pollfd { fd: late, events: POLLOUT, revents: 0 }, 1, BRIEF_MS));
    woken!(await_events(late, POLLOUT), take(fd, 0));
    call!(option::<c_int>(late, SOL_SOCKET, SO_ERROR), take(fd, 0), put(late, 1));
}

unsafe fn resets() {
    let (near, far) = tcp_pair();
    set_option(far, SOL_SOCKET, SO_LINGER, linger { l_onoff: 1, l_linger: 0 });
    woken!(get(near, 1), close(far));
    call!(get(near, 1), put(near, 1));

    let (near, far) = tcp_pair();
    woken!((1..LARGE as isize).contains(&put(near, LARGE)), close(far));
    call!(put(near, 1), put(near, 1));

    let (near, far) = tcp_pair();
    call!(close(far), get(near, 1), put(near, 1), await_events(near, 0), put(near, 1));
}

/// The kernel's `close` waits for the queued data and a bubble's does not. Both deliver it all.
unsafe fn lingering() {
    let (near, far) = tcp_pair();
    set_option(near, SOL_SOCKET, SO_LINGER, linger { l_onoff: 1, l_linger: 60 });
    let sent = send(near, bytes(LARGE), LARGE, MSG_DONTWAIT);
    let reader = start(|| drain(far, LARGE));
    call!(close(near));
    see!(reader.join().unwrap() == sent as usize);
}

unsafe fn options_read_as_set() {
    let (near, far) = tcp_pair();
    for fd in [near, far, open(0), listener().0] {
        for name in [TCP_NODELAY, TCP_CORK] {
            see!(option::<c_int>(fd, IPPROTO_TCP, name));
            for value in [5, 0] {
                call!(set_option(fd, IPPROTO_TCP, name, value));
                see!(option::<c_int>(dup(fd), IPPROTO_TCP, name));
            }
        }
        call!(set_option(fd, SOL_SOCKET, SO_SNDBUF, 8192));
        see!(option::<c_int>(fd, SOL_SOCKET, SO_SNDBUF));
    }
    let (fd, address) = listener();
    call!(set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1), dial(open(0), &address));
    see!(option::<c_int>(accept(fd, null_mut(), null_mut()), IPPROTO_TCP, TCP_NODELAY));
}

unsafe fn corks() {
    let (near, far) = tcp_pair();
    set_option(far, SOL_SOCKET, SO_RCVTIMEO, val(secs(60)));
    call!(set_option(near, IPPROTO_TCP, TCP_CORK, 1), put(near, 3), get(far, 9));
    call!(set_option(near, IPPROTO_TCP, TCP_CORK, 0));
    call!(send(near, bytes(2), 2, MSG_MORE), get(far, 9));
}
