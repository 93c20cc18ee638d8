//! What TCP and Unix stream sockets have in common.

use crate::tools::*;
use std::os::fd::IntoRawFd;

cases!(
    new_names_of_the_timeouts,
    what_an_accepted_socket_inherits,
    a_low_water_mark,
    each_way_to_receive,
    each_way_to_send,
    receive_flags,
    low_water_mark,
    timeouts,
    shutting_down,
    sending_a_file,
    passing_a_descriptor,
    unix_listener,
);

unsafe fn pairs() -> [(c_int, c_int); 2] {
    [tcp_pair(), unix_pair(SOCK_STREAM)]
}

unsafe fn each_way_to_receive() {
    for (near, far) in pairs() {
        call!(get(near, 0), recv(near, bytes(9), 9, MSG_DONTWAIT));
        woken!(get(near, 9), put(far, 1));
        woken!(readv(near, &part(9), 1), put(far, 2));
        woken!(recv(near, bytes(9), 9, 0), put(far, 3));
        woken!(recvfrom(near, bytes(9), 9, 0, null_mut(), null_mut()), put(far, 4));
        woken!(recvmsg(near, &mut message(9), 0), put(far, 5));
        woken!(syscall(SYS_read, near, bytes(9), 9), put(far, 6));
        call!(fcntl(near, F_GETFL));
        set_nonblocking(near);
        call!(get(near, 9), recv(near, bytes(9), 9, MSG_WAITALL));
    }
}

unsafe fn each_way_to_send() {
    for (near, far) in pairs() {
        woken!(put(near, LARGE), drain(far, LARGE));
        woken!(writev(near, [part(LARGE), part(3)].as_ptr(), 2), drain(far, LARGE + 3));
        woken!(send(near, bytes(LARGE), LARGE, 0), drain(far, LARGE));
        woken!(sendto(near, bytes(LARGE), LARGE, 0, null(), 0), drain(far, LARGE));
        woken!(sendmsg(near, &message(LARGE), 0), drain(far, LARGE));
        see!((1..LARGE as isize).contains(&send(near, bytes(LARGE), LARGE, MSG_DONTWAIT)));
    }
}

unsafe fn receive_flags() {
    for (near, far) in pairs() {
        woken!(recv(near, bytes(9), 9, MSG_PEEK), put(far, 4));
        woken!(recv(near, bytes(9), 9, MSG_WAITALL), (put(far, 2), settle(), put(far, 3)));
        put(far, 1);
        woken!(recvmsg(near, &mut message(3), MSG_WAITALL), put(far, 2));
        put(far, 2);
        woken!(recv(near, bytes(9), 9, MSG_WAITALL), close(far));
    }
    let (near, far) = tcp_pair();
    put(far, 2);
    woken!(recv(near, bytes(5), 5, MSG_WAITALL | MSG_PEEK), put(far, 3));
    call!(get(near, 9), recv(near, bytes(1), 1, MSG_OOB), recv(near, bytes(1), 1, MSG_ERRQUEUE));
    woken!(await_events(near, POLLPRI), send(far, bytes(1), 1, MSG_OOB));
    call!(recv(near, bytes(1), 1, MSG_OOB));
}

unsafe fn low_water_mark() {
    let (near, far) = tcp_pair();
    call!(set_option(near, SOL_SOCKET, SO_RCVLOWAT, 4));
    woken!(get(near, 9), (put(far, 2), settle(), put(far, 3)));
    put(far, 2);
    expires!(poll(&mut pollfd { fd: near, events: POLLIN, revents: 0 }, 1, BRIEF_MS));
    call!(recv(near, bytes(9), 9, MSG_DONTWAIT), put(far, 3));
    woken!(await_events(near, POLLIN), set_option(near, SOL_SOCKET, SO_RCVLOWAT, 3));
    call!(get(near, 9), put(far, 1));
    woken!(get(near, 9), close(far));
}

unsafe fn timeouts() {
    for (near, far) in pairs() {
        for name in [SO_RCVTIMEO, SO_SNDTIMEO] {
            call!(set_option(near, SOL_SOCKET, name, val(BRIEF)));
            see!(option::<timeval>(near, SOL_SOCKET, name).tv_usec);
        }
        expires!(get(near, 1));
        expires!(recvmsg(dup(near), &mut message(1), 0));
        call!(put(far, 2), await_events(near, POLLIN));
        expires!(recv(near, bytes(9), 9, MSG_WAITALL));
        expires!((1..LARGE as isize).contains(&put(near, LARGE)));
        while put(near, 1 << 20) > 0 {}
        call!(set_option(near, SOL_SOCKET, SO_RCVTIMEO, timeval { tv_sec: 0, tv_usec: -1 }));
        call!(set_option(near, SOL_SOCKET, SO_RCVTIMEO, val(Duration::ZERO)));
        woken!(get(near, 1), (usleep(50_000), put(far, 1)));
    }
}

unsafe fn shutting_down() {
    for (near, far) in pairs() {
        woken!(get(near, 1), shutdown(far, SHUT_WR));
        call!(put(far, 1), put(near, 1), get(far, 9), await_events(near, POLLIN | POLLRDHUP));
        woken!(get(far, 1), shutdown(far, SHUT_RD));
    }
    for (near, _) in pairs() {
        woken!((1..LARGE as isize).contains(&put(near, LARGE)), shutdown(near, SHUT_RDWR));
        call!(put(near, 1), get(near, 1));
    }
}

