//! The kernel serves requests by itself, through io_uring and `io_submit`. It then holds the clock.

use crate::prelude::*;
use libc::syscall;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;

/// A ring of one request at a time, as io_uring(7) describes it.
struct Ring {
    fd: OwnedFd,
    parameters: [u32; 30],
    queues: *mut u8,
    request: *mut [u64; 8],
}

const TIMEOUT: u64 = 11;
const EPOLL_CTL: u64 = 29;

impl Ring {
    /// `None` if this machine has no io_uring.
    fn new() -> Option<Self> {
        let mut parameters = [0_u32; 30];
        // SAFETY: the array is as large as `io_uring_params`, and the kernel places the mappings.
        unsafe {
            let fd = syscall(libc::SYS_io_uring_setup, 1, &mut parameters) as i32;
            let map = |offset| {
                libc::mmap(
                    null_mut(),
                    4096,
                    libc::PROT_READ | libc::PROT_WRITE,
                    libc::MAP_SHARED,
                    fd,
                    offset,
                )
            };
            (fd >= 0).then(|| Self {
                fd: OwnedFd::from_raw_fd(fd),
                parameters,
                queues: map(0).cast(),
                request: map(0x1000_0000).cast(),
            })
        }
    }

    fn counter(&self, field: usize) -> &AtomicU32 {
        // SAFETY: the kernel has said that a counter is at this offset.
        unsafe { AtomicU32::from_ptr(self.queues.add(self.parameters[field] as usize).cast()) }
    }

    fn completions(&self) -> u32 {
        self.counter(21).load(SeqCst)
    }

    /// Submits the first words of a request, and waits until there have been `least` completions.
    fn submit<T>(&self, opcode: u64, [fd, offset, length]: [i32; 3], argument: &T, least: u32) {
        let address = std::ptr::from_ref(argument) as u64;
        // SAFETY: the request is in the mapping, and the kernel copies its argument during the call.
        let submitted = unsafe {
            *self.request =
                [opcode | (fd as u64) << 32, offset as u64, address, length as u64, 0, 0, 0, 0];
            self.counter(11).fetch_add(1, SeqCst);
            syscall(libc::SYS_io_uring_enter, self.fd.as_raw_fd(), 1, least, 1, 0_usize, 0_usize)
        };
        assert_eq!(submitted, 1);
    }

    fn start_timer(&self, least: u32) {
        self.submit(TIMEOUT, [0, 0, 1], &spec(ms(100)), least);
    }

    fn add_to_epoll(&self, epoll: i32, fd: i32) {
        let event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
        self.submit(EPOLL_CTL, [epoll, fd, libc::EPOLL_CTL_ADD], &event, 1);
    }
}

fn new_epoll() -> i32 {
    // SAFETY: takes no pointers.
    unsafe { libc::epoll_create1(0) }
}

fn epoll_wait(epoll: i32, timeout: Duration) -> i32 {
    let mut event = libc::epoll_event { events: 0, u64: 0 };
    // SAFETY: there is room for one event.
    unsafe { libc::epoll_wait(epoll, &mut event, 1, timeout.as_millis() as i32) }
}

#[synctest::test]
fn a_wait_in_a_ring_gets_its_completion() {
    let Some(ring) = Ring::new() else { return };
    let fired = raised_after(HOUR);
    ring.start_timer(1);
    assert_eq!((ring.completions(), fired.load(SeqCst)), (1, false));
    drop(ring);
    assert_jumps();
}

fn completion_beats_a_sleep(ring: &Ring) {
    ring.start_timer(0);
    for _ in 0..100_000 {
        if ring.completions() == 1 {
            return;
        }
        sleep(ms(10));
    }
    panic!("a false timeout");
}

#[synctest::test]
fn a_completion_that_is_only_looked_for_in_memory() {
    Ring::new().inspect(completion_beats_a_sleep);
}

