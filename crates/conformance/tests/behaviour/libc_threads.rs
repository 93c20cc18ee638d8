//! glibc's own threads hold the clock while they work, although nobody polls them.

use crate::prelude::*;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

static IS_DONE: AtomicBool = AtomicBool::new(false);

/// A notification whose callback takes longer than any brief look would allow for.
fn slow_callback() -> libc::sigevent {
    extern "C" fn callback(_: usize) {
        sleep(ms(1200));
        IS_DONE.store(true, SeqCst);
    }
    // A value, a signal and a kind, and then the function and its thread's attributes.
    let kind = (libc::SIGEV_THREAD as usize) << 32;
    let words = [0, kind, callback as *const () as usize, 0, 0, 0, 0, 0];
    // SAFETY: that is the layout of a `sigevent`, which is plain data.
    unsafe { std::mem::transmute(words) }
}

fn assert_callback_beats_a_timeout() {
    sleep(HOUR);
    assert!(IS_DONE.load(SeqCst));
    assert_jumps();
}

fn read_request(file: &impl AsRawFd) -> &'static mut libc::aiocb {
    // SAFETY: the structure is plain data.
    let request: &mut libc::aiocb = Box::leak(Box::new(unsafe { std::mem::zeroed() }));
    request.aio_buf = Box::into_raw(Box::new(0_u8)).cast();
    (request.aio_fildes, request.aio_nbytes) = (file.as_raw_fd(), 1);
    (request.aio_lio_opcode, request.aio_sigevent.sigev_notify) =
        (libc::LIO_READ, libc::SIGEV_NONE);
    request
}

#[synctest::test]
fn a_read_with_a_callback() {
    let file = std::fs::File::open("/dev/zero").unwrap();
    let request = read_request(&file);
    request.aio_sigevent = slow_callback();
    // SAFETY: the request and its buffer are never freed.
    assert_eq!(unsafe { libc::aio_read(request) }, 0);
    assert_callback_beats_a_timeout();
}

#[synctest::test]
fn a_list_that_waits_for_a_thread_of_the_bubble() {
    let (input, mut output) = std::io::pipe().unwrap();
    let writer = after(ms(20), move || output.write_all(b"x"));
    let request: *mut libc::aiocb = read_request(&input);
    // SAFETY: the request and its buffer are never freed.
    unsafe {
        assert_eq!(libc::lio_listio(libc::LIO_WAIT, &request, 1, null_mut()), 0);
        assert_eq!(libc::aio_return(request), 1);
    }
    writer.join().unwrap().unwrap();
}

#[synctest::test]
fn a_queue_with_a_callback() {
    unsafe extern "C" {
        fn mq_notify(queue: libc::mqd_t, event: *const libc::sigevent) -> i32;
    }
    let name = std::ffi::CString::new(format!("/synctest-notify-{}", std::process::id())).unwrap();
    // SAFETY: the strings end in NUL, and null attributes are the defaults.
    unsafe {
        let queue = libc::mq_open(name.as_ptr(), libc::O_CREAT | libc::O_RDWR, 0o600, 0_usize);
        libc::mq_unlink(name.as_ptr());
        assert_eq!(mq_notify(queue, &slow_callback()), 0);
        sleep(HOUR);
        assert_eq!(libc::mq_send(queue, c"x".as_ptr(), 1, 0), 0);
    }
    assert_callback_beats_a_timeout();
}

const CONSTRUCT: &str = "START_A_THREAD_BEFORE_MAIN";
static JOBS: std::sync::OnceLock<mpsc::Sender<()>> = std::sync::OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        if std::env::var_os(CONSTRUCT).is_some() {
            let (sender, jobs) = mpsc::channel();
            JOBS.set(sender).unwrap();
            let work = |()| (sleep(ms(1200)), IS_DONE.store(true, SeqCst)).1;
            thread::spawn(move || jobs.iter().for_each(work));
        }
    }
    construct
};

#[test]
fn a_thread_from_a_constructor() {
    Run::of(fixture::command("libc_threads::constructors_worker").env(CONSTRUCT, "")).passed();
}

#[synctest::test]
#[ignore = "fixture"]
fn constructors_worker() {
    sleep(HOUR);
    JOBS.get().unwrap().send(()).unwrap();
    assert_callback_beats_a_timeout();
}