unsafe fn sending_a_file() {
    std::fs::write("file", vec![1; LARGE]).unwrap();
    for (near, far) in pairs() {
        let (file, offset) = (std::fs::File::open("file").unwrap().into_raw_fd(), new());
        woken!(sendfile(near, file, offset, LARGE), drain(far, LARGE));
        call!(*offset, lseek(file, 0, SEEK_CUR), sendfile(near, file, offset, 1));
        woken!(sendfile(near, file, null_mut(), LARGE + 1), drain(far, LARGE));
        let (input, output) = new_pipe();
        woken!(splice(near, null_mut(), output, null_mut(), 9, 0), put(far, 4));
        call!(splice(input, null_mut(), near, null_mut(), 9, 0), get(far, 9));
    }
}

unsafe fn passing_a_descriptor() {
    let ((near, far), (input, output)) = (unix_pair(SOCK_STREAM), new_pipe());
    let with_room = |size| msghdr {
        msg_control: new::<[cmsghdr; 4]>().cast(),
        msg_controllen: CMSG_SPACE(4) as usize,
        ..message(size)
    };
    let (sent, mut received) = (with_room(LARGE), with_room(1));
    let header = CMSG_FIRSTHDR(&sent);
    *header =
        cmsghdr { cmsg_len: CMSG_LEN(4) as usize, cmsg_level: SOL_SOCKET, cmsg_type: SCM_RIGHTS };
    *CMSG_DATA(header).cast() = input;
    let sender = blocked(|| sendmsg(near, &sent, 0));
    call!(recvmsg(far, &mut received, 0), received.msg_controllen);
    let (mut left, mut repeats, mut rest) = (LARGE - 1, 0, with_room(LARGE));
    while left > 0 {
        rest.msg_controllen = CMSG_SPACE(4) as usize;
        left -= usize::try_from(recvmsg(far, &mut rest, 0)).unwrap();
        repeats += usize::from(rest.msg_controllen > 0);
    }
    see!(sender.join().unwrap(), repeats, close(input));
    let fd = *CMSG_DATA(CMSG_FIRSTHDR(&received)).cast();
    expires!(poll(&mut pollfd { fd, events: POLLIN, revents: 0 }, 1, BRIEF_MS));
    woken!(get(fd, 9), put(output, 4));
}

unsafe fn unix_listener() {
    let address = socket2::SockAddr::unix("socket").unwrap();
    let dial = |fd| connect(fd, address.as_ptr().cast(), address.len());
    let open = |flags| socket(AF_UNIX, SOCK_STREAM | flags, 0);
    let listener = open(0);
    let take = || accept(listener, null_mut(), null_mut());
    call!(dial(open(0)), bind(listener, address.as_ptr().cast(), address.len()), dial(open(0)));
    call!(listen(listener, 0));
    woken!(take() >= 0, dial(open(0)));
    call!(dial(open(0)), dial(open(SOCK_NONBLOCK)));
    let impatient = open(0);
    set_option(impatient, SOL_SOCKET, SO_SNDTIMEO, val(BRIEF));
    expires!(dial(impatient));
    woken!(dial(open(0)), take());
    woken!(dial(open(0)), close(listener));
}

/// `SO_RCVTIMEO_NEW` and `SO_SNDTIMEO_NEW`.
unsafe fn new_names_of_the_timeouts() {
    let (near, _far) = unix_pair(SOCK_STREAM);
    call!(
        set_option(near, SOL_SOCKET, 66, val(BRIEF)),
        set_option(near, SOL_SOCKET, 67, val(BRIEF))
    );
    expires!(get(near, 1));
    while send(near, bytes(999), 999, MSG_DONTWAIT) > 0 {}
    expires!(put(near, 999));
}

/// TCP takes the timeout that its listener had at the handshake. A Unix socket takes none.
unsafe fn what_an_accepted_socket_inherits() {
    use std::os::fd::AsRawFd;
    let unix = std::os::unix::net::UnixListener::bind("socket").unwrap();
    set_option(unix.as_raw_fd(), SOL_SOCKET, SO_RCVTIMEO, val(BRIEF));
    let (near, far) =
        raw((std::os::unix::net::UnixStream::connect("socket").unwrap(), unix.accept().unwrap().0));
    woken!(get(far, 1), (usleep(5000 * BRIEF_MS as u32), put(near, 1)));

    let tcp = synctest_conformance::net::listener();
    let dial = || std::net::TcpStream::connect(tcp.local_addr().unwrap()).unwrap();
    let early = dial();
    await_events(tcp.as_raw_fd(), POLLIN);
    set_option(tcp.as_raw_fd(), SOL_SOCKET, SO_RCVTIMEO, val(BRIEF));
    let (near, far) = raw((early, tcp.accept().unwrap().0));
    woken!(get(far, 1), (usleep(5000 * BRIEF_MS as u32), put(near, 1)));
    let late = dial();
    await_events(tcp.as_raw_fd(), POLLIN);
    let (_, far) = raw((late, tcp.accept().unwrap().0));
    expires!(get(far, 1));
}

unsafe fn a_low_water_mark() {
    let (near, far) = unix_pair(SOCK_STREAM);
    call!(set_option(near, SOL_SOCKET, SO_RCVLOWAT, 4), put(far, 2));
    woken!(get(near, 9), put(far, 3));
    call!(put(far, 2), get(near, 2), put(far, 1), recv(near, bytes(9), 9, MSG_DONTWAIT));
}
