//! An unrelated process answers, and the bubble does not simply wait on the socket that it asked on.

use crate::prelude::*;
use std::fs::File;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;

const DELAY: Duration = ms(300);

fn peer() -> String {
    std::env::var("PEER").unwrap()
}

/// Runs a fixture while a thread of this process does `serve`.
fn against(name: &str, peer: impl ToString, serve: impl FnOnce() + Send + 'static) {
    thread::spawn(serve);
    Run::of(fixture::command(name).env("PEER", peer.to_string())).passed();
}

/// The server answers one request, after `DELAY`.
pub fn against_a_slow_server(name: &str) {
    let server = listener();
    against(name, server.local_addr().unwrap(), move || {
        let (mut stream, _) = server.accept().unwrap();
        stream.read_exact(&mut [0]).unwrap();
        sleep(DELAY);
        stream.write_all(b"!").unwrap();
        let _ = stream.read(&mut [0]);
    });
}

pub fn ask() -> TcpStream {
    let mut stream = TcpStream::connect(peer()).unwrap();
    stream.write_all(b"?").unwrap();
    stream
}

/// Makes a fixture that asks, sleeps for an hour and then must find the answer at once by `$look`.
macro_rules! after_a_sleep {
    ($($name:ident: $look:expr;)*) => {$(
        mod $name {
            use super::*;

            #[synctest::test(children = "outside")]
            #[ignore = "fixture"]
            fn client() {
                let (stream, look): (_, fn(&TcpStream) -> bool) = (ask(), $look);
                stream.set_nonblocking(true).unwrap();
                sleep(HOUR);
                assert!(takes(NO_TIME, || look(&stream)));
                assert_jumps();
            }

            #[test]
            fn finds_the_answer() {
                against_a_slow_server(concat!("outside_descriptors::", stringify!($name), "::client"));
            }
        }
    )*};
}

fn is_readable(fd: impl AsFd) -> bool {
    let fd = fd.as_fd().as_raw_fd();
    // SAFETY: there is one entry.
    unsafe { libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, 0) == 1 }
}

after_a_sleep! {
    a_read: |mut stream| stream.read(&mut [0]).is_ok();
    a_poll: |stream| is_readable(stream);
    a_count_of_unread_bytes: |stream| rustix::io::ioctl_fionread(stream) == Ok(1);
    an_epoll: |stream| {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
        // SAFETY: the event is whole.
        unsafe {
            let (epoll, fd) = (libc::epoll_create1(0), stream.as_raw_fd());
            libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, fd, &mut event);
            libc::epoll_wait(epoll, &mut event, 1, 0) == 1
        }
    };
}

#[test]
fn a_socket_that_a_child_adds_to_an_epoll_instance() {
    against_a_slow_server("outside_descriptors::leaves_it_to_a_child");
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn leaves_it_to_a_child() {
    let (server, mut event) = (ask(), libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 });
    // SAFETY: the event is whole, and the child makes only system calls.
    unsafe {
        let epoll = libc::epoll_create1(0);
        match libc::fork() {
            0 => libc::_exit(libc::epoll_ctl(
                epoll,
                libc::EPOLL_CTL_ADD,
                server.as_raw_fd(),
                &mut event,
            )),
            child => libc::waitpid(child, &mut 0, 0),
        };
        assert_eq!(libc::epoll_wait(epoll, &mut event, 1, 3_600_000), 1);
    }
}

