//! The signal by which the watchdog gets into a bubble, which the program must never notice.

use crate::prelude::*;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::ptr::null_mut;

/// Enough for a call to last many of the watchdog's ticks.
const LONG: usize = 64 << 20;

/// Waits for an hour in a `read` that passes no symbol.
fn wait_inside_libc() {
    let (input, mut output) = std::io::pipe().unwrap();
    after(HOUR, move || output.write_all(b"x"));
    // SAFETY: the stream gets a descriptor of its own, and the mode is a C string.
    let byte =
        takes(HOUR, || unsafe { libc::fgetc(libc::fdopen(input.into_raw_fd(), c"r".as_ptr())) });
    assert_eq!(byte, b'x'.into());
}

fn command(name: &str) -> std::process::Command {
    fixture::command(&format!("pokes::{name}"))
}

#[synctest::test]
fn long_calls_are_not_cut_short() {
    let mut buffer = vec![1_u8; LONG];
    let zeros = std::fs::File::open("/dev/zero").unwrap();
    assert_eq!((&zeros).read(&mut buffer).unwrap(), LONG);
    assert_eq!(std::os::unix::fs::FileExt::read_at(&zeros, &mut vec![0; LONG], 0).unwrap(), LONG);
    let (mut source, target) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
    source.write_all(&buffer).unwrap();
    let (from, to) = (source.as_raw_fd(), target.as_raw_fd());
    // SAFETY: the offsets are null or live for the calls.
    let lengths = unsafe {
        [
            libc::sendfile(to, from, &mut 0, LONG),
            libc::copy_file_range(from, &mut 0, to, null_mut(), LONG, 0),
        ]
    };
    assert_eq!(lengths, [LONG as isize; 2]);
}

#[synctest::test]
fn the_programs_handlers_and_waits_get_none() {
    static HANDLED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: i32) {
        HANDLED.fetch_add(1, SeqCst);
    }
    // SAFETY: the handler only counts, and the set is plain data.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, count as *const () as usize);
        }
        wait_inside_libc();
        let mut all: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, null_mut());
        let reader = libc::signalfd(-1, &all, libc::SFD_NONBLOCK);
        wait_inside_libc();
        assert_eq!(libc::read(reader, [0_u8; 128].as_mut_ptr().cast(), 128), -1);
        assert_eq!(libc::sigtimedwait(&all, null_mut(), &spec(HOUR)), -1);
    }
    assert_eq!(HANDLED.load(SeqCst), 0);
}

/// Keeps the process from reading its own `/proc/self/task/*/syscall`.
fn stop_being_dumpable() {
    const NOBODY: u32 = 65534;
    // SAFETY: none of the calls takes a pointer.
    unsafe {
        assert!(libc::geteuid() != 0 || libc::setuid(NOBODY) == 0);
        assert_eq!(libc::prctl(libc::PR_SET_DUMPABLE, 0_usize), 0);
    }
}

#[synctest::test]
fn a_process_that_is_not_dumpable_waits_inside_libc() {
    stop_being_dumpable();
    wait_inside_libc();
    wait_inside_libc();
}

#[cfg(target_arch = "x86_64")]
#[synctest::test]
fn a_process_that_is_not_dumpable_has_its_spins_found() {
    stop_being_dumpable();
    let flag = raised_after(HOUR);
    while !flag.load(SeqCst) {}
    assert_eq!(elapsed(), HOUR);
}

#[test]
fn a_change_of_user_reaches_a_thread_that_is_outside() {
    Run::of(&mut command("change_user_beside_a_bubble")).passed();
}

/// glibc uses the same signal to have every thread change its ids.
#[test]
#[ignore = "fixture"]
fn change_user_beside_a_bubble() {
    synctest::run(wait_inside_libc);
    // SAFETY: neither call takes a pointer.
    thread::spawn(|| assert_eq!(unsafe { libc::setgid(libc::getgid()) }, 0)).join().unwrap();
    synctest::run(wait_inside_libc);
}

#[test]
fn a_thread_that_cannot_be_interrupted_is_named() {
    let run = Run::of(&mut command("block_every_signal_in_the_kernel"));
    run.failed().says(&["cannot be interrupted", "signal 33"]);
}

