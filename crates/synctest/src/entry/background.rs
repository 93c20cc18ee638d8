//! Requests that glibc serves on threads of its own, which are outside: aio(7), getaddrinfo_a(3).

use super::replace;
use crate::engine::{with_engine, without_traps};
use crate::event::Hold;

fn submit(real: impl FnOnce() -> isize) -> isize {
    let result = without_traps(real);
    note_pending();
    result
}

fn note_pending() {
    with_engine(|engine| {
        engine.world.outside.has_libc_threads = true;
        engine.world.outside.note_poll(Hold::Helper);
    });
}

fn polled(result: isize, in_progress: i32) -> isize {
    if result as i32 == in_progress {
        note_pending();
    }
    result
}

const EAI_INPROGRESS: i32 = -100;

replace! {
    fn aio_read(request) { submit(|| real!()) }
    fn aio_read64(request) { submit(|| real!()) }
    fn aio_write(request) { submit(|| real!()) }
    fn aio_write64(request) { submit(|| real!()) }
    fn aio_fsync(operation, request) { submit(|| real!()) }
    fn aio_fsync64(operation, request) { submit(|| real!()) }
    fn aio_error(request) { polled(real!(), libc::EINPROGRESS) }
    fn aio_error64(request) { polled(real!(), libc::EINPROGRESS) }
    fn getaddrinfo_a(mode, requests, count, notification) { submit(|| real!()) }
    fn gai_error(request) { polled(real!(), EAI_INPROGRESS) }
}
