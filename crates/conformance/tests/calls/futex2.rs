//! The newer calls on futexes. A kernel that lacks them fails them on both sides.

use crate::handlers::*;
use crate::tools::*;

cases!(single_words, several_words, moving_waiters, bad_lists);

const SYS_WAKE: c_long = 454;
const SYS_WAIT: c_long = 455;
const SYS_REQUEUE: c_long = 456;
/// A private word of 32 bits.
const FLAGS: usize = 2 | 128;
const ANY: usize = u32::MAX as usize;

/// A `struct futex_waitv`.
fn entry(word: *mut u32, value: usize) -> [usize; 3] {
    [value, word.addr(), FLAGS]
}

unsafe fn wake(word: *mut u32, bits: usize, most: c_int) -> i64 {
    syscall(SYS_WAKE, word, bits, most, FLAGS)
}

unsafe fn wait(word: *mut u32, value: usize, bits: usize, end: *const timespec) -> i64 {
    syscall(SYS_WAIT, word, value, bits, FLAGS, end, CLOCK_MONOTONIC)
}

unsafe fn wait_for_any(list: &[[usize; 3]], end: *const timespec) -> i64 {
    syscall(SYS_futex_waitv, list.as_ptr(), list.len(), 0, end, CLOCK_REALTIME)
}

unsafe fn old(word: *mut u32, command: c_int, value: c_int) -> i64 {
    syscall(SYS_futex, word, command | FUTEX_PRIVATE_FLAG, value, 0_usize)
}

/// Whether the kernel has all of the calls.
unsafe fn is_known() -> bool {
    call!(wake(new(), ANY, 1));
    wake(new(), ANY, 1) == 0
}

unsafe fn single_words() {
    if !is_known() {
        return;
    }
    let word = new();
    expires!(wait(word, 0, ANY, &deadline(CLOCK_MONOTONIC, BRIEF)));
    woken!(wait(word, 0, ANY, null()), old(word, FUTEX_WAKE, 1));
    woken!(old(word, FUTEX_WAIT, 0), wake(word, ANY, 1));
    let waiter = blocked(|| wait(word, 0, 0b10, null()));
    call!(wake(word, 0b01, 1), wake(word, ANY, 0), wake(word, 0b10, 5), waiter.join().unwrap());
    call!(wait(word, 1, ANY, null()), wait(word, 0, 0, null()), wait(word, 0, ANY, &INVALID));
    call!(wait(word, 1 << 32, ANY, null()), wake(word, !0, 1), wake(word.byte_add(1), ANY, 1));
}

unsafe fn several_words() {
    if !is_known() {
        return;
    }
    let words = [new(), new(), new()];
    let list = words.map(|word| entry(word, 0));
    expires!(wait_for_any(&list, &deadline(CLOCK_REALTIME, BRIEF)));
    for word in words {
        woken!(wait_for_any(&list, null()), assert_eq!(old(word, FUTEX_WAKE, 9), 1));
    }
    call!(wake(words[0], ANY, 1), wait_for_any(&[list[0], entry(words[1], 1)], null()));
    let interrupt = interrupter(0);
    woken!(wait_for_any(&list, null()), interrupt());
}

unsafe fn moving_waiters() {
    if !is_known() {
        return;
    }
    let [from, to] = [new(), new()];
    let waiters = [(); 4].map(|()| blocked(|| wait(from, 0, ANY, null())));
    let requeue = |value| syscall(SYS_REQUEUE, &[entry(from, value), entry(to, 0)], 0, 1, 2);
    call!(requeue(1), requeue(0), wake(to, ANY, 9), wake(from, ANY, 9));
    see!(waiters.map(|waiter| waiter.join().unwrap()));
}

unsafe fn bad_lists() {
    let word = new::<u32>();
    call!(
        wait_for_any(&[], null()),
        wait_for_any(&[entry(word, 0); 129], null()),
        wait_for_any(&[[0, word.addr(), 0]], null()),
        wait_for_any(&[entry(word, 0)], &INVALID),
        syscall(SYS_futex_waitv, &entry(word, 0), 1, 1, 0_usize, 0),
        syscall(SYS_futex_waitv, &entry(word, 0), 1, 0, &ZERO, CLOCK_BOOTTIME),
    );
}