#[synctest::test]
#[ignore = "fixture"]
fn block_every_signal_in_the_kernel() {
    // SAFETY: the names are C strings, the function is libc's `syscall`, and the set is 8 bytes.
    unsafe {
        let libc = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_NOW);
        let syscall: unsafe extern "C" fn(i64, i32, &u64, usize, usize) -> i64 =
            std::mem::transmute(libc::dlsym(libc, c"syscall".as_ptr()));
        let (input, _output) = std::io::pipe().unwrap();
        let stream = libc::fdopen(input.into_raw_fd(), c"r".as_ptr());
        syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, &!0, 0, 8);
        libc::fgetc(stream);
    }
}

/// A System V semaphore at zero. The bubble cannot take over a wait for it.
struct Semaphore(i32);

impl Semaphore {
    fn new() -> Self {
        // SAFETY: takes no pointers.
        Self(unsafe { libc::semget(libc::IPC_PRIVATE, 1, 0o600) })
    }

    fn wait(&self, limit: Duration) -> std::io::Error {
        let take = libc::sembuf { sem_num: 0, sem_op: -1, sem_flg: 0 };
        // SAFETY: the call is given one operation and a `timespec`.
        let result = unsafe { libc::syscall(libc::SYS_semtimedop, self.0, &take, 1, &spec(limit)) };
        assert_eq!(result, -1);
        std::io::Error::last_os_error()
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        // SAFETY: the set is this value's own.
        unsafe { libc::semctl(self.0, 0, libc::IPC_RMID) };
    }
}

#[synctest::test]
fn an_unseen_call_keeps_its_timeout_while_others_run() {
    after(HOUR, || ());
    assert_eq!(Semaphore::new().wait(ms(100)).kind(), ErrorKind::WouldBlock);
    assert!(elapsed() < HOUR);
}

#[synctest::test]
fn an_unseen_call_is_ended_by_its_threads_signal() {
    extern "C" fn ignore(_: i32) {}
    // SAFETY: the handler does nothing, and the thread outlives the signal.
    unsafe {
        libc::signal(libc::SIGUSR1, ignore as *const () as usize);
        let waiter = libc::pthread_self();
        after(ms(1), move || libc::pthread_kill(waiter, libc::SIGUSR1));
    }
    assert_eq!(Semaphore::new().wait(HOUR).kind(), ErrorKind::Interrupted);
}

#[synctest::test]
fn a_wait_for_several_events_gets_them_all() {
    const POLL: u64 = 5;
    let mut pipes = [(); 3].map(|()| std::io::pipe().unwrap());
    // Each is a `struct iocb` that waits until its pipe can be read.
    let requests = pipes.each_ref().map(|(input, _)| {
        [0, 0, POLL | (input.as_raw_fd() as u64) << 32, libc::POLLIN as u64, 0, 0, 0, 0]
    });
    let (mut context, mut events) = (0_u64, [[0_u64; 4]; 3]);
    thread::scope(|scope| {
        // SAFETY: the requests and the room for their events outlive the wait.
        unsafe {
            assert_eq!(libc::syscall(libc::SYS_io_setup, 3, &raw mut context), 0);
            assert_eq!(libc::syscall(libc::SYS_io_submit, context, 3, &requests.each_ref()), 3);
            pipes[0].1.write_all(b"x").unwrap();
            scope.spawn(|| {
                for (_, output) in &mut pipes[1..] {
                    sleep(ms(10));
                    output.write_all(b"x").unwrap();
                }
            });
            let (events, limit) = (&raw mut events, spec(HOUR));
            assert_eq!(libc::syscall(libc::SYS_io_getevents, context, 3, 3, events, &limit), 3);
        }
    });
    assert_eq!(
        events.map(|event| event[1]),
        requests.each_ref().map(|request| request.as_ptr() as u64)
    );
}

#[synctest::test]
fn a_wait_inside_libc_ends_where_nothing_in_proc_can_be_opened() {
    // SAFETY: the stream is open for both threads, and each string ends in NUL.
    unsafe {
        let stream = libc::fopen(c"/dev/null".as_ptr(), c"w".as_ptr()) as usize;
        let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &none), 0);
        thread::spawn(move || {
            flockfile(stream);
            sleep(HOUR);
            funlockfile(stream);
        });
        synctest::wait();
        takes(HOUR, || libc::fputs(c"x".as_ptr(), stream as *mut _));
    }
}

unsafe extern "C" {
    fn flockfile(stream: usize);
    fn funlockfile(stream: usize);
}
