//! UDP, and Unix sockets that keep message boundaries.

use crate::tools::*;
use synctest_conformance::net::datagram_pair;

cases!(
    a_refusal_that_the_program_did_not_ask_for,
    boundaries,
    timeouts,
    batches,
    refusal,
    a_full_unix_queue,
    a_full_udp_queue_drops
);

unsafe fn pairs() -> [(c_int, c_int); 3] {
    [raw(datagram_pair()), unix_pair(SOCK_DGRAM), unix_pair(SOCK_SEQPACKET)]
}

unsafe fn boundaries() {
    for (near, far) in pairs() {
        woken!(get(near, 9), put(far, 4));
        woken!(recv(near, bytes(9), 9, 0), send(far, bytes(0), 0, 0));
        woken!(recv(near, bytes(9), 9, MSG_WAITALL), put(far, 4));
        woken!(recv(near, bytes(2), 2, MSG_PEEK | MSG_TRUNC), put(far, 7));
        let mut cut = message(2);
        call!(recvmsg(near, &mut cut, 0), cut.msg_flags, recv(near, bytes(9), 9, MSG_DONTWAIT));
        let mut size = size_of::<sockaddr_storage>() as socklen_t;
        let sender = new::<sockaddr_storage>().cast();
        woken!(recvfrom(near, bytes(9), 9, 0, sender, &mut size), put(far, 1));
        call!(size, put(far, LARGE));
    }
}

unsafe fn timeouts() {
    for (near, _) in pairs() {
        set_option(near, SOL_SOCKET, SO_RCVTIMEO, val(BRIEF));
        expires!(get(near, 1));
        expires!(recvmmsg(near, batch().as_mut_ptr(), 3, 0, null_mut()));
    }
}

unsafe fn batch() -> [mmsghdr; 3] {
    [4, 5, 6].map(|size| mmsghdr { msg_hdr: message(size), msg_len: 0 })
}

unsafe fn batches() {
    for (near, far) in pairs() {
        let (mut sent, mut received) = (batch(), batch());
        let mut receive = |flags| recvmmsg(near, received.as_mut_ptr(), 3, flags, null_mut());
        call!(receive(MSG_DONTWAIT));
        woken!(receive(MSG_WAITFORONE), put(far, 1));
        woken!(receive(0), (put(far, 1), settle(), sendmmsg(far, sent.as_mut_ptr(), 2, 0)));
        see!(sent.map(|entry| entry.msg_len), received.map(|entry| entry.msg_len));
    }
}

unsafe fn refusal() {
    let (near, far) = raw(datagram_pair());
    close(far);
    woken!(get(near, 1), put(near, 1));
    call!(put(near, 1), await_events(near, POLLIN), put(near, 1));
    woken!(get(near, 1), shutdown(near, SHUT_RD));
}

unsafe fn a_full_unix_queue() {
    for kind in [SOCK_DGRAM, SOCK_SEQPACKET] {
        let (near, far) = unix_pair(kind);
        let fill = || (0..).take_while(|_| send(near, bytes(999), 999, MSG_DONTWAIT) > 0).count();
        let empty = || while recv(far, bytes(999), 999, MSG_DONTWAIT) > 0 {};
        see!(fill());
        woken!(put(near, 999), empty());
        fill();
        woken!(sendmmsg(near, batch().as_mut_ptr(), 3, 0), empty());
        fill();
        set_option(near, SOL_SOCKET, SO_SNDTIMEO, val(BRIEF));
        expires!(put(near, 999));
    }
}

unsafe fn a_full_udp_queue_drops() {
    let (near, far) = raw(datagram_pair());
    set_option(far, SOL_SOCKET, SO_RCVBUF, 4096);
    see!((0..100).map(|_| put(near, 1000)).sum::<isize>());
    call!(get(far, 2000));
    see!((0..).take_while(|_| recv(far, bytes(9), 9, MSG_DONTWAIT) > 0).count() < 99);
}

/// Without `IP_RECVERR`, a socket that is not connected hears of no refusal.
unsafe fn a_refusal_that_the_program_did_not_ask_for() {
    use std::os::fd::AsRawFd;
    let (socket, gone) =
        (std::net::UdpSocket::bind("127.0.0.1:0").unwrap(), datagram_pair().0.local_addr());
    let (fd, gone) = (socket.as_raw_fd(), gone.unwrap());
    set_option(fd, SOL_SOCKET, SO_RCVTIMEO, val(BRIEF));
    see!(socket.send_to(b"?", gone).is_ok(), socket.send_to(b"?", gone).is_ok());
    expires!(get(fd, 1));
    see!(option::<c_int>(fd, IPPROTO_IP, IP_RECVERR), option::<c_int>(fd, SOL_SOCKET, SO_ERROR));
    call!(set_option(fd, IPPROTO_IP, IP_RECVERR, 1), recv(fd, bytes(9), 9, MSG_ERRQUEUE));
    see!(socket.send_to(b"?", gone).is_ok());
    call!(await_events(fd, 0), recv(fd, bytes(9), 9, MSG_ERRQUEUE));
}
