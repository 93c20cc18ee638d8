//! Making and breaking TCP connections, and their options.

use crate::handlers::*;
use crate::tools::*;
use socket2::SockAddr;
use std::os::fd::IntoRawFd;
use synctest_conformance::net;

cases!(
    accepting,
    connecting,
    refusal,
    full_backlog,
    resets,
    lingering,
    options_read_as_set,
    corks,
    addresses,
    identity,
    connecting_again,
    half_close,
    errors_come_once,
    a_closed_listener,
    queued_bytes,
    a_peek_waits_for_many_short_messages,
    registered_before_connecting,
    edges,
    blocking_again,
    through_stdio,
    fast_open,
    a_deferred_accept,
    what_a_listener_passes_on
);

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

/// The result of `getsockname` or `getpeername`.
unsafe fn name(
    query: unsafe extern "C" fn(c_int, *mut sockaddr, *mut socklen_t) -> c_int,
    fd: c_int,
) -> Option<std::net::SocketAddr> {
    let fill =
        |storage: *mut socket2::SockAddrStorage, length| match query(fd, storage.cast(), length) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        };
    SockAddr::try_init(fill).ok()?.1.as_socket()
}

unsafe fn state(fd: c_int) -> u8 {
    option(fd, IPPROTO_TCP, TCP_INFO)
}

unsafe fn addresses() {
    for (bound, dialled) in [
        ("127.0.0.1", "127.0.0.1"),
        ("0.0.0.0", "127.0.0.7"),
        ("0.0.0.0", "0.0.0.0"),
        ("::", "127.0.0.1"),
        ("::", "::1"),
        ("0.0.0.0", "::ffff:127.0.0.1"),
    ] {
        // A machine may have no IPv6.
        let Ok(listener) = std::net::TcpListener::bind((bound, 0)) else { continue };
        let port = listener.local_addr().unwrap().port();
        let Ok(near) = std::net::TcpStream::connect((dialled, port)) else { continue };
        let (far, from) = listener.accept().unwrap();
        let (own, peer) = (near.local_addr().unwrap(), near.peer_addr().unwrap());
        see!(own.ip(), peer.ip(), from.ip(), far.local_addr().unwrap().ip());
        see!(peer.port() == port, own.port() == from.port(), far.peer_addr().unwrap() == from);
    }
    let ((fd, address), near) = (listener(), open(0));
    let own = SockAddr::from("127.0.0.9:0".parse::<std::net::SocketAddr>().unwrap());
    call!(bind(near, own.as_ptr().cast(), own.len()));
    let before = name(getsockname, near);
    call!(dial(near, &address), bind(near, own.as_ptr().cast(), own.len()), listen(near, 1));
    let (mut length, room) = (4, new::<[u8; 16]>());
    let far = accept(fd, room.cast(), &mut length);
    see!(length, (&*room)[4..].iter().all(|&byte| byte == 0));
    see!(name(getsockname, near) == before, name(getpeername, far) == before);
    call!(getsockname(near, null_mut(), &mut length), getpeername(near, room.cast(), null_mut()));
    call!(put(near, 1), recvfrom(far, bytes(1), 1, 0, room.cast(), &mut length), length);
    call!(sendto(near, bytes(1), 1, 0, own.as_ptr().cast(), own.len()), get(far, 1));
}