#[test]
fn one_poll_of_a_silent_input_costs_no_jump() {
    let (input, _output) = std::io::pipe().unwrap();
    Run::of(fixture::command("outside_descriptors::polls_once").stdin(Stdio::from(input))).passed();
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn polls_once() {
    assert!(!is_readable(std::io::stdin()));
    assert_jumps();
}

#[test]
fn patience_ends_the_wait_of_a_later_poll() {
    let (input, _output) = std::io::pipe().unwrap();
    Run::of(fixture::command("outside_descriptors::polls_hourly").stdin(Stdio::from(input)))
        .passed();
}

#[synctest::test(children = "outside", outside_patience = "30ms")]
#[ignore = "fixture"]
fn polls_hourly() {
    for _ in 0..100 {
        assert!(!is_readable(std::io::stdin()));
        sleep(HOUR);
    }
}

#[test]
fn a_lock_that_is_tried_between_sleeps() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let holder = file.reopen().unwrap();
    holder.lock().unwrap();
    against("outside_descriptors::tries_a_lock", file.path().display(), move || {
        while holder.metadata().unwrap().len() == 0 {
            sleep(ms(10));
        }
        sleep(DELAY);
    });
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn tries_a_lock() {
    let is_free = || File::open(peer()).unwrap().try_lock().is_ok();
    assert!(!is_free());
    std::fs::write(peer(), "tried").unwrap();
    sleep(HOUR);
    assert!(is_free());
}

/// Sends or receives one byte with one descriptor, and returns that.
fn with_descriptor(number: libc::c_long, socket: &UnixStream, fd: i32) -> i32 {
    let (mut byte, rights) = (0_u8, libc::SOL_SOCKET as u64 | (libc::SCM_RIGHTS as u64) << 32);
    let mut control = [20, rights, fd as u64];
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: the header is plain data, and `control` is a `cmsghdr` with its data.
    unsafe {
        let mut header: libc::msghdr = std::mem::zeroed();
        (header.msg_iov, header.msg_iovlen) = (&mut data, 1);
        (header.msg_control, header.msg_controllen) =
            ((&raw mut control).cast(), size_of_val(&control));
        assert_eq!(libc::syscall(number, socket.as_raw_fd(), &mut header, 0), 1);
    }
    control[2] as i32
}

#[test]
fn an_answer_through_a_pipe_that_was_passed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let server = UnixListener::bind(&path).unwrap();
    against("outside_descriptors::passes_a_pipe", path.display(), move || {
        let passed = with_descriptor(libc::SYS_recvmsg, &server.accept().unwrap().0, -1);
        sleep(DELAY);
        // SAFETY: the descriptor is new, and has no other owner.
        unsafe { File::from_raw_fd(passed) }.write_all(b"!").unwrap();
    });
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn passes_a_pipe() {
    let (mut input, output) = std::io::pipe().unwrap();
    with_descriptor(libc::SYS_sendmsg, &UnixStream::connect(peer()).unwrap(), output.as_raw_fd());
    let fired = raised_after(HOUR);
    input.read_exact(&mut [0]).unwrap();
    assert!(!fired.load(SeqCst));
}

/// The server is sent an end of a connection and then a listener, and answers on each.
#[test]
fn sockets_of_the_bubble_that_are_sent_to_the_outside() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let server = UnixListener::bind(&path).unwrap();
    against("outside_descriptors::passes_sockets", path.display(), move || {
        let channel = server.accept().unwrap().0;
        let next = || with_descriptor(libc::SYS_recvmsg, &channel, -1);
        let answer = |mut stream: TcpStream| {
            sleep(DELAY);
            stream.write_all(b"!").unwrap();
        };
        // SAFETY: each descriptor is new, and has no other owner.
        unsafe {
            answer(TcpStream::from_raw_fd(next()));
            answer(std::net::TcpListener::from_raw_fd(next()).accept().unwrap().0);
        }
    });
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn passes_sockets() {
    let (channel, (near, far), listener) =
        (UnixStream::connect(peer()).unwrap(), connection(), listener());
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let fired = raised_after(HOUR);
    for (mut own, passed) in [(near, OwnedFd::from(far)), (client, listener.into())] {
        with_descriptor(libc::SYS_sendmsg, &channel, passed.as_raw_fd());
        drop(passed);
        own.read_exact(&mut [0]).unwrap();
        assert!(!fired.load(SeqCst));
    }
}

fn open_queue(name: &str, flags: i32) -> i32 {
    let name = std::ffi::CString::new(name).unwrap();
    let attributes = [0_i64, 1, 1, 0, 0, 0, 0, 0];
    // SAFETY: the name is a C string, and the array is laid out as an `mq_attr`.
    unsafe {
        libc::mq_open(name.as_ptr(), flags | libc::O_RDWR | libc::O_CLOEXEC, 0o600, &attributes)
    }
}

fn send_on(queue: i32) {
    // SAFETY: the message is as long as stated.
    assert_eq!(unsafe { libc::mq_send(queue, c"x".as_ptr(), 1, 0) }, 0);
}

fn receives_on(queue: i32) -> bool {
    let end = deadline(libc::CLOCK_REALTIME, HOUR);
    // SAFETY: the buffer is as long as stated.
    unsafe { libc::mq_timedreceive(queue, &mut 0, 1, std::ptr::null_mut(), &end) == 1 }
}

#[test]
fn an_answer_on_a_queue_that_the_bubble_made() {
    let name = format!("/conformance-requests-{}", std::process::id());
    let (requests, answers) = (open_queue(&name, libc::O_CREAT), format!("{name}-answers"));
    against("outside_descriptors::asks_on_a_queue", name.clone(), move || {
        assert!(receives_on(requests));
        let queue = open_queue(&answers, 0);
        for name in [name, answers].map(|name| std::ffi::CString::new(name).unwrap()) {
            // SAFETY: the name is a C string.
            unsafe { libc::mq_unlink(name.as_ptr()) };
        }
        sleep(DELAY);
        send_on(queue);
    });
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn asks_on_a_queue() {
    let answers = open_queue(&format!("{}-answers", peer()), libc::O_CREAT);
    send_on(open_queue(&peer(), 0));
    assert!(receives_on(answers));
}

#[test]
fn a_request_that_is_sent_with_the_handshake() {
    against_a_slow_server("outside_descriptors::opens_fast");
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn opens_fast() {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    let address = peer().parse::<std::net::SocketAddr>().unwrap().into();
    match socket.send_to_with_flags(b"?", &address, libc::MSG_FASTOPEN) {
        // The machine has turned the feature off.
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => return,
        sent => assert_eq!(sent.unwrap(), 1),
    }
    socket.set_read_timeout(Some(HOUR)).unwrap();
    assert_eq!((&socket).read(&mut [0]).unwrap(), 1);
}

/// As with Docker's resolver, a NAT rule leads from a vacant port to a server. The rule and the server
/// are in a network namespace that the test makes for itself.
#[test]
fn a_udp_server_behind_a_nat_rule() {
    const RULE: &str = "add table ip t; add chain ip t out { type nat hook output priority -100; }; \
                        add rule ip t out udp dport 5300 dnat to 127.0.0.1:5301";
    let does = |program: &str, args: &[&str]| {
        std::process::Command::new(program)
            .args(args)
            .output()
            .is_ok_and(|run| run.status.success())
    };
    let test = move || {
        // SAFETY: takes no pointers, and affects only this thread and what it starts.
        let is_apart = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
        if !(is_apart && does("ip", &["link", "set", "lo", "up"]) && does("nft", &[RULE])) {
            return eprintln!("not run: it needs root, ip and nft");
        }
        let server = std::net::UdpSocket::bind("127.0.0.1:5301").unwrap();
        against("outside_descriptors::asks_a_vacant_port", "127.0.0.1:5300", move || {
            for _ in 0..2 {
                let (_, client) = server.recv_from(&mut [0]).unwrap();
                sleep(DELAY);
                server.send_to(b"!", client).unwrap();
            }
        });
    };
    thread::spawn(test).join().unwrap();
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn asks_a_vacant_port() {
    let [connected, unconnected] = [(); 2].map(|()| std::net::UdpSocket::bind(ANY_PORT).unwrap());
    connected.connect(peer()).and_then(|()| connected.send(b"?")).unwrap();
    unconnected.send_to(b"?", peer()).unwrap();
    for socket in [connected, unconnected] {
        socket.set_read_timeout(Some(HOUR)).unwrap();
        assert_eq!(socket.recv(&mut [0]).unwrap(), 1);
    }
}
