//! Names, addresses, and what a link does to a stream.

use super::*;
use socket2::{Domain, SockRef, Socket, Type};
use std::ffi::CStr;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use synctest::net;

#[synctest::test]
fn a_host_has_its_own_ports_and_its_own_loopback() {
    let [a, b] = ["a", "b.Test"].map(Host::new);
    let bind = |host: &Host, address: &str| host.enter(|| TcpListener::bind(address));
    let (on_a, _on_b) = (bind(&a, "127.0.0.1:80").unwrap(), bind(&b, "b.test:80").unwrap());
    assert_eq!(on_a.local_addr().unwrap().to_string(), "127.0.0.1:80");
    assert_eq!(bind(&b, "0.0.0.0:80").unwrap_err().kind(), ErrorKind::AddrInUse);
    assert_eq!(bind(&a, "b.test:81").unwrap_err().kind(), ErrorKind::AddrNotAvailable);
    assert_eq!(TcpListener::bind("a:81").unwrap_err().kind(), ErrorKind::AddrNotAvailable);

    a.enter(|| TcpStream::connect("127.0.0.1:80")).unwrap();
    assert_eq!(
        b.enter(|| TcpStream::connect("a:80")).unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
    assert_eq!(
        ("B.TEST.", 1).to_socket_addrs().unwrap().collect::<Vec<_>>(),
        [(b.address(), 1).into()]
    );
    drop(on_a);
    assert_eq!(bind(&a, "0.0.0.0:80").unwrap().local_addr().unwrap().to_string(), "0.0.0.0:80");
    assert_eq!(bind(&a, "a:0").unwrap().local_addr().unwrap().ip(), a.address());
}

#[synctest::test]
fn a_host_reaches_a_listener_of_the_test_itself() {
    let (host, listener) = (Host::new("a"), listener());
    let near = host.enter(|| TcpStream::connect(listener.local_addr().unwrap())).unwrap();
    let (far, from) = listener.accept().unwrap();
    assert_eq!(from.ip(), host.address());
    pass_byte(&near, &far);
}

#[synctest::test]
fn hosts_speak_ipv6() {
    let [app, db] = ["app", "db"].map(Host::new);
    // A kernel may have no IPv6.
    let Ok(both) = db.enter(|| TcpListener::bind("[::]:80")) else { return };
    net::link(&app, &db).latency(ms(5));
    let near = app.enter(|| TcpStream::connect((db.address_v6(), 80))).unwrap();
    let (far, from) = both.accept().unwrap();
    assert_eq!((from.ip(), elapsed()), (app.address_v6().into(), ms(15)));
    takes(ms(5), || pass_byte(&near, &far));
    let _near = app.enter(|| TcpStream::connect("db:80")).unwrap();
    assert_eq!(both.accept().unwrap().1.ip(), app.address().to_ipv6_mapped());

    let only = db.enter(|| Socket::new(Domain::IPV6, Type::STREAM, None)).unwrap();
    only.set_only_v6(true)
        .and_then(|()| only.bind(&"[::]:81".parse::<SocketAddr>().unwrap().into()))
        .unwrap();
    only.listen(1).unwrap();
    assert_eq!(TcpStream::connect("db:81").unwrap_err().kind(), ErrorKind::ConnectionRefused);
    db.enter(|| TcpListener::bind("0.0.0.0:81")).unwrap();
    TcpStream::connect((db.address_v6(), 81)).and_then(|_| only.accept()).unwrap();
}

#[synctest::test]
fn each_direction_has_its_own_latency() {
    let ([app, db], near, far) = connected_hosts();
    net::link(&app, &db).latency(ms(10)).one_way().latency(ms(70));
    takes(ms(70), || pass_byte(&near, &far));
    takes(ms(10), || pass_byte(&far, &near));
    let refusal = takes(ms(80), || app.enter(|| TcpStream::connect("db:1")));
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

#[synctest::test(latency = "30ms")]
fn the_option_delays_sockets_that_are_on_no_host() {
    let (near, far) = takes(ms(90), connection);
    takes(ms(30), || pass_byte(&near, &far));
    let (near, far) = datagram_pair();
    takes(ms(30), || near.send(b"x").and_then(|_| far.recv(&mut [0]))).unwrap();
    assert_eq!(near.peer_addr().unwrap(), far.local_addr().unwrap());
}

#[synctest::test]
fn bandwidth_is_shared_and_takes_effect_at_once() {
    let ([app, db], mut near, mut far) = connected_hosts();
    net::link(&app, &db).bandwidth(100_000);
    near.write_all(&[1; 1_000_000]).unwrap();
    let (small, from) = app.enter(|| {
        let listener = db.enter(|| TcpListener::bind("db:81")).unwrap();
        (TcpStream::connect("db:81").unwrap(), listener.accept().unwrap().0)
    });
    pass_byte(&small, &from);
    assert!(elapsed() < ms(100), "a small message does not wait for the whole of a large one");
    far.read_exact(&mut [0; 500_000]).unwrap();
    assert_about(secs(5), ms(20));
    net::link(&app, &db).bandwidth(u64::MAX);
    far.read_exact(&mut [0; 500_000]).unwrap();
    assert_about(secs(5), ms(40));
}

#[synctest::test(seed = 3)]
fn a_stream_stays_whole_over_a_bad_link() {
    let ([app, db], mut near, mut far) = connected_hosts();
    net::link(&app, &db).latency(ms(20)).jitter(ms(50)).loss(0.1).bandwidth(10 << 20);
    let sent: Vec<u8> = (0..1_000_000).map(|index| (index % 251) as u8).collect();
    let copy = sent.clone();
    thread::spawn(move || copy.chunks(7001).for_each(|part| near.write_all(part).unwrap()));
    let mut received = Vec::new();
    far.read_to_end(&mut received).unwrap();
    assert!(received == sent && elapsed() > ms(300));
}

#[synctest::test]
fn a_partition_holds_only_a_window_of_data_and_then_blocks_the_sender() {
    let ([app, db], mut near, mut far) = connected_hosts();
    net::link(&app, &db).latency(ms(10));
    net::partition([&app], [&db]);
    near.set_write_timeout(Some(secs(60))).unwrap();
    let sent = takes(secs(60), || near.write(&vec![1; 64 << 20])).unwrap();
    // With no syscall user dispatch, data passes through a Unix socket, which holds a little more.
    assert!((4 << 20..5 << 20).contains(&sent), "{sent}");
    let mut entry = libc::pollfd { fd: near.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
    // SAFETY: there is one entry.
    assert_eq!(unsafe { libc::poll(&mut entry, 1, 0) }, 0);
    drop(near);
    net::heal();
    takes(ms(10), || far.read_exact(&mut vec![0; 4 << 20])).unwrap();
    assert_eq!(drain(far), sent as u64 - (4 << 20));
}

#[synctest::test]
fn a_partition_holds_what_is_already_on_its_way() {
    let ([app, db], mut near, mut far) = connected_hosts();
    net::link(&app, &db).latency(ms(10));
    near.write_all(b"x").unwrap();
    net::partition([app], [db]);
    after(secs(5), net::heal);
    takes(secs(5) + ms(10), || far.read_exact(&mut [0])).unwrap();
}

#[synctest::test]
fn a_long_partition_ends_connections_and_handshakes() {
    let ([app, db], mut near, far) = connected_hosts();
    net::partition([&app], [&db]);
    let failure = takes(secs(127), || app.enter(|| TcpStream::connect("db:80")));
    assert_eq!(failure.unwrap_err().kind(), ErrorKind::TimedOut);
    near.write_all(b"x").unwrap();
    assert_eq!(takes(ms(924_600), || read_error(&near)), ErrorKind::TimedOut);

    SockRef::from(&far).set_tcp_user_timeout(Some(secs(3))).unwrap();
    (&far).write_all(b"x").unwrap();
    assert_eq!(takes(secs(3), || read_error(&far)), ErrorKind::TimedOut);
}

#[synctest::test]
fn a_reset_reaches_both_ends() {
    let ([app, db], near, far) = connected_hosts();
    net::link(&db, &app).one_way().reset();
    pass_byte(&near, &far);
    net::link(&db, &app).latency(secs(1)).reset();
    assert_eq!(takes(NO_TIME, || [&near, &far].map(read_error)), [ErrorKind::ConnectionReset; 2]);
}

#[synctest::test]
fn stdio_and_splice_cannot_pass_the_link_by() {
    let ([app, db], near, mut far) = connected_hosts();
    net::link(&app, &db).latency(secs(1));
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"c").unwrap();
    let (fd, none) = (near.as_raw_fd(), std::ptr::null_mut());
    // SAFETY: the descriptors are open, and the strings end in NUL.
    unsafe {
        let stream = libc::fdopen(libc::dup(fd), c"w".as_ptr());
        libc::fputs(c"ab".as_ptr(), stream);
        libc::fclose(stream);
        assert_eq!(libc::splice(reader.as_raw_fd(), none, fd, none, 1, 0), 1);
    }
    let mut text = [0; 3];
    takes(secs(1), || far.read(&mut text)).unwrap();
    assert_eq!(&text, b"abc");
}

#[synctest::test]
fn a_step_of_one_calendar_moves_only_the_deadlines_of_that_host() {
    let [a, b] = ["a", "b"].map(Host::new);
    let sleep_on_calendar = || {
        let tv_sec = (UNIX_EPOCH.elapsed().unwrap() + HOUR).as_secs() as i64;
        let end = libc::timespec { tv_sec, tv_nsec: 0 };
        // SAFETY: the time is whole, and nothing is asked for in return.
        unsafe {
            libc::clock_nanosleep(
                libc::CLOCK_REALTIME,
                libc::TIMER_ABSTIME,
                &end,
                std::ptr::null_mut(),
            )
        };
        elapsed()
    };
    let sleepers =
        [a.spawn(sleep_on_calendar), b.spawn(sleep_on_calendar), thread::spawn(sleep_on_calendar)];
    synctest::wait();
    a.enter(|| synctest::set_system_time(SystemTime::now() + HOUR / 2));
    synctest::set_system_time(SystemTime::now() - HOUR);
    assert_eq!(sleepers.map(|sleeper| sleeper.join().unwrap()), [HOUR / 2, HOUR, HOUR * 2]);
}

#[synctest::test]
fn an_address_resolves_to_the_name_of_its_host() {
    unsafe extern "C" {
        fn gethostbyaddr(address: *const u8, length: u32, family: i32) -> *const libc::hostent;
    }
    let host = Host::new("db.test");
    let address = socket2::SockAddr::from(SocketAddr::from((host.address_v6(), 80)));
    let (mut name, mut service) = ([0; 8], [0; 8]);
    // SAFETY: each buffer is as long as stated, and libc ends its strings in NUL.
    unsafe {
        let (flags, port) = (libc::NI_NAMEREQD | libc::NI_NUMERICSERV, service.as_mut_ptr());
        let mut look_up = |room| {
            libc::getnameinfo(
                address.as_ptr().cast(),
                address.len(),
                name.as_mut_ptr(),
                room,
                port,
                8,
                flags,
            )
        };
        assert_eq!([7, 8].map(&mut look_up), [libc::EAI_OVERFLOW, 0]);
        assert_eq!([name.as_ptr(), port].map(|text| CStr::from_ptr(text)), [c"db.test", c"80"]);
        let entry = gethostbyaddr(host.address().octets().as_ptr(), 4, libc::AF_INET);
        assert_eq!(CStr::from_ptr((*entry).h_name), c"db.test");
    }
}
