//! A spin counts as blocked, and nothing else does. Only x86-64 can step through a loop to prove one.

#![cfg(target_arch = "x86_64")]

use crate::prelude::*;
use std::arch::asm;
use std::hint::{black_box, spin_loop};

#[synctest::test]
fn a_spin_lets_a_ready_thread_run_in_no_time() {
    let (timer, flag) = (raised_after(ms(1)), raised_after(NO_TIME));
    while !flag.load(SeqCst) {}
    assert_eq!((elapsed(), timer.load(SeqCst)), (NO_TIME, false));
}

#[synctest::test]
fn spinners_pass_a_turn_around() {
    let turn = AtomicU64::new(0);
    side_by_side::<_, 3>(|index| {
        for round in 0..3 {
            while turn.load(SeqCst) != round * 3 + index {
                spin_loop();
            }
            turn.fetch_add(1, SeqCst);
        }
    });
    assert_eq!((turn.into_inner(), elapsed()), (9, NO_TIME));
}

#[synctest::test]
fn a_spin_that_a_signal_ends() {
    static RANG: AtomicBool = AtomicBool::new(false);
    extern "C" fn ring(_: i32) {
        RANG.store(true, SeqCst);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { (libc::signal(libc::SIGALRM, ring as *const () as usize), libc::alarm(1)) };
    while !RANG.load(SeqCst) {
        spin_loop();
    }
    assert_about(secs(1), ms(1));
}

/// Thousands of instructions and an allocation that come to nothing.
fn long_turn() {
    black_box((0..black_box(20_u64)).collect::<Vec<_>>());
}

#[synctest::test]
fn a_long_spin_counts_as_blocked() {
    let flag = raised_after(HOUR);
    while !flag.load(SeqCst) {
        long_turn();
    }
    assert_eq!(elapsed(), HOUR);
}

#[synctest::test(clock = "ticking")]
fn long_spins_that_share_a_lock_end() {
    let (flag, last) = (raised_after(ms(20)), Mutex::new(0));
    side_by_side::<_, 2>(|own| {
        while !flag.load(SeqCst) {
            *last.lock().unwrap() = own;
            long_turn();
        }
    });
    assert!(elapsed() >= ms(20));
}

#[synctest::test]
fn a_spin_on_a_c_mutex_counts_as_blocked() {
    let (flag, mut mutex) = (raised_after(HOUR), libc::PTHREAD_MUTEX_INITIALIZER);
    while !flag.load(SeqCst) {
        // SAFETY: the mutex is initialised, and stays where it is.
        unsafe { (libc::pthread_mutex_lock(&mut mutex), libc::pthread_mutex_unlock(&mut mutex)) };
    }
    assert_eq!(elapsed(), HOUR);
}

#[synctest::test]
fn a_long_loop_that_counts_on_the_heap_is_no_spin() {
    let (flag, left) = (raised_after(ms(1)), Box::new(AtomicU64::new(100_000)));
    while left.fetch_sub(1, SeqCst) != 1 {
        long_turn();
    }
    assert_eq!((flag.load(SeqCst), elapsed()), (false, NO_TIME));
}

#[synctest::test]
fn a_loop_whose_only_count_is_a_file_offset_is_no_spin() {
    use std::os::fd::FromRawFd;
    // SAFETY: the name ends in NUL, and the descriptor is new.
    let mut zeros = unsafe { std::fs::File::from_raw_fd(libc::memfd_create(c"zeros".as_ptr(), 0)) };
    zeros.set_len(20_000).unwrap();
    let flag = raised_after(ms(1));
    while zeros.read(&mut [0]).unwrap() != 0 {
        long_turn();
    }
    assert_eq!((flag.load(SeqCst), elapsed()), (false, NO_TIME));
}

/// Runs `action` under a lock that makes no calls.
fn under_spin_lock<T>(lock: &AtomicBool, action: impl FnOnce() -> T) -> T {
    while lock.swap(true, SeqCst) {
        spin_loop();
    }
    (action(), lock.store(false, SeqCst)).0
}

/// One thread polls a flag under a spin lock, which another needs once an hour, and at last to set it.
fn polls_under_a_spin_lock(work: fn()) {
    let (lock, flag) = (AtomicBool::new(false), AtomicBool::new(false));
    let _timeout = raised_after(HOUR * 24);
    thread::scope(|scope| {
        scope.spawn(|| while !under_spin_lock(&lock, || (work(), flag.load(SeqCst)).1) {});
        for hours in 1..=4 {
            sleep(HOUR);
            under_spin_lock(&lock, || flag.store(hours == 4, SeqCst));
            assert_eq!(elapsed(), HOUR * hours);
        }
    });
}

#[synctest::test]
fn a_spin_does_not_keep_its_spin_lock() {
    polls_under_a_spin_lock(|| {});
}

#[synctest::test]
fn a_longer_spin_does_not_keep_its_spin_lock() {
    polls_under_a_spin_lock(|| _ = black_box((0..black_box(5_u64)).sum::<u64>()));
}

#[synctest::test]
fn many_spinners_meet_under_one_spin_lock() {
    let (lock, arrived) = (AtomicBool::new(false), AtomicU64::new(0));
    side_by_side::<_, 6>(|_| {
        under_spin_lock(&lock, || arrived.fetch_add(1, SeqCst));
        while under_spin_lock(&lock, || arrived.load(SeqCst)) != 6 {}
    });
    assert_eq!(elapsed(), NO_TIME);
}

#[synctest::test]
fn a_spin_does_not_keep_its_lock_from_a_thread_that_backs_off() {
    static LOCK: AtomicBool = AtomicBool::new(false);
    let is_over = raised_after(HOUR);
    thread::spawn(|| while !under_spin_lock(&LOCK, || is_over.load(SeqCst)) {});
    for back_off in [thread::yield_now, || sleep(ms(1))].repeat(5) {
        sleep(secs(1));
        while LOCK.load(SeqCst) {
            back_off();
        }
    }
    assert_about(secs(10), secs(1));
}

#[synctest::test]
fn short_and_long_spins_count_as_blocked_together() {
    let flag = raised_after(HOUR);
    side_by_side::<_, 4>(|index| {
        while !flag.load(SeqCst) {
            if index % 2 == 0 {
                long_turn()
            }
        }
    });
    assert_eq!(elapsed(), HOUR);
}

#[synctest::test]
fn a_long_job_under_a_spin_lock_is_no_spin() {
    let (lock, done) = (AtomicBool::new(false), AtomicU64::new(0));
    let timer = raised_after(ms(1));
    side_by_side::<_, 4>(|index| match index {
        1.. => while under_spin_lock(&lock, || done.load(SeqCst)) < 300_000 {},
        0 => (0..300_000).for_each(|_| _ = under_spin_lock(&lock, || done.fetch_add(1, SeqCst))),
    });
    assert!(!timer.load(SeqCst));
}

/// Asserts that `work` beats a timer, which it would lose to if it were taken for a spin.
#[track_caller]
fn is_no_spin(work: impl FnOnce()) {
    let timer = raised_after(HOUR);
    synctest::wait();
    work();
    assert_eq!((elapsed(), timer.load(SeqCst)), (NO_TIME, false));
}

#[synctest::test]
fn a_count_that_changes_no_register_and_no_flag_is_no_spin() {
    let mut left = 256 * 10_000_000_u64;
    // SAFETY: the loop writes only to `left`.
    is_no_spin(|| unsafe {
        asm!("2: lock sub qword ptr [{}], 256", "jnz 2b", in(reg) &raw mut left)
    });
}

/// Puts machine code in a page of its own, which then gets these permissions.
fn made_at_run_time(code: &[u8], permissions: i32) -> extern "C" fn() {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the page is never freed, and each caller's code is a function that takes nothing.
    unsafe {
        let page = libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_WRITE, flags, -1, 0);
        page.copy_from(code.as_ptr().cast(), code.len());
        assert_eq!(libc::mprotect(page, 4096, permissions), 0);
        std::mem::transmute(page)
    }
}

