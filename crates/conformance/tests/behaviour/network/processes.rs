//! Child processes on the bubble's network.

use super::*;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use synctest::net;

fn bash(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", script]);
    command
}

/// Runs `body` in a forked child, and gives what waits for its success.
fn forked(body: impl FnOnce()) -> Box<dyn FnOnce()> {
    // SAFETY: only one thread of a bubble runs at a time, and no other is inside the allocator.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err();
        // SAFETY: takes no pointers.
        unsafe { libc::_exit(failed.into()) };
    }
    Box::new(move || {
        let mut status = -1;
        // SAFETY: the pointer is to an `int`.
        assert_eq!(unsafe { (libc::waitpid(child, &mut status, 0), status) }, (child, 0));
    })
}

#[synctest::test]
fn two_children_talk_across_a_link() {
    let [app, db] = ["app", "db"].map(Host::new);
    net::link(&app, &db).latency(HOUR / 1000);
    let server = db.enter(|| {
        forked(|| {
            let (far, from) = TcpListener::bind("0.0.0.0:80").unwrap().accept().unwrap();
            assert_eq!((from.ip(), drain(&far)), (app.address().into(), 1 << 20));
            (&far).write_all(b"done").unwrap();
        })
    });
    synctest::wait();
    let client = app.enter(|| {
        forked(|| {
            let mut near = TcpStream::connect("db:80").unwrap();
            near.set_nodelay(true).and_then(|()| near.write_all(&vec![1; 1 << 20])).unwrap();
            assert!(near.nodelay().unwrap());
            near.shutdown(std::net::Shutdown::Write).unwrap();
            assert_eq!(drain(near), 4);
        })
    });
    takes(HOUR / 250, || (client(), server()));
    let refusal = app.enter(|| TcpStream::connect("db:80"));
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    db.enter(|| TcpListener::bind("0.0.0.0:80")).unwrap();
}

#[synctest::test]
fn a_program_inherits_a_connection_and_a_child_a_listener() {
    let (mut near, far) = connection();
    let (input, output) = (OwnedFd::from(far.try_clone().unwrap()), OwnedFd::from(far));
    let mut child =
        bash("read x; sleep 3600; echo $x$x").stdin(input).stdout(output).spawn().unwrap();
    near.write_all(b"ab\n").unwrap();
    assert_eq!(takes(HOUR, || drain(near)), 5);
    assert!(child.wait().unwrap().success());

    let listener = listener();
    let (address, early) =
        (listener.local_addr().unwrap(), TcpStream::connect(listener.local_addr().unwrap()));
    let server = forked(|| {
        for _ in 0..2 {
            sleep(HOUR);
            listener.accept().unwrap().0.write_all(b"k").unwrap();
        }
    });
    drop(listener);
    let late = TcpStream::connect(address);
    assert_eq!(takes(HOUR * 2, || [early, late].map(|stream| drain(stream.unwrap()))), [1; 2]);
    server();
}

#[synctest::test]
fn a_child_hears_why_its_connection_has_ended() {
    let ([app, db], mut near, _far) = connected_hosts();
    net::partition([&app], [&db]);
    let child = forked(|| {
        near.write_all(b"x").unwrap();
        assert_eq!(read_error(&near), ErrorKind::TimedOut);
    });
    drop(near);
    takes(ms(924_600), child);
}

#[synctest::test]
fn datagrams_pass_between_processes() {
    let (host, folder) = (Host::new("dns"), tempfile::tempdir().unwrap());
    let (own, unix) =
        (UdpSocket::bind(ANY_PORT).unwrap(), UnixDatagram::bind(folder.path().join("a")).unwrap());
    let child = host.enter(|| {
        forked(|| {
            let socket = UdpSocket::bind("0.0.0.0:53").unwrap();
            let from = socket.recv_from(&mut [0]).unwrap().1;
            sleep(HOUR);
            socket.send_to(b"!", from).unwrap();
            let unix = UnixDatagram::bind(folder.path().join("b")).unwrap();
            unix.send_to(b"?", folder.path().join("a")).and_then(|_| unix.recv(&mut [0])).unwrap();
        })
    });
    synctest::wait();
    own.send_to(b"?", "dns:53").unwrap();
    assert_eq!(takes(HOUR, || own.recv_from(&mut [0])).unwrap(), (1, (host.address(), 53).into()));
    unix.recv(&mut [0]).unwrap();
    assert_jumps();
    unix.send_to(b"!", folder.path().join("b")).unwrap();
    child();
}

#[synctest::test]
fn a_crash_kills_the_processes_of_its_host_and_tells_nobody() {
    let (host, listener) = (Host::new("a"), listener());
    let script = format!(
        "exec 3<>/dev/tcp/127.0.0.1/{}; sleep 10 & sleep 10; echo >&3",
        listener.local_addr().unwrap().port()
    );
    let mut child = host.enter(|| bash(&script).stdout(Stdio::piped()).spawn()).unwrap();
    let far = listener.accept().unwrap().0;
    sleep(secs(1));
    host.crash();
    assert_eq!(takes(NO_TIME, || drain(child.stdout.take().unwrap())), 0);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
    far.set_read_timeout(Some(HOUR)).unwrap();
    assert_eq!(takes(HOUR, || read_error(&far)), ErrorKind::WouldBlock);
}

#[synctest::test]
fn a_process_reads_the_calendar_of_its_host() {
    let [a, b] = ["a", "b"].map(Host::new);
    let start = |host: Host| {
        host.enter(|| bash("date +%s; sleep 10; date +%s").stdout(Stdio::piped()).spawn()).unwrap()
    };
    a.enter(|| synctest::set_system_time(UNIX_EPOCH + secs(100)));
    let children = [a, b].map(start);
    sleep(secs(1));
    b.enter(|| synctest::set_system_time(UNIX_EPOCH + secs(200)));
    let texts =
        children.map(|child| String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap());
    assert_eq!(texts, ["100\n110\n", "946684800\n209\n"]);
    assert_eq!(UNIX_EPOCH.elapsed().unwrap(), secs(946_684_810));
}

/// Whichever of the two comes first, the connection is the bubble's own, so the clock jumps.
#[synctest::test(schedules = 30)]
fn a_connect_races_a_listen_in_another_process() {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&ANY_PORT.parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    let server = forked(|| {
        let _far = socket.listen(1).and_then(|()| socket.accept()).unwrap();
        sleep(HOUR);
    });
    let client = forked(|| {
        let again = |_| {
            sleep(ms(1));
            TcpStream::connect(address)
        };
        assert_eq!(drain(TcpStream::connect(address).or_else(again).unwrap()), 0);
    });
    client();
    server();
    assert_about(HOUR, ms(1));
}

/// Whichever of the two comes first, the datagram that gets through is the bubble's own.
#[synctest::test(schedules = 30)]
fn a_datagram_races_a_bind_in_another_process() {
    let [low, high, ..] = std::process::id().to_le_bytes();
    let address = (std::net::Ipv4Addr::new(127, 3, high, low), 4053);
    let server = forked(|| {
        let socket = UdpSocket::bind(address).unwrap();
        let (_, from) = socket.recv_from(&mut [0]).unwrap();
        sleep(HOUR);
        socket.send_to(b"!", from).unwrap();
    });
    let client = forked(|| {
        let socket = UdpSocket::bind(ANY_PORT).unwrap();
        for _ in 0..2 {
            socket.send_to(b"?", address).unwrap();
            sleep(ms(1));
        }
        socket.recv(&mut [0]).unwrap();
    });
    client();
    server();
    assert_about(HOUR, ms(1));
}
