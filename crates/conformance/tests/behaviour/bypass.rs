//! Code that reaches the kernel or the clock without libc.

use crate::prelude::*;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::thread::futex;
use rustix::time::{ClockId, Timespec, clock_gettime};
use std::sync::atomic::AtomicU32;

const AN_HOUR: Timespec = Timespec { tv_sec: 3600, tv_nsec: 0 };

#[synctest::test]
fn the_vdso_agrees_with_libc() {
    after(HOUR, || {
        let read = |clock| Duration::try_from(clock_gettime(clock)).unwrap();
        assert_eq!(read(ClockId::Monotonic), now(libc::CLOCK_MONOTONIC));
        assert_eq!(read(ClockId::Realtime), now(libc::CLOCK_REALTIME));
    })
    .join()
    .unwrap();
}

#[test]
fn the_vdso_is_virtual_though_it_was_found_before_the_bubble() {
    let read = || Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap();
    let before = read();
    assert_eq!(synctest::run(|| (sleep(HOUR), read()).1), secs(131_072) + HOUR);
    assert!((before..before + HOUR).contains(&read()));
}

#[synctest::test]
fn inline_waits_expire_on_time() {
    let (word, (input, _output)) = (AtomicU32::new(0), std::io::pipe().unwrap());
    side_by_side::<_, 2>(|_| {
        let _ = takes(HOUR, || rustix::thread::nanosleep(&AN_HOUR));
        takes(HOUR, || futex::wait(&word, futex::Flags::PRIVATE, 0, Some(&AN_HOUR))).unwrap_err();
        takes(HOUR, || poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&AN_HOUR))).unwrap();
    });
}

#[synctest::test]
fn inline_and_libc_calls_wake_each_other() {
    let (mut near, far) = connection();
    thread::spawn(move || {
        rustix::io::read(&far, &mut [0]).unwrap();
        sleep(HOUR);
        rustix::io::write(&far, b"reply").unwrap();
    });
    sleep(HOUR);
    near.write_all(b"?").unwrap();
    assert_eq!(takes(HOUR, || near.read(&mut [0; 9])).unwrap(), 5);
}

#[synctest::test]
fn a_symbol_found_at_run_time_is_virtual() {
    // SAFETY: the name is a C string, and the type is that of `sleep`.
    let found: extern "C" fn(u32) -> u32 =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"sleep".as_ptr())) };
    assert_eq!(takes(HOUR, || found(3600)), 0);
}

#[synctest::test]
fn the_cpus_counter_follows_the_bubble() {
    let clock = quanta::Clock::new();
    let start = clock.now();
    let measured = after(HOUR, move || clock.now() - start).join().unwrap();
    assert!(measured.abs_diff(HOUR) < ms(1), "{measured:?}");
    assert!(std::process::Command::new("date").output().unwrap().status.success());
}

#[synctest::test]
fn a_library_that_is_loaded_late_follows_the_clock() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(include_bytes!(concat!(env!("OUT_DIR"), "/bypass.so"))).unwrap();
    let path = std::ffi::CString::new(file.path().to_str().unwrap()).unwrap();
    // The second time it is likely to lie where it did before.
    for _ in 0..2 {
        // SAFETY: the strings end in NUL, the function has that type, and it is not used after the close.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            let function = libc::dlsym(library, c"ticks_in_an_hour".as_ptr());
            let function =
                std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn() -> u64>>(function)
                    .unwrap();
            assert_eq!(Duration::from_nanos(takes(HOUR, || function())), HOUR);
            libc::dlclose(library);
        }
    }
}
