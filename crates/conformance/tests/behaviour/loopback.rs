//! Traffic between a bubble's own sockets takes no time, whatever the kernel holds back.

use crate::prelude::*;
use socket2::{Domain, SockRef, Socket, Type};
use std::net::{Shutdown, SocketAddr, TcpStream};

fn impatient_connection() -> (TcpStream, TcpStream) {
    let (near, far) = connection();
    far.set_read_timeout(Some(ms(1))).unwrap();
    (near, far)
}

fn drain(mut stream: impl Read) -> u64 {
    std::io::copy(&mut stream, &mut std::io::sink()).unwrap()
}

#[synctest::test]
fn a_header_and_a_body_in_separate_writes() {
    let (mut near, mut far) = impatient_connection();
    for _ in 0..2000 {
        near.write_all(b"head").unwrap();
        near.write_all(b"body").unwrap();
        far.read_exact(&mut [0; 8]).unwrap();
        far.write_all(b"k").unwrap();
        near.read_exact(&mut [0]).unwrap();
    }
    assert_eq!(elapsed(), NO_TIME);
}

#[synctest::test]
fn buffers_that_shrink_after_connecting() {
    let (mut near, far) = impatient_connection();
    SockRef::from(&near).set_send_buffer_size(2048).unwrap();
    SockRef::from(&far).set_recv_buffer_size(2048).unwrap();
    thread::spawn(move || near.write_all(&[1; 150_000]).unwrap());
    assert_eq!(takes(NO_TIME, || drain(far)), 150_000);
}

#[synctest::test]
fn a_receive_window_smaller_than_a_segment() {
    let listener = listener();
    SockRef::from(&listener).set_recv_buffer_size(1).unwrap();
    let mut near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (far, _) = listener.accept().unwrap();
    far.set_read_timeout(Some(ms(1))).unwrap();
    thread::spawn(move || near.write_all(&[1; 100_000]).unwrap());
    assert_eq!(takes(NO_TIME, || drain(far)), 100_000);
}

#[synctest::test]
fn a_corked_write() {
    let (mut near, mut far) = impatient_connection();
    SockRef::from(&near).set_tcp_cork(true).unwrap();
    near.write_all(b"held").unwrap();
    takes(NO_TIME, || far.read_exact(&mut [0; 4])).unwrap();
    assert!(SockRef::from(&near).tcp_cork().unwrap());
}

#[synctest::test]
fn data_that_outlives_its_closed_sender() {
    let (near, far) = impatient_connection();
    let sent = SockRef::from(&near).send_with_flags(&vec![1; 16 << 20], libc::MSG_DONTWAIT);
    drop(near);
    sleep(HOUR);
    assert_eq!(takes(NO_TIME, || drain(far)), sent.unwrap() as u64);
}

#[synctest::test]
fn a_reader_that_sleeps_between_reads_sets_the_pace() {
    let (mut near, mut far) = impatient_connection();
    thread::spawn(move || near.write_all(&vec![1; 20 << 20]).unwrap());
    for _ in 0..20 {
        sleep(secs(1));
        far.read_exact(&mut vec![0; 1 << 20]).unwrap();
    }
    assert_eq!(elapsed(), secs(20));
}

#[synctest::test]
fn a_write_to_a_peer_that_never_reads_times_out() {
    let (mut near, _far) = connection();
    near.set_write_timeout(Some(HOUR)).unwrap();
    assert_eq!(near.write_all(&vec![1; 64 << 20]).unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(elapsed() >= HOUR && elapsed().as_nanos().is_multiple_of(HOUR.as_nanos()));
}

#[synctest::test]
fn wait_covers_data_on_its_way() {
    let (mut near, far) = connection();
    let reader = thread::spawn(|| drain(far));
    near.write_all(&vec![1; 8 << 20]).unwrap();
    near.shutdown(Shutdown::Write).unwrap();
    synctest::wait();
    assert!(reader.is_finished());
}

fn listener_with_backlog(backlog: i32) -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&ANY_PORT.parse::<SocketAddr>().unwrap().into()).unwrap();
    socket.listen(backlog).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

#[synctest::test]
fn more_clients_than_the_backlog_are_served_as_soon_as_there_is_room() {
    let (listener, address) = listener_with_backlog(2);
    after(secs(5), move || (0..40).for_each(|_| _ = listener.accept().unwrap().0.send(b"k")));
    let served = side_by_side(|index| {
        let stream = match index % 2 {
            0 => TcpStream::connect(address),
            _ => TcpStream::connect_timeout(&address, secs(6)),
        };
        (drain(stream.unwrap()), elapsed())
    });
    assert_eq!(served, [(1, secs(5)); 40]);
}