#[synctest::test(time_limit = "2h")]
fn a_spin_ends_when_its_code_is_changed() {
    // `2: jmp 2b; ret`
    let permissions = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
    let spin = made_at_run_time(&[0xEB, 0xFE, 0xC3], permissions);
    // SAFETY: the byte is the jump's distance, and zero leads to the return.
    after(HOUR, move || unsafe { (spin as *mut u8).add(1).write_volatile(0) });
    takes(HOUR, || spin());
}

#[synctest::test]
fn a_count_in_code_that_cannot_be_read_is_no_spin() {
    // `mov ecx, 1 << 28; 2: dec ecx; jnz 2b; ret`
    let code = [0xB9, 0, 0, 0, 0x10, 0xFF, 0xC9, 0x75, 0xFC, 0xC3];
    is_no_spin(|| made_at_run_time(&code, libc::PROT_EXEC)());
}

/// The key is left out where the CPU has none.
#[synctest::test]
fn a_count_under_a_protection_key_is_no_spin() {
    let (both, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the loop writes only to the new page.
    is_no_spin(|| unsafe {
        let left = libc::mmap(std::ptr::null_mut(), 4096, both, flags, -1, 0).cast::<u64>();
        let key = libc::syscall(libc::SYS_pkey_alloc, 0, 0);
        libc::syscall(libc::SYS_pkey_mprotect, left, 4096, both, key);
        *left = 256 * 10_000_000;
        asm!("2: lock sub qword ptr [{}], 256", "jnz 2b", in(reg) left)
    });
}

#[synctest::test]
fn a_count_in_the_upper_half_of_a_vector_is_no_spin() {
    if !std::arch::is_x86_feature_detected!("avx2") {
        return;
    }
    let (left, step) = ([0, 0, 0, 100_000_000_u64], [0, 0, 0, 1_u64]);
    // SAFETY: the CPU has the instructions, and both arrays are as long as a vector.
    is_no_spin(|| unsafe {
        asm!("vmovdqu ymm0, [rsi]", "2: vpsubq ymm0, ymm0, [rdi]", "vptest ymm0, ymm0", "jnz 2b",
            in("rsi") &raw const left, in("rdi") &raw const step, clobber_abi("C"))
    });
}

#[synctest::test]
fn a_count_on_the_stack_of_a_coroutine_is_no_spin() {
    let mut stack = vec![256 * 30_000_000_u64; 1 << 16];
    let top = &raw mut stack[(1 << 16) - 1];
    // SAFETY: the other stack is large enough for signals, and the pointer is put back each time.
    is_no_spin(|| unsafe {
        asm!("2: xchg rsp, {0}", "sub qword ptr [rsp], 256", "xchg rsp, {0}", "jnz 2b", inout(reg) top => _)
    });
}

#[synctest::test]
fn a_loop_that_counts_its_yields_is_no_spin() {
    let timer = raised_after(HOUR);
    (0..300_000).for_each(|_| thread::yield_now());
    assert!(!timer.load(SeqCst));
}

#[synctest::test]
fn loops_that_only_yield_count_as_blocked() {
    let flag = raised_after(HOUR);
    side_by_side::<_, 2>(|_| {
        while !flag.load(SeqCst) {
            thread::yield_now();
        }
    });
    assert_eq!(elapsed(), HOUR);
}

#[synctest::test]
fn a_spin_costs_nothing_while_its_memory_stays_the_same() {
    let flag = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !flag.load(SeqCst) {
                std::hint::spin_loop()
            }
        });
        (0..100_000).for_each(|_| sleep(secs(1)));
        flag.store(true, SeqCst);
    });
    assert_eq!(elapsed(), secs(100_000));
}

