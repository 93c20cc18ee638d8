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

#[cfg(target_arch = "x86_64")]
reported!(a_spin_on_a_flag_that_nobody_sets, "deadlock", || {
    let flag = AtomicBool::new(false);
    while !std::hint::black_box(&flag).load(SeqCst) {}
});

#[cfg(target_arch = "x86_64")]
reported!(an_endless_yield_loop, "deadlock", || {
    loop {
        thread::yield_now();
    }
});

reported!(a_thread_from_clone, "`clone` that shares memory", || {
    extern "C" fn end(_: *mut libc::c_void) -> i32 {
        0
    }
    let stack = vec![0_u128; 4096].leak().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
    // SAFETY: the stack is never freed, and the routine touches nothing.
    unsafe { libc::clone(end, stack.cast(), flags, std::ptr::null_mut()) };
});

/// A semaphore of System V that nobody raises.
#[synctest::test]
#[ignore = "fixture"]
fn stuck_in_an_unseen_call() {
    let set: i32 = std::env::var("SET").unwrap().parse().unwrap();
    after(HOUR, || ());
    as_culprit(move || {
        // SAFETY: the call is given one operation.
        unsafe { libc::semop(set, &mut libc::sembuf { sem_num: 0, sem_op: -1, sem_flg: 0 }, 1) };
    });
}

#[test]
fn a_wait_in_an_unseen_call_is_reported() {
    // SAFETY: takes no pointers.
    let set = unsafe { libc::semget(libc::IPC_PRIVATE, 1, 0o600) };
    let run =
        Run::of(fixture::command("failures::stuck_in_an_unseen_call").env("SET", set.to_string()));
    // SAFETY: the set is this test's own.
    unsafe { libc::semctl(set, 0, libc::IPC_RMID) };
    run.failed().says(&["cannot see into", "sem", "culprit", "behaviour/failures.rs:"]);
}