#[synctest::test]
fn a_connect_to_a_full_backlog_times_out_and_then_is_refused() {
    let (listener, address) = listener_with_backlog(0);
    let _queued = TcpStream::connect(address).unwrap();
    let connect = || TcpStream::connect_timeout(&address, secs(30)).unwrap_err().kind();
    assert_eq!(takes(secs(30), connect), ErrorKind::TimedOut);
    after(secs(10), || drop(listener));
    assert_eq!(takes(secs(10), connect), ErrorKind::ConnectionRefused);
}

#[synctest::test]
fn a_connection_that_nobody_has_accepted_is_not_outside() {
    let listener = listener();
    let mut near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    near.write_all(b"request").unwrap();
    near.set_read_timeout(Some(HOUR)).unwrap();
    assert_eq!(takes(HOUR, || near.read(&mut [0])).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[synctest::test]
fn idle_sockets_of_every_kind_let_the_clock_jump() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let named = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let mut client = std::os::unix::net::UnixStream::connect(&path).unwrap();
    let (mut served, _) = named.accept().unwrap();
    let (listener, (near, far), (sender, receiver)) = (listener(), connection(), datagram_pair());
    let unconnected = std::net::UdpSocket::bind(ANY_PORT).unwrap();
    thread::spawn(move || named.accept());
    thread::spawn(move || client.read(&mut [0]));
    thread::spawn(move || served.read(&mut [0]));
    thread::spawn(move || listener.accept());
    thread::spawn(move || drain(near));
    thread::spawn(move || drain(far));
    thread::spawn(move || (receiver.recv(&mut [0]), sender));
    thread::spawn(move || unconnected.recv(&mut [0]));
    assert_jumps();
}

#[synctest::test]
fn other_loopback_addresses_are_the_bubbles_too() {
    for (bound, dialled) in [("127.0.0.2:0", "127.0.0.2"), ("[::1]:0", "::1")] {
        // A machine may have no IPv6.
        let Ok(listener) = std::net::TcpListener::bind(bound) else { continue };
        let port = listener.local_addr().unwrap().port();
        after(HOUR, move || listener.accept().unwrap().0.write_all(b"k"));
        assert_eq!(takes(HOUR, || drain(TcpStream::connect((dialled, port)).unwrap())), 1);
    }
}

#[synctest::test]
fn a_unix_socket_under_another_spelling_of_its_path() {
    let folder = tempfile::tempdir().unwrap();
    let listener = std::os::unix::net::UnixListener::bind(folder.path().join("socket")).unwrap();
    let near = std::os::unix::net::UnixStream::connect(folder.path().join("./socket")).unwrap();
    after(HOUR, move || listener.accept().unwrap().0.write_all(b"k"));
    assert_eq!(takes(HOUR, || drain(near)), 1);
}

#[synctest::test]
fn a_port_that_two_listeners_shared() {
    let open = |address: SocketAddr| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_port(true).and_then(|()| socket.bind(&address.into())).unwrap();
        socket.listen(8).unwrap();
        socket
    };
    let listener = open(ANY_PORT.parse().unwrap());
    let address = listener.local_addr().unwrap().as_socket().unwrap();
    drop(open(address));
    after(HOUR, move || listener.accept().unwrap().0.send(b"k"));
    assert_eq!(takes(HOUR, || drain(TcpStream::connect(address).unwrap())), 1);
}

#[synctest::test]
fn a_host_name_is_resolved_in_no_time() {
    let (listener, _watchdog) = (listener(), raised_after(ms(1)));
    let port = listener.local_addr().unwrap().port();
    takes(NO_TIME, || TcpStream::connect(("localhost", port))).unwrap();
}

#[synctest::test]
fn a_datagram_to_a_peer_that_has_gone_gets_no_answer() {
    let (near, far) = datagram_pair();
    let (asker, address) =
        (std::net::UdpSocket::bind(ANY_PORT).unwrap(), far.local_addr().unwrap());
    drop((near, far));
    asker.set_read_timeout(Some(HOUR)).unwrap();
    asker.send_to(b"?", address).unwrap();
    takes(HOUR, || asker.recv(&mut [0])).unwrap_err();
}

/// A child that has come and gone changes nothing for the bubble's own traffic.
mod after_a_child {
    use super::*;

    fn run_a_child() {
        assert!(std::process::Command::new("true").status().unwrap().success());
    }

    #[synctest::test]
    fn data_outlives_its_closed_sender() {
        run_a_child();
        let (mut near, far) = impatient_connection();
        SockRef::from(&far).set_recv_buffer_size(2048).unwrap();
        thread::spawn(move || near.write_all(&[1; 150_000]).unwrap());
        assert_eq!(takes(NO_TIME, || drain(far)), 150_000);
    }

    #[synctest::test]
    fn a_datagram_socket_outlives_its_peer() {
        run_a_child();
        let (near, far) = std::os::unix::net::UnixDatagram::pair().unwrap();
        drop(far);
        near.set_read_timeout(Some(HOUR)).unwrap();
        takes(HOUR, || near.recv(&mut [0])).unwrap_err();
    }
}
