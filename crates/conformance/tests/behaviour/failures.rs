//! What cannot end is reported, with the thread and the line.

use crate::prelude::*;

fn as_culprit(body: impl FnOnce() + Send + 'static) {
    thread::Builder::new().name("culprit".into()).spawn(body).unwrap().join().unwrap();
}

/// Makes a fixture that runs `$body` on a named thread, and a test that it fails with `$phrase`.
macro_rules! reported {
    ($name:ident, $phrase:literal, $body:expr) => {
        mod $name {
            use super::*;

            #[synctest::test]
            #[ignore = "fixture"]
            fn stuck() {
                as_culprit($body);
            }

            #[test]
            fn is_reported() {
                let name = concat!("failures::", stringify!($name), "::stuck");
                Run::of(&mut fixture::command(name)).failed().says(&[
                    $phrase,
                    "culprit",
                    "behaviour/failures.rs:",
                ]);
            }
        }
    };
}

reported!(a_lock_taken_twice, "deadlock", || {
    let lock = Mutex::new(());
    drop((lock.lock(), lock.lock()));
});

reported!(a_read_from_a_silent_peer, "deadlock", || {
    let (mut near, _far) = connection();
    near.read_exact(&mut [0]).unwrap();
});

reported!(a_write_that_nobody_reads, "deadlock", || {
    let (mut near, _far) = connection();
    near.write_all(&vec![1; 64 << 20]).unwrap();
});

reported!(a_listener_with_no_client, "deadlock", || drop(listener().accept()));

reported!(an_endless_sleep, "deadlock", || sleep(Duration::MAX));

reported!(a_spin_on_a_flag_that_nobody_sets, "deadlock", || {
    let flag = AtomicBool::new(false);
    while !std::hint::black_box(&flag).load(SeqCst) {}
});

reported!(an_endless_yield_loop, "deadlock", || {
    loop {
        thread::yield_now();
    }
});

/// Waits for a completion on an empty ring. See io_uring_enter(2).
fn wait_on_a_ring() {
    const GETEVENTS: u32 = 1;
    // SAFETY: the ring is new, and no pointer is passed.
    unsafe { libc::syscall(libc::SYS_io_uring_enter, ring(), 0, 1, GETEVENTS, 0_usize, 0_usize) };
}

fn ring() -> libc::c_long {
    let mut parameters = [0_u64; 15];
    // SAFETY: `parameters` is as large as `struct io_uring_params`.
    unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, &mut parameters) }
}

#[synctest::test]
#[ignore = "fixture"]
fn stuck_in_io_uring() {
    after(HOUR, || ());
    as_culprit(wait_on_a_ring);
}

#[test]
fn a_wait_in_io_uring_is_reported() {
    if ring() < 0 {
        return eprintln!("not run: this machine has no io_uring");
    }
    let run = Run::of(&mut fixture::command("failures::stuck_in_io_uring"));
    run.failed().says(&["io_uring_enter", "culprit", "behaviour/failures.rs:"]);
}