unsafe fn identity() {
    let (near, _) = tcp_pair();
    for name in [SO_DOMAIN, SO_TYPE, SO_PROTOCOL, SO_ACCEPTCONN, SO_KEEPALIVE, SO_ERROR] {
        see!(option::<c_int>(near, SOL_SOCKET, name));
    }
    for name in [TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT, TCP_USER_TIMEOUT] {
        call!(option::<c_int>(near, IPPROTO_TCP, name), set_option(near, IPPROTO_TCP, name, -1));
        call!(set_option(near, IPPROTO_TCP, name, 7), option::<c_int>(near, IPPROTO_TCP, name));
    }
    call!(set_option(near, IPPROTO_IP, IP_TTL, 9), option::<c_int>(near, IPPROTO_IP, IP_TTL));
    call!(set_option(near, IPPROTO_TCP, 999, 1), set_option(near, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    call!(set_option(near, SOL_SOCKET, SO_LINGER, linger { l_onoff: 1, l_linger: 3 }));
    see!(option::<[c_int; 2]>(near, SOL_SOCKET, SO_LINGER), state(near));
    call!(read(near, null_mut(), 0), write(near, null(), 1), fcntl(near, F_GETFD));
}

unsafe fn connecting_again() {
    let ((fd, address), near) = (listener(), open(0));
    call!(dial(near, &address));
    let (far, nowhere) = (accept(fd, null_mut(), null_mut()), new::<sockaddr>());
    woken!(get(far, 1), connect(near, nowhere, size_of::<sockaddr>() as u32));
    see!(name(getpeername, near));
    option::<c_int>(near, SOL_SOCKET, SO_ERROR);
    call!(dial(near, &address), put(near, 2), get(accept(fd, null_mut(), null_mut()), 9));
}

unsafe fn half_close() {
    let (near, far) = tcp_pair();
    call!(put(near, 3), shutdown(near, SHUT_WR), await_events(far, POLLRDHUP), state(far));
    call!(await_events(far, POLLIN | POLLOUT), get(far, 9), get(far, 9), put(far, 4), get(near, 9));
    call!(
        send(near, bytes(1), 1, MSG_NOSIGNAL),
        shutdown(near, 9),
        name(getpeername, near).is_some()
    );
    call!(
        shutdown(far, SHUT_WR),
        await_events(near, POLLRDHUP),
        get(near, 9),
        shutdown(near, SHUT_RDWR)
    );
    see!(name(getpeername, near));

    let (near, far) = tcp_pair();
    call!(shutdown(near, SHUT_RDWR), shutdown(near, SHUT_RDWR), name(getpeername, near).is_some());
    call!(get(far, 1), put(far, 1), await_events(far, 0), put(far, 1));
}

unsafe fn errors_come_once() {
    let reset = || {
        let (near, far) = tcp_pair();
        call!(
            put(near, 1),
            put(far, 5),
            await_events(far, POLLIN),
            close(far),
            await_events(near, 0)
        );
        near
    };
    let near = reset();
    call!(
        get(near, 9),
        get(near, 9),
        get(near, 9),
        await_events(near, POLLIN | POLLOUT),
        state(near)
    );
    let near = reset();
    call!(put(near, 1), put(near, 1), await_events(near, 0), shutdown(near, SHUT_WR));
    let near = reset();
    call!(option::<c_int>(near, SOL_SOCKET, SO_ERROR), option::<c_int>(near, SOL_SOCKET, SO_ERROR));
    see!(name(getpeername, near), name(getsockname, near).is_some());
}

unsafe fn a_closed_listener() {
    for stop in [|fd| close(fd), |fd| shutdown(fd, SHUT_RDWR)] as [fn(c_int) -> c_int; 2] {
        let ((fd, address), near) = (listener(), open(0));
        call!(dial(near, &address), put(near, 1), await_events(fd, POLLIN));
        woken!(get(near, 1), stop(fd));
    }
    let ((fd, address), near) = (listener(), open(0));
    call!(dial(near, &address), put(near, 3), close(near));
    let far = accept(fd, null_mut(), null_mut());
    call!(await_events(far, POLLRDHUP), get(far, 9), get(far, 9));
}

unsafe fn queued_bytes() {
    let ((near, far), count) = (tcp_pair(), new::<c_int>());
    call!(ioctl(near, TIOCOUTQ, count), *count, ioctl(far, FIONREAD, count), *count);
    let sent = (0..2000).map(|_| put(near, 5)).sum::<isize>();
    call!(
        sent,
        recv(far, bytes(10_000), 10_000, MSG_PEEK | MSG_WAITALL),
        ioctl(far, FIONREAD, count),
        *count
    );
    call!(recv(far, null_mut(), 100, MSG_TRUNC), get(far, 20_000));
}

unsafe fn a_peek_waits_for_many_short_messages() {
    let ((near, far), room) = (tcp_pair(), bytes(3000));
    let numbers = || (0..3000).map(|number| number as u8);
    let writer = std::thread::spawn(move || {
        set_option(near, IPPROTO_TCP, TCP_NODELAY, 1);
        for byte in numbers() {
            send(near, (&raw const byte).cast(), 1, 0);
            usleep(1);
        }
    });
    call!(recv(far, room, 3000, MSG_PEEK | MSG_WAITALL), recv(far, room, 3000, 0));
    see!(numbers().eq(std::slice::from_raw_parts(room.cast::<u8>(), 3000).iter().copied()));
    writer.join().unwrap();
}

unsafe fn next_event(epoll: c_int, timeout: c_int) -> i64 {
    let event = new::<epoll_event>();
    epoll_wait(epoll, event, 1, timeout);
    i64::from((*event).events) << 8 | (*event).u64 as i64
}

unsafe fn registered_before_connecting() {
    let ((fd, address), near, epoll) = (listener(), open(SOCK_CLOEXEC), epoll_create1(0));
    let copy = dup(near);
    call!(epoll_ctl(
        epoll,
        EPOLL_CTL_ADD,
        near,
        &mut epoll_event { events: EPOLLIN as u32, u64: 7 }
    ));
    call!(dial(near, &address), fcntl(near, F_GETFD), fcntl(copy, F_GETFD), put(copy, 2));
    let far = accept(fd, null_mut(), null_mut());
    woken!(next_event(epoll, -1), put(far, 1));
    call!(
        get(far, 9),
        get(copy, 9),
        close(near),
        put(copy, 1),
        get(far, 9),
        close(copy),
        get(far, 9)
    );
}

unsafe fn edges() {
    let ((near, far), epoll) = (tcp_pair(), epoll_create1(0));
    set_nonblocking(near);
    let events = (EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET) as u32;
    call!(
        epoll_ctl(epoll, EPOLL_CTL_ADD, near, &mut epoll_event { events, u64: 1 }),
        next_event(epoll, 0)
    );
    woken!(next_event(epoll, -1), put(far, 4));
    call!(
        get(near, 1),
        next_event(epoll, 0),
        await_events(near, POLLIN),
        get(near, 9),
        get(near, 9)
    );
    woken!(next_event(epoll, -1), put(far, 1));
    call!(get(near, 9), next_event(epoll, 0));
    woken!(next_event(epoll, -1), close(far));
}

unsafe fn blocking_again() {
    let (near, far) = tcp_pair();
    woken!(get(near, 1), put(far, 1));
    call!(ioctl(dup(near), FIONBIO, &1), get(near, 1), fcntl(near, F_SETFL, 0));
    woken!(get(near, 1), put(far, 1));
}

unsafe fn through_stdio() {
    let (near, far) = tcp_pair();
    call!(put(far, 2), put(near, 1));
    let stream = fdopen(near, c"r+".as_ptr());
    call!(fputs(c"ab".as_ptr(), stream) >= 0, fflush(stream), put(near, 1));
    let text = new::<[u8; 4]>();
    call!(recv(far, text.cast(), 4, MSG_WAITALL), fgetc(stream), fclose(stream), get(far, 1));
    see!(*text);
}

unsafe fn fast_open() {
    let ((fd, address), near) = (listener(), open(0));
    // A machine may have it turned off.
    if std::fs::read_to_string("/proc/sys/net/ipv4/tcp_fastopen")
        .is_ok_and(|mode| mode.trim() == "1")
    {
        call!(sendto(near, bytes(3), 3, MSG_FASTOPEN, address.as_ptr().cast(), address.len()));
        call!(get(accept(fd, null_mut(), null_mut()), 9));
    }
    see!(fd > 0);
}

unsafe fn a_deferred_accept() {
    let ((fd, address), near) = (listener(), open(0));
    call!(set_option(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, 3600), dial(near, &address));
    woken!(get(accept(fd, null_mut(), null_mut()), 9), put(near, 3));
}

unsafe fn what_a_listener_passes_on() {
    let (fd, address) = listener();
    let options = [
        (SOL_SOCKET, SO_KEEPALIVE, 1),
        (IPPROTO_TCP, TCP_KEEPIDLE, 9),
        (SOL_SOCKET, SO_RCVBUF, 9000),
        (IPPROTO_IP, IP_TTL, 3),
    ];
    options.iter().for_each(|&(level, name, value)| call!(set_option(fd, level, name, value)));
    call!(dial(open(0), &address));
    let far = accept(fd, null_mut(), null_mut());
    see!(options.map(|(level, name, _)| option::<c_int>(far, level, name)));
}
