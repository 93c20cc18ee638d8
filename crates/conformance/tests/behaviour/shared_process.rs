//! `run` beside threads that it shares nothing with but the process.

use crate::prelude::*;
use std::hint::black_box;

/// Repeats `work` in bubbles, where it must take no time, while a stranger does `disturb`.
fn undisturbed(disturb: impl Fn() + Send, work: impl Fn() + Send) {
    thread::scope(|scope| {
        let stranger = scope.spawn(move || (0..30).for_each(|_| disturb()));
        let host = scope.spawn(move || {
            while !stranger.is_finished() {
                synctest::run(|| {
                    let timer = after(ms(1), || ());
                    takes(NO_TIME, || (0..200).for_each(|_| work()));
                    timer.join().unwrap();
                });
            }
        });
        host.join().unwrap();
    });
}

#[test]
fn a_fork_elsewhere_is_not_noticed() {
    Run::of(&mut fixture::command("shared_process::allocating_beside_forks")).passed();
}

/// glibc holds all of malloc's locks during a fork, which takes long in a large process.
#[test]
#[ignore = "fixture"]
fn allocating_beside_forks() {
    let _ballast = black_box(vec![vec![1_u8; 1 << 16]; 4000]);
    let fork = || {
        let mut command = std::process::Command::new("true");
        // SAFETY: the hook does nothing.
        unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, || Ok(())) };
        assert!(command.status().unwrap().success());
    };
    let allocate = |_| drop(black_box(Vec::<u8>::with_capacity(20_000)));
    undisturbed(fork, || (0..100).for_each(allocate));
}

#[test]
fn threads_that_start_elsewhere_are_not_noticed() {
    let start = || thread::spawn(|| ()).join().unwrap();
    undisturbed(|| (0..50).for_each(|_| start()), start);
}

#[test]
fn backtraces_elsewhere_are_not_noticed() {
    let capture = || drop(black_box(std::backtrace::Backtrace::force_capture()));
    undisturbed(|| (0..100).for_each(|_| capture()), capture);
}

/// A new descriptor may get the number of one that the bubble knew, or the other way round.
#[test]
fn descriptors_elsewhere_are_not_noticed() {
    let exchange = || {
        let (mut input, mut output) = std::io::pipe().unwrap();
        let writer = thread::spawn(move || output.write_all(b"x"));
        input.read_exact(&mut [0]).and(writer.join().unwrap()).unwrap();
    };
    undisturbed(|| (0..50).for_each(|_| exchange()), exchange);
}

/// Until its exec, another test's child has a copy of every descriptor that the bubble closes.
#[test]
fn children_elsewhere_are_not_noticed() {
    let child = || assert!(std::process::Command::new("true").status().unwrap().success());
    undisturbed(child, || {
        let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
        thread::yield_now();
        drop(near);
        assert_eq!(far.read(&mut [0]).unwrap(), 0);
    });
}