#[test]
fn a_ring_from_before_the_bubble() {
    Ring::new().inspect(|ring| {
        let address = std::ptr::from_ref(ring) as usize;
        // SAFETY: the ring outlives the bubble, which runs on this thread.
        synctest::run(move || completion_beats_a_sleep(unsafe { &*(address as *const Ring) }));
    });
}

#[synctest::test]
fn a_ring_that_only_changes_an_epoll_instance_lets_the_clock_jump() {
    let Some(ring) = Ring::new() else { return };
    let (epoll, (input, mut output)) = (new_epoll(), std::io::pipe().unwrap());
    ring.add_to_epoll(epoll, input.as_raw_fd());
    after(HOUR, move || output.write_all(b"x"));
    assert_eq!(takes(HOUR, || epoll_wait(epoll, HOUR * 2)), 1);
}

#[test]
fn an_outside_socket_that_a_ring_adds_to_an_epoll_instance() {
    if Ring::new().is_some() {
        crate::outside_descriptors::against_a_slow_server("kernel_io::client_with_a_ring");
    }
}

#[synctest::test]
#[ignore = "fixture"]
fn client_with_a_ring() {
    let (ring, epoll, server) =
        (Ring::new().unwrap(), new_epoll(), crate::outside_descriptors::ask());
    ring.add_to_epoll(epoll, server.as_raw_fd());
    assert_eq!(epoll_wait(epoll, HOUR), 1);
}

/// Has the kernel wait for a real timerfd, and then add to an eventfd.
#[test]
fn a_request_through_io_submit() {
    const POLL: u64 = 5;
    const HAS_EVENTFD: u64 = 1;
    let setting = libc::itimerspec { it_value: spec(ms(200)), it_interval: spec(NO_TIME) };
    // SAFETY: the request is laid out as an `iocb`, and each array is as long as stated.
    unsafe {
        let timer = libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC);
        libc::timerfd_settime(timer, 0, &setting, null_mut());
        synctest::run(|| {
            let (mut context, done, mut event) = (0_u64, libc::eventfd(0, 0), [0_u64; 4]);
            if syscall(libc::SYS_io_setup, 1, &mut context) != 0 {
                return;
            }
            let (what, notice) = (POLL | (timer as u64) << 32, HAS_EVENTFD | (done as u64) << 32);
            let request = [0, 0, what, libc::POLLIN as u64, 0, 0, 0, notice];
            assert_eq!(syscall(libc::SYS_io_submit, context, 1, &[&request]), 1);
            assert!(is_readable_within(done, HOUR));
            let mut get = |limit| {
                syscall(libc::SYS_io_getevents, context, 1, 1, &raw mut event, &spec(limit))
            };
            assert_eq!((get(HOUR), takes(ms(20), || get(ms(20)))), (1, 0));
            syscall(libc::SYS_io_destroy, context);
            assert_jumps();
        });
    }
}

/// The bubble cannot know what another thread has added.
#[test]
fn an_epoll_instance_that_another_thread_changes() {
    let (epolls, ready) = (mpsc::sync_channel::<i32>(1), &AtomicBool::new(false));
    let setting = libc::itimerspec { it_value: spec(ms(200)), it_interval: spec(NO_TIME) };
    let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
    thread::scope(|scope| {
        // SAFETY: the setting and the event are whole.
        scope.spawn(move || unsafe {
            let (epoll, timer) =
                (epolls.1.recv().unwrap(), libc::timerfd_create(libc::CLOCK_MONOTONIC, 0));
            libc::timerfd_settime(timer, 0, &setting, null_mut());
            libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, timer, &mut event);
            ready.store(true, SeqCst);
        });
        synctest::run(|| {
            let epoll = new_epoll();
            epolls.0.send(epoll).unwrap();
            while !ready.load(SeqCst) {
                sleep(ms(1));
            }
            assert_eq!(epoll_wait(epoll, HOUR), 1);
        });
    });
}