#[synctest::test]
fn a_spin_does_not_keep_a_spin_lock_of_libc() {
    let (lock, flag) = (std::sync::atomic::AtomicI32::new(0), AtomicBool::new(false));
    let _timeout = raised_after(HOUR * 24);
    // SAFETY: the lock is initialised first, and outlives both threads.
    unsafe { libc::pthread_spin_init(lock.as_ptr(), 0) };
    // SAFETY: as above.
    let locked = |action: &dyn Fn() -> bool| unsafe {
        (libc::pthread_spin_lock(lock.as_ptr()), action(), libc::pthread_spin_unlock(lock.as_ptr()))
            .1
    };
    thread::scope(|scope| {
        scope.spawn(|| while !locked(&|| flag.load(SeqCst)) {});
        for hours in 1..=6 {
            sleep(HOUR);
            locked(&|| flag.swap(hours == 6, SeqCst));
            assert_eq!(elapsed(), HOUR * hours);
        }
    });
}

/// Pollers that disturb each other are no proof of anything, so the sleep takes its real time.
#[synctest::test(clock = "ticking")]
fn a_thread_gets_a_spin_lock_that_several_pollers_hold_nearly_always() {
    let (lock, flag) = (AtomicBool::new(false), AtomicBool::new(false));
    let timeout = raised_after(secs(30));
    side_by_side::<_, 4>(|index| match index {
        0 => (sleep(ms(10)), under_spin_lock(&lock, || flag.store(true, SeqCst))).1,
        _ => while !under_spin_lock(&lock, || (long_turn(), flag.load(SeqCst)).1) {},
    });
    assert!(!timeout.load(SeqCst));
}
