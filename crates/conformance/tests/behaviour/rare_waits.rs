//! A wait that a bubble may not support either works or is refused by name. It never times out
//! early, and is never taken for a deadlock.

use crate::prelude::*;
use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, syscall};
use rustix::thread::futex;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;

/// In each fixture a thread ends the wait after `DELAY`, and the wait gives up after `LIMIT`.
const DELAY: Duration = ms(10);
const LIMIT: Duration = secs(2);

fn command(name: &str) -> std::process::Command {
    fixture::command(&format!("rare_waits::{name}"))
}

#[track_caller]
fn works_or_is_refused(run: Run, call: &str) {
    if run.succeeded {
        run.passed();
    } else {
        run.failed().says(&["cannot see into", call]);
    }
}

#[test]
fn on_a_message_queue() {
    works_or_is_refused(Run::of(&mut command("message_queue")), "mq_timedreceive");
}

#[synctest::test]
#[ignore = "fixture"]
fn message_queue() {
    let name = std::ffi::CString::new(format!("/conformance-{}", std::process::id())).unwrap();
    let (mut buffer, end) = (vec![0; 1 << 16], deadline(CLOCK_REALTIME, LIMIT));
    // SAFETY: the name is a C string, and each buffer is as long as stated.
    let received = unsafe {
        let queue = libc::mq_open(name.as_ptr(), libc::O_CREAT | libc::O_RDWR, 0o600, 0_usize);
        libc::mq_unlink(name.as_ptr());
        after(DELAY, move || libc::mq_send(queue, c"x".as_ptr(), 1, 0));
        libc::mq_timedreceive(queue, buffer.as_mut_ptr(), buffer.len(), null_mut(), &end)
    };
    assert_eq!((received, elapsed()), (1, DELAY));
}

#[test]
fn on_a_system_v_semaphore() {
    // SAFETY: takes no pointers.
    let set = unsafe { libc::semget(libc::IPC_PRIVATE, 1, 0o600) };
    let run = Run::of(command("system_v_semaphore").env("SET", set.to_string()));
    // SAFETY: the set is this test's own.
    unsafe { libc::semctl(set, 0, libc::IPC_RMID) };
    works_or_is_refused(run, "semtimedop");
}

#[synctest::test]
#[ignore = "fixture"]
fn system_v_semaphore() {
    let set: i32 = std::env::var("SET").unwrap().parse().unwrap();
    let change = |sem_op| libc::sembuf { sem_num: 0, sem_op, sem_flg: 0 };
    // SAFETY: each call is given one operation.
    let taken = unsafe {
        after(DELAY, move || libc::semop(set, &mut change(1), 1));
        syscall(libc::SYS_semtimedop, set, &change(-1), 1, &spec(LIMIT))
    };
    assert_eq!((taken, elapsed()), (0, DELAY));
}

#[test]
fn on_several_futexes() {
    works_or_is_refused(Run::of(&mut command("several_futexes")), "futex_waitv");
}

#[synctest::test]
#[ignore = "fixture"]
fn several_futexes() {
    static WORD: AtomicU32 = AtomicU32::new(0);
    const PRIVATE_32_BITS: u64 = 128 | 2;
    after(DELAY, || futex::wake(&WORD, futex::Flags::PRIVATE, 1));
    let (waiter, end) =
        ([0, WORD.as_ptr() as u64, PRIVATE_32_BITS], deadline(CLOCK_MONOTONIC, LIMIT));
    // SAFETY: `waiter` is laid out as one `struct futex_waitv`.
    if unsafe { syscall(libc::SYS_futex_waitv, &waiter, 1, 0, &end, CLOCK_MONOTONIC) } != 0 {
        // Kernels before 5.16 lack the call, so every caller has a fallback.
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOSYS));
        futex::wait(&WORD, futex::Flags::PRIVATE, 0, None).unwrap();
    }
    assert_eq!(elapsed(), DELAY);
}

#[test]
fn on_asynchronous_io() {
    works_or_is_refused(Run::of(&mut command("asynchronous_io")), "aio_");
}

/// glibc does the read on a thread that it starts without passing a symbol.
#[synctest::test]
#[ignore = "fixture"]
fn asynchronous_io() {
    let ((input, mut output), mut byte) = (std::io::pipe().unwrap(), 0_u8);
    after(DELAY, move || output.write_all(b"x"));
    // SAFETY: the request is plain data, and it and its buffer outlive the wait.
    let waited = unsafe {
        let mut request: libc::aiocb = std::mem::zeroed();
        (request.aio_fildes, request.aio_nbytes) = (input.as_raw_fd(), 1);
        (request.aio_buf, request.aio_sigevent.sigev_notify) =
            ((&raw mut byte).cast(), libc::SIGEV_NONE);
        libc::aio_read(&mut request);
        libc::aio_suspend(&(&raw const request), 1, &spec(HOUR))
    };
    assert_eq!((waited, byte), (0, b'x'));
    assert!(elapsed() < HOUR);
}

#[test]
fn a_priority_lock_with_a_waiter_outside_is_refused() {
    for name in ["unlocks_for_a_waiter_outside", "unlocks_a_mutex_for_a_waiter_outside"] {
        let mut command = fixture::command(&format!("rare_waits::{name}"));
        Run::of(&mut command).failed().says(&["FUTEX_UNLOCK_PI"]);
    }
}

#[synctest::test]
#[ignore = "fixture"]
fn unlocks_a_mutex_for_a_waiter_outside() {
    // SAFETY: both objects are initialised before use, and a mutex starts with its futex word.
    let unlock = || unsafe {
        let (mut attributes, mut mutex) = (std::mem::zeroed(), libc::PTHREAD_MUTEX_INITIALIZER);
        libc::pthread_mutexattr_init(&raw mut attributes);
        libc::pthread_mutexattr_setprotocol(&raw mut attributes, libc::PTHREAD_PRIO_INHERIT);
        libc::pthread_mutex_init(&raw mut mutex, &raw const attributes);
        libc::pthread_mutex_lock(&raw mut mutex);
        *(&raw mut mutex).cast::<u32>() |= libc::FUTEX_WAITERS;
        libc::pthread_mutex_unlock(&raw mut mutex)
    };
    thread::spawn(unlock).join().unwrap();
}

#[synctest::test]
#[ignore = "fixture"]
fn unlocks_for_a_waiter_outside() {
    // SAFETY: the word outlives the call. It is as the kernel leaves it when a waiter blocks.
    let unlock = || unsafe {
        let mut word = libc::gettid() as u32 | libc::FUTEX_WAITERS;
        libc::syscall(libc::SYS_futex, &raw mut word, libc::FUTEX_UNLOCK_PI, 0, 0, 0, 0)
    };
    assert_eq!(unlock(), 0);
    thread::spawn(unlock).join().unwrap();
}
