//! Workloads on sockets, timer descriptors and files.

use crate::period;
use crate::threads::small_thread;
use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::thread;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(1);

/// The client ends and the server ends of `size` loopback connections.
pub fn connections(size: u64) -> (Vec<TcpStream>, Vec<TcpStream>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (0..size).map(|_| (TcpStream::connect(address).unwrap(), listener.accept().unwrap().0)).unzip()
}

/// An operation is a byte there and back between the next two of `size` sockets, then a sleep.
pub fn round_trips(size: u64, ops: u64) {
    let (clients, servers) = connections(size / 2);
    for (client, server) in clients.iter().zip(&servers).cycle().take(ops as usize) {
        for (mut from, mut to) in [(client, server), (server, client)] {
            from.write_all(&[1]).unwrap();
            to.read_exact(&mut [0]).unwrap();
        }
        thread::sleep(PAUSE);
    }
}

/// An operation is one sleep, while `size` threads read connections that stay silent.
pub fn sleep_among_blocked_readers(size: u64, ops: u64) {
    let (clients, servers) = connections(size);
    thread::scope(|scope| {
        for mut server in servers {
            let read = move || assert_eq!(server.read(&mut [0]).unwrap(), 0);
            small_thread().spawn_scoped(scope, read).unwrap();
        }
        (0..ops).for_each(|_| thread::sleep(period(0)));
        drop(clients);
    });
}

/// An operation is one sleep, while `size` timer descriptors are set for much later.
pub fn sleep_among_timers(size: u64, ops: u64) {
    let _timers: Vec<_> = (0..size).map(|index| timer(10_000_000 + index as i64)).collect();
    (0..ops).for_each(|_| thread::sleep(PAUSE));
}

fn timer(seconds: i64) -> OwnedFd {
    // SAFETY: the call takes no pointers.
    let descriptor = unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, 0) };
    assert!(descriptor >= 0, "{}", std::io::Error::last_os_error());
    // SAFETY: the descriptor is open, and nothing else owns it.
    let timer = unsafe { OwnedFd::from_raw_fd(descriptor) };
    let after = |tv_sec| libc::timespec { tv_sec, tv_nsec: 0 };
    let once = libc::itimerspec { it_interval: after(0), it_value: after(seconds) };
    // SAFETY: `once` outlives the call, and the old value may be null.
    let set = unsafe { libc::timerfd_settime(timer.as_raw_fd(), 0, &once, std::ptr::null_mut()) };
    assert_eq!(set, 0);
    timer
}

/// An operation is the cheapest system call that synctest replaces: a `read` of `/dev/null`.
pub fn empty_reads(ops: u64) {
    let mut null = File::open("/dev/null").unwrap();
    (0..ops).for_each(|_| assert_eq!(null.read(&mut [0]).unwrap(), 0));
}
