//! Each thread has its own state, though all share one kernel thread and may reuse a stack.

use crate::prelude::*;
use std::cell::Cell;
use std::collections::HashSet;
use std::hint::black_box;

#[synctest::test]
fn a_new_thread_starts_with_fresh_thread_locals() {
    thread_local! {
        static ZEROED: Cell<u64> = const { Cell::new(0) };
        static PRESET: Cell<u64> = const { Cell::new(7) };
        static LAZY: Cell<Vec<u8>> = Cell::new(vec![1]);
    }
    for _ in 0..50 {
        let swap = || (ZEROED.replace(1), PRESET.replace(1), LAZY.take());
        assert_eq!(thread::spawn(swap).join().unwrap(), (0, 7, vec![1]));
    }
}

#[synctest::test]
fn a_new_thread_has_its_own_identity() {
    let mut ids = HashSet::new();
    for round in 0..50 {
        let name = (round % 2 == 0).then(|| format!("worker {round}"));
        let builder = name.iter().cloned().fold(thread::Builder::new(), thread::Builder::name);
        let seen = builder.spawn(thread::current).unwrap().join().unwrap();
        assert_eq!(seen.name(), name.as_deref());
        assert!(ids.insert(seen.id()));
    }
}

#[synctest::test]
fn a_new_thread_does_not_get_the_last_ones_locale() {
    for _ in 0..5 {
        // SAFETY: the name is a C string, and the locale is never freed.
        let swap = || unsafe {
            let locale = libc::newlocale(libc::LC_ALL_MASK, c"C".as_ptr(), std::ptr::null_mut());
            (libc::isalpha(b'a'.into()) != 0, libc::uselocale(locale) as isize)
        };
        assert_eq!(thread::spawn(swap).join().unwrap(), (true, -1));
    }
}

#[synctest::test]
fn thread_local_destructors_block_and_start_threads_in_the_bubble() {
    struct Farewell;
    impl Drop for Farewell {
        fn drop(&mut self) {
            after(HOUR, || ()).join().unwrap();
        }
    }
    thread_local!(static FAREWELL: Farewell = const { Farewell });
    for _ in 0..3 {
        takes(HOUR, || thread::spawn(|| FAREWELL.with(|_| ())).join().unwrap());
    }
}

#[synctest::test]
fn a_thread_gets_the_stack_that_it_asked_for() {
    fn descend(depth: u32) -> u32 {
        let frame = black_box([0_u8; 4096]);
        let below = if depth == 0 { (sleep(secs(1)), 0).1 } else { descend(depth - 1) };
        below + 1 + u32::from(black_box(&frame)[0])
    }
    thread::Builder::new().stack_size(64 << 10).spawn(|| ()).unwrap().join().unwrap();
    let deep = thread::Builder::new().stack_size(64 << 20).spawn(|| descend(3000));
    assert_eq!(deep.unwrap().join().unwrap(), 3001);
}

#[synctest::test]
fn a_backtrace_shows_the_threads_own_frames() {
    #[inline(never)]
    fn landmark() -> String {
        black_box(std::backtrace::Backtrace::force_capture().to_string())
    }
    assert!(after(secs(1), landmark).join().unwrap().contains("landmark"));
}

/// glibc makes every thread of the process take part in these calls.
#[synctest::test]
fn changing_credentials_reaches_blocked_and_ended_threads() {
    thread::spawn(|| ()).join().unwrap();
    let sleeper = after(HOUR, || ());
    // SAFETY: these calls touch no memory, and set the ids that the process already has.
    let change = || unsafe { (libc::setgid(libc::getgid()), libc::seteuid(libc::geteuid())) };
    assert_eq!(after(secs(1), change).join().unwrap(), (0, 0));
    assert_eq!(change(), (0, 0));
    sleeper.join().unwrap();
    assert_eq!(elapsed(), HOUR);
}

#[synctest::test]
fn threads_that_come_and_go_leave_nothing_behind() {
    let usage = || {
        for _ in 0..500 {
            thread::spawn(|| ()).join().unwrap();
            thread::spawn(|| ());
            synctest::wait();
        }
        std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()
    };
    let (before, later) = (usage(), usage());
    assert!(later <= before + 200, "{before} mappings became {later}");
}

#[synctest::test]
fn a_new_thread_starts_with_fresh_thread_locals_of_a_late_library() {
    thread::spawn(|| ()).join().unwrap();
    let path = std::ffi::CString::new(concat!(env!("OUT_DIR"), "/thread_local.so")).unwrap();
    // SAFETY: the library has no constructor, and this is the type of its function.
    let count_call: extern "C" fn() -> i32 = unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        std::mem::transmute(libc::dlsym(library, c"count_call".as_ptr()))
    };
    for _ in 0..4 {
        assert_eq!(thread::spawn(move || count_call()).join().unwrap(), 1);
    }
}

/// Gives the calling thread a working folder of its own, which needs no privilege.
fn unshare_folders() {
    // SAFETY: takes no pointers.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_FS) }, 0);
}

#[synctest::test]
fn a_thread_with_no_company_may_unshare() {
    thread::spawn(|| ()).join().unwrap();
    unshare_folders();
    std::env::set_current_dir("/").unwrap();
    let folder = after(HOUR, std::env::current_dir).join().unwrap();
    assert_eq!(folder.unwrap(), std::path::Path::new("/"));
}

#[synctest::test]
#[ignore = "fixture"]
fn unshares_in_company() {
    let culprit = thread::Builder::new().name("culprit".into());
    culprit.spawn(unshare_folders).unwrap().join().unwrap();
}

#[test]
fn a_change_that_would_reach_other_threads_is_refused_by_name() {
    let mut command = fixture::command("thread_state::unshares_in_company");
    Run::of(&mut command).failed().says(&["culprit", "`unshare`"]);
}

#[test]
fn a_change_that_would_outlast_the_bubble_is_refused_by_name() {
    let failure = synctest::Bubble::new().try_run(unshare_folders).unwrap_err();
    assert!(failure.to_string().contains("`unshare`"), "{failure}");
}
