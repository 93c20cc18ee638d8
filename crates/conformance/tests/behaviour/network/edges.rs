//! Where the bubble's own TCP meets threads that are outside, and the end of a bubble.

use super::*;
use std::os::fd::AsRawFd;

#[test]
fn a_connection_outlives_its_bubble() {
    let (mut near, far) = synctest::run(|| {
        let (mut near, far) = connection();
        near.write_all(&vec![1; 1 << 20]).unwrap();
        (near, far)
    });
    assert_eq!(near.local_addr().unwrap(), far.peer_addr().unwrap());
    near.set_nodelay(true).and_then(|()| near.write_all(b"more")).unwrap();
    drop(near);
    assert_eq!(drain(far), (1 << 20) + 4);
}

#[test]
fn a_connection_that_was_never_accepted_outlives_its_bubble() {
    let listener = synctest::run(|| {
        let listener = listener();
        TcpStream::connect(listener.local_addr().unwrap()).unwrap().write_all(b"hello").unwrap();
        listener
    });
    assert_eq!(drain(listener.accept().unwrap().0), 5);
}

#[test]
fn a_listener_or_a_connection_from_before_the_bubble_lets_the_clock_jump() {
    let (listener, (mut old_near, mut old_far)) = (listener(), connection());
    old_near.write_all(b"early").unwrap();
    synctest::run(move || {
        let mut near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        near.write_all(b"request").unwrap();
        let mut far = listener.accept().unwrap().0;
        far.read_exact(&mut [0; 7]).unwrap();
        old_far.read_exact(&mut [0; 2]).unwrap();
        pass_byte(&old_far, &old_near);
        old_far.read_exact(&mut [0; 3]).unwrap();
        for stream in [near, far, old_near, old_far].iter() {
            stream.set_read_timeout(Some(HOUR)).unwrap();
            assert_eq!(takes(HOUR, || read_error(stream)), ErrorKind::WouldBlock);
        }
    });
}

#[test]
fn a_helper_can_accept_from_the_bubbles_listener_and_use_its_connections() {
    let (give, take) = mpsc::channel::<(TcpListener, TcpStream)>();
    let helper = thread::spawn(move || {
        let (listener, far) = take.recv().unwrap();
        let mut accepted = listener.accept().unwrap().0;
        let total = drain(&accepted) + drain(far);
        accepted.write_all(&total.to_be_bytes()).unwrap();
    });
    synctest::run(|| {
        let (listener, (mut near, far)) = (listener(), connection());
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        give.send((listener, far)).unwrap();
        for stream in [&mut client, &mut near] {
            stream.write_all(&vec![1; 10 << 20]).unwrap();
            stream.shutdown(std::net::Shutdown::Write).unwrap();
        }
        let mut total = [0; 8];
        client.read_exact(&mut total).unwrap();
        assert_eq!(u64::from_be_bytes(total), 20 << 20);
    });
    helper.join().unwrap();
}

#[synctest::test]
fn the_program_has_all_of_its_descriptors() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the structure is whole, and the test has its process to itself.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 256, ..limit });
    }
    let count = if limit.rlim_max >= 1024 { 100 } else { 40 };
    let connections: Vec<_> = (0..count).map(|_| connection()).collect();
    // Wherever the engine's own are, the program can neither close them nor lose them to `dup2`.
    let is_own = |fd| {
        connections.iter().any(|(near, far)| [near.as_raw_fd(), far.as_raw_fd()].contains(&fd))
    };
    let is_socket = |fd| {
        std::fs::read_link(format!("/proc/self/fd/{fd}"))
            .is_ok_and(|to| to.to_string_lossy().starts_with("socket"))
    };
    for fd in (32..64).filter(|&fd| is_socket(fd) && !is_own(fd)) {
        // SAFETY: the test has no such descriptor.
        unsafe { assert_eq!((libc::close(fd), libc::dup2(0, fd)), (-1, fd)) };
    }
    for (near, far) in connections {
        pass_byte(&near, &far);
        drop(near);
        assert_eq!(drain(far), 0);
    }
}

#[synctest::test]
fn closed_connections_leave_no_descriptors() {
    let count = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let round = || {
        let ((mut near, far), listener) = (connection(), listener());
        near.write_all(b"unread").unwrap();
        drop((far, TcpStream::connect(listener.local_addr().unwrap())));
    };
    round();
    let before = count();
    (0..50).for_each(|_| round());
    assert_eq!(count(), before);
}

#[synctest::test]
fn a_read_that_times_out_gets_what_is_below_the_low_water_mark() {
    let (mut near, mut far) = connection();
    // Once a child may have it, all of its bytes pass through the kernel.
    std::process::Command::new("true").status().unwrap();
    // SAFETY: the value is one `int`.
    unsafe {
        libc::setsockopt(
            near.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_RCVLOWAT,
            (&4 as *const i32).cast(),
            4,
        )
    };
    near.set_read_timeout(Some(secs(10))).unwrap();
    let writer = thread::spawn(move || (sleep(secs(1)), far.write_all(b"x").unwrap(), far));
    assert_eq!((near.read(&mut [0; 9]).unwrap(), synctest::elapsed()), (1, secs(10)));
    writer.join().unwrap();
}
