//! The tests that are run under each restriction or tool.

use std::hint::black_box;
use std::io::{Read, Write};
use std::thread;
use synctest_conformance::net::connection;
use synctest_conformance::time::{HOUR, ms, takes};

/// Threads, thread-locals, a socket, tokio, a wait inside libc and a child: none needs an optional feature.
#[synctest::test]
#[ignore = "fixture"]
fn ordinary() {
    let (mut near, mut far) = connection();
    let server = thread::spawn(move || {
        thread::sleep(HOUR);
        landmark();
        far.write_all(b"k").unwrap();
        thread::current().id()
    });
    takes(HOUR, || near.read_exact(&mut [0])).unwrap();
    assert_ne!(server.join().unwrap(), thread::current().id());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    takes(HOUR, || runtime.block_on(async { tokio::time::sleep(HOUR).await }));
    assert_eq!(takes(HOUR, || synctest_conformance::native::stream_reader_of_a_pipe()), 42);
    assert!(std::process::Command::new("true").status().unwrap().success());
}

/// A place for a breakpoint.
#[inline(never)]
fn landmark() {
    black_box(());
}

#[synctest::test(schedules = 5)]
#[ignore = "fixture"]
fn search() {
    takes(HOUR, || thread::spawn(|| thread::sleep(HOUR)).join().unwrap());
}

#[synctest::test]
#[ignore = "fixture"]
fn inline_calls() {
    takes(HOUR, || smol::block_on(smol::Timer::after(HOUR)));
}

#[synctest::test]
#[ignore = "fixture"]
fn cpu_counter() {
    let clock = quanta::Clock::new();
    let start = clock.now();
    thread::sleep(HOUR);
    assert!((clock.now() - start).abs_diff(HOUR) < ms(1), "two clocks were mixed");
}
