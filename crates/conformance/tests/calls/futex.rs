//! futex(2).

use crate::handlers::*;
use crate::tools::*;
use std::thread::JoinHandle;

cases!(timeouts, bad_arguments, wakes, bitsets, requeues, wake_op, interruptions, inheritance);

const WAIT: c_int = FUTEX_WAIT | FUTEX_PRIVATE_FLAG;
const WAKE: c_int = FUTEX_WAKE | FUTEX_PRIVATE_FLAG;
const WAIT_BITSET: c_int = FUTEX_WAIT_BITSET | FUTEX_PRIVATE_FLAG;
const WAKE_BITSET: c_int = FUTEX_WAKE_BITSET | FUTEX_PRIVATE_FLAG;
const ALL: c_int = c_int::MAX;

unsafe fn futex(word: *mut u32, op: c_int, value: c_int, time: *const timespec, bits: u32) -> i64 {
    syscall(SYS_futex, word, op, value, time, 0_usize, bits)
}

unsafe fn wake(word: *mut u32, count: c_int) -> i64 {
    futex(word, WAKE, count, null(), 0)
}

/// An operation on two words, with a count for each.
unsafe fn both(words: [*mut u32; 2], op: c_int, counts: [usize; 2], last: c_int) -> i64 {
    syscall(SYS_futex, words[0], op | FUTEX_PRIVATE_FLAG, counts[0], counts[1], words[1], last)
}

unsafe fn waiter(word: *mut u32, bits: u32) -> JoinHandle<i64> {
    blocked(move || futex(word, WAIT_BITSET, 0, null(), bits))
}

unsafe fn timeouts() {
    let word = new();
    expires!(futex(word, WAIT, 0, &spec(BRIEF), 0));
    expires!(futex(word, FUTEX_WAIT, 0, &spec(BRIEF), 0));
    expires!(futex(word, WAIT_BITSET, 0, &deadline(CLOCK_MONOTONIC, BRIEF), !0));
    let on_calendar = WAIT_BITSET | FUTEX_CLOCK_REALTIME;
    expires!(futex(word, on_calendar, 0, &deadline(CLOCK_REALTIME, BRIEF), !0));
    call!(futex(word, WAIT, 0, &ZERO, 0), futex(word, WAIT_BITSET, 0, &ZERO, !0));
    call!(futex(word, WAIT, 1, &ZERO, 0), futex(word, WAIT, 1, null(), 0));
}

unsafe fn bad_arguments() {
    let word = new::<[u32; 2]>().cast::<u32>();
    call!(
        futex(word, WAIT, 0, &INVALID, 0),
        futex(word, WAIT, 1, &INVALID, 0),
        futex(word, WAIT_BITSET, 0, &ZERO, 0),
        futex(word, WAKE_BITSET, 1, null(), 0),
        futex(word.byte_add(1), WAIT, 0, &ZERO, 0),
        futex(word.byte_add(1), WAKE, 1, null(), 0),
        futex(word, 99, 0, null(), 0),
        futex(word, WAKE | FUTEX_CLOCK_REALTIME, 1, null(), 0),
        futex(null_mut(), WAIT, 0, &ZERO, 0),
    );
}

unsafe fn wakes() {
    let word = new();
    let waiters = [(); 5].map(|()| waiter(word, !0));
    call!(wake(new(), ALL), wake(word, 1));
    settle();
    see!(waiters.each_ref().map(JoinHandle::is_finished));
    call!(wake(word, 0), wake(word, 2), wake(word, ALL), wake(word, ALL));
    see!(waiters.map(|waiter| waiter.join().unwrap()));
    woken!(futex(word, FUTEX_WAIT, 0, &spec(HOUR), 0), futex(word, FUTEX_WAKE, 1, null(), 0));
}

unsafe fn bitsets() {
    let word = new();
    let waiters = [0b001, 0b010, 0b011].map(|bits| waiter(word, bits));
    for bits in [0b100, 0b010, 0b001] {
        call!(futex(word, WAKE_BITSET, ALL, null(), bits));
        settle();
        see!(waiters.each_ref().map(JoinHandle::is_finished));
    }
}

unsafe fn requeues() {
    let words @ [from, to] = [new(), new()];
    let waiters = [(); 6].map(|()| waiter(from, !0));
    call!(
        both(words, FUTEX_CMP_REQUEUE, [1, 2], 7),
        both(words, FUTEX_CMP_REQUEUE, [1, 2], 0),
        both(words, FUTEX_REQUEUE, [0, 1], 0),
    );
    settle();
    see!(waiters.each_ref().map(JoinHandle::is_finished));
    call!(wake(to, ALL), wake(from, ALL));
    see!(waiters.map(|waiter| waiter.join().unwrap()));
}

unsafe fn wake_op() {
    let words @ [first, second] = [new(), new()];
    let waiters = [first, first, second].map(|word| waiter(word, !0));
    call!(both(words, FUTEX_WAKE_OP, [1, 1], FUTEX_OP(FUTEX_OP_ADD, 5, FUTEX_OP_CMP_NE, 0)));
    see!(*second);
    call!(both(words, FUTEX_WAKE_OP, [1, 1], FUTEX_OP(FUTEX_OP_XOR, 1, FUTEX_OP_CMP_GT, 4)));
    see!(*second, waiters.map(|waiter| waiter.join().unwrap()));
}

unsafe fn interruptions() {
    let (word, interrupt) = (new(), interrupter(0));
    woken!(futex(word, WAIT, 0, null(), 0), interrupt());
    let interrupt = interrupter(SA_RESTART);
    woken!(futex(word, WAIT, 0, &spec(HOUR), 0), interrupt());
    woken!(futex(word, WAIT, 0, null(), 0), (interrupt(), settle(), wake(word, 1)));
    see!(caught());
}

unsafe fn inheritance() {
    let word = new();
    let pi = |op, time: *const timespec| futex(word, op | FUTEX_PRIVATE_FLAG, 0, time, 0);
    call!(pi(FUTEX_UNLOCK_PI, null()), pi(FUTEX_LOCK_PI, null()), pi(FUTEX_LOCK_PI, null()));
    see!(*word == gettid() as u32);
    elsewhere(|| {
        call!(pi(FUTEX_TRYLOCK_PI, null()));
        expires!(pi(FUTEX_LOCK_PI, &deadline(CLOCK_REALTIME, BRIEF)));
    });
    let heir = blocked(|| (pi(FUTEX_LOCK_PI, null()), pi(FUTEX_UNLOCK_PI, null())));
    call!(pi(FUTEX_UNLOCK_PI, null()));
    see!(heir.join().unwrap(), *word);
}
