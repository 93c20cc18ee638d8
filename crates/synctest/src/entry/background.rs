//! Requests that glibc serves on threads of its own, which are outside: aio(7), getaddrinfo_a(3),
//! mq_notify(3).

use super::replace;
use crate::engine::{outside, starting_others, with_engine};

const EAI_INPROGRESS: i32 = -100;

/// Runs a function that may give those threads work, or wait for them.
fn involve(real: impl FnOnce() -> isize) -> isize {
    note_work();
    starting_others(real)
}

fn note_work() {
    with_engine(|handle| handle.outside().note_libc_work())
        .unwrap_or_else(outside::note_libc_thread);
}

/// A request may have been made before the bubble.
fn polled(result: isize, in_progress: i32) -> isize {
    if result as i32 == in_progress {
        note_work();
    }
    result
}

replace! {
    fn aio_read(request) { involve(|| real!()) }
    fn aio_read64(request) { involve(|| real!()) }
    fn aio_write(request) { involve(|| real!()) }
    fn aio_write64(request) { involve(|| real!()) }
    fn aio_fsync(operation, request) { involve(|| real!()) }
    fn aio_fsync64(operation, request) { involve(|| real!()) }
    fn aio_cancel(fd, request) { involve(|| real!()) }
    fn aio_cancel64(fd, request) { involve(|| real!()) }
    fn aio_suspend(requests, count, timeout) { involve(|| real!()) }
    fn aio_suspend64(requests, count, timeout) { involve(|| real!()) }
    fn lio_listio(mode, requests, count, notification) { involve(|| real!()) }
    fn lio_listio64(mode, requests, count, notification) { involve(|| real!()) }
    fn aio_error(request) { polled(real!(), libc::EINPROGRESS) }
    fn aio_error64(request) { polled(real!(), libc::EINPROGRESS) }

    fn getaddrinfo_a(mode, requests, count, notification) { involve(|| real!()) }
    fn gai_suspend(requests, count, timeout) { involve(|| real!()) }
    fn gai_error(request) { polled(real!(), EAI_INPROGRESS) }

    fn mq_notify(queue, notification) { involve(|| real!()) }
}
