//! The places where a search switches threads. The gallery has a bug for each kind of library.

use crate::support::*;
use crate::{both, repeat, search};
use std::cell::UnsafeCell;
use std::io::Read;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{env, fs, process, thread};

/// A body that passes in first-come order, and that a search must fail with a command that repeats it.
macro_rules! race {
    ($name:ident, $body:block) => {
        mod $name {
            use super::*;

            #[synctest::test]
            #[ignore = "fixture"]
            fn body() $body

            #[test]
            fn is_found() {
                let name = concat!("points::", stringify!($name), "::body");
                see(&mut fixture(name)).passed();
                let found = search(name).failed().has("The failure needs 1 switch");
                see(&mut repeat(name, &found)).failed().has("the race");
            }
        }
    };
}

/// One thread does `act` and then raises a flag. The other checks the flag once `awaits` has returned.
fn flag_after(act: impl FnOnce() + Send, awaits: impl FnOnce() + Send) {
    // It is no atomic, so that only the call can be the place of the switch.
    let flag = Plain::default();
    let check = || {
        awaits();
        assert_eq!(flag.get(), 1, "the race");
    };
    both(check, || {
        act();
        flag.set(1);
    });
}

#[derive(Default)]
struct Plain(UnsafeCell<u32>);

// SAFETY: one thread of a bubble runs at a time.
unsafe impl Sync for Plain {}

impl Plain {
    fn get(&self) -> u32 {
        // SAFETY: as above.
        unsafe { self.0.get().read_volatile() }
    }

    fn set(&self, value: u32) {
        // SAFETY: as above.
        unsafe { self.0.get().write_volatile(value) }
    }
}

/// Two threads each add one, and do `between` after they have read the count.
fn update_around(between: impl Fn() + Sync) {
    let count = Plain::default();
    let add = || {
        let before = count.get();
        between();
        count.set(before + 1);
    };
    both(add, add);
    assert_eq!(count.get(), 2, "the race");
}

race!(at_a_load, {
    let atomic = AtomicU32::new(0);
    update_around(|| _ = atomic.load(SeqCst));
});

race!(at_an_exchange, {
    let atomic = AtomicU32::new(0);
    update_around(|| _ = atomic.swap(1, SeqCst));
});

race!(at_a_free_lock, {
    update_around(|| drop(std::sync::Mutex::new(()).lock()));
});

race!(at_a_free_pthread_mutex, {
    update_around(|| {
        let mut mutex = libc::PTHREAD_MUTEX_INITIALIZER;
        // SAFETY: the mutex outlives both calls.
        unsafe {
            libc::pthread_mutex_lock(&raw mut mutex);
            libc::pthread_mutex_unlock(&raw mut mutex);
        }
    });
});

race!(at_a_look_at_a_file, {
    update_around(|| _ = fs::metadata("/"));
});

race!(at_a_close, {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    flag_after(|| drop(theirs), || assert_eq!(ours.read(&mut [0]).unwrap(), 0));
});

race!(at_a_shutdown, {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (theirs, _) = listener.accept().unwrap();
    let shut_down = || theirs.shutdown(Shutdown::Write).unwrap();
    flag_after(shut_down, || assert_eq!(ours.read(&mut [0]).unwrap(), 0));
});

race!(between_processes, {
    let path = env::temp_dir().join(format!("synctest-count-{}", process::id()));
    fs::write(&path, "0\n").unwrap();
    let script = r#"add() { sleep 1; read n <"$0"; echo $((n + 1)) >"$0"; }; add & add & wait"#;
    process::Command::new("sh").args(["-c", script]).arg(&path).status().unwrap();
    let count = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    assert_eq!(count, "2\n", "the race");
});

race!(inside_a_child, {
    // SAFETY: no other thread holds a lock, and the child ends without returning.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            let atomic = AtomicU32::new(0);
            let add = || atomic.store(atomic.load(SeqCst) + 1, SeqCst);
            both(add, add);
            libc::_exit(i32::from(atomic.into_inner() != 2));
        }
        libc::waitpid(child, &raw mut status, 0);
        assert_eq!(status, 0, "the race");
    }
});

#[synctest::test(schedules = 100)]
fn switches_take_no_time_and_a_spin_on_an_atomic_ends() {
    let is_done = AtomicBool::new(false);
    let spin = || {
        while !is_done.load(SeqCst) {
            std::hint::spin_loop();
        }
    };
    both(spin, || is_done.store(true, SeqCst));
    assert_eq!(synctest::elapsed(), Duration::ZERO);
}

#[synctest::test(schedules = 24, clock = "ticking", time_limit = "1s")]
fn a_thread_whose_waits_end_at_once_starves_no_other() {
    let is_done = AtomicBool::new(false);
    let poll = || {
        while !is_done.load(SeqCst) {
            thread::park_timeout(Duration::from_nanos(900));
        }
    };
    both(poll, || is_done.store(true, SeqCst));
    assert!(synctest::elapsed() < Duration::from_millis(1));
}

#[cfg(target_arch = "x86_64")]
#[synctest::test(schedules = 100)]
fn a_switch_at_an_instruction_keeps_the_vector_registers() {
    let count = AtomicU32::new(0);
    // One thread has zeros in the upper half, which a CPU need not save.
    let keep = |before: [u64; 4]| {
        let mut after = [1_u64; 4];
        // SAFETY: the CPU has AVX, and each pointer is to a value of the size that is used.
        unsafe {
            std::arch::asm!(
                "vzeroupper; movdqu xmm3, [rsi]; cmp qword ptr [rsi + 16], 0; je 2f",
                "vmovdqu ymm3, [rsi]",
                "2: lock inc dword ptr [rdi]; lock inc dword ptr [rdi]; vmovdqu [rdx], ymm3",
                in("rsi") &raw const before, in("rdx") &raw mut after, in("rdi") count.as_ptr(),
                clobber_abi("C"),
            );
        }
        assert_eq!(after, before);
    };
    if is_x86_feature_detected!("avx") {
        both(|| keep([1, 2, 0, 0]), || keep([3, 4, 5, 6]));
    }
}

#[synctest::test(seed = 0)]
fn seed_zero_changes_no_code() {
    let code = || {
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines().filter(|line| line.contains(" r-xp ")).map(String::from).collect::<Vec<_>>()
    };
    let before = code();
    thread::spawn(|| ()).join().unwrap();
    assert_eq!(code(), before);
    assert!(before.iter().all(|line| line.contains(['/', '['])), "a stub among {before:?}");
}
