//! futex(2), on which all of Rust's locks, channels and parked threads rest.

use super::waiting::is_valid;
use super::{FORWARD, RESTART};
use crate::calls::waiting::has_expired;
use crate::calls::waiting::interrupted;
use crate::engine::running::holding;
use crate::engine::running::wait_on;
use crate::engine::running::wake_on;
use crate::engine::{Handle, carrier::waiters};
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Deadline, Key, NEVER, Scale, Stamp, Turn};
use crate::sys::arch::{Args, syscall};
use crate::sys::kernel::{self, error, raw};
use libc::{EAGAIN, EINVAL, ETIMEDOUT, FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, FUTEX_TID_MASK};
use libc::{
    FUTEX_CMP_REQUEUE, FUTEX_REQUEUE, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET,
    FUTEX_WAKE_OP,
};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

#[inline(always)]
fn command(operation: usize) -> i32 {
    operation as i32 & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME)
}

#[inline(always)]
fn is_private(operation: usize) -> bool {
    operation as i32 & FUTEX_PRIVATE_FLAG != 0
}

/// Takes over a wait of libc's own. Its wake will pass no symbol, and libc has taken any deadline
/// from the real clock.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn take_over(engine: &mut Handle, args: &Args) -> isize {
    let &[address, operation, value, timeout, ..] = args;
    let clock = if operation as i32 & FUTEX_CLOCK_REALTIME == 0 {
        libc::CLOCK_MONOTONIC
    } else {
        libc::CLOCK_REALTIME
    };
    let hold = engine.world.outside.has_libc_threads.then_some(Hold::Helper);
    // SAFETY: the caller's promise; a wait's timeout is null or a `timespec`.
    holding(engine, hold, |engine| unsafe {
        match super::given::<Stamp>(if command(operation) == FUTEX_WAIT_BITSET {
            timeout
        } else {
            0
        }) {
            Some(deadline) => {
                let left = Stamp::from_nanos(
                    deadline.span().saturating_sub(kernel::read_clock(clock).span()),
                );
                futex(
                    engine,
                    &kernel::args!(
                        address,
                        operation as i32 & FUTEX_PRIVATE_FLAG | FUTEX_WAIT,
                        value,
                        &raw const left
                    ),
                    true,
                )
            }
            None => futex(engine, args, true),
        }
    })
}

/// # Safety
/// The call is sound with these arguments.
#[inline(never)]
pub unsafe extern "C" fn futex(engine: &mut Handle, args: &Args, is_unseen: bool) -> isize {
    let &[address, operation, value, _, _, mask] = args;
    if address == 0 || address & 3 != 0 {
        return FORWARD;
    }
    // SAFETY: the caller's promise.
    unsafe {
        match command(operation) {
            FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if mask as u32 == 0 => error(EINVAL),
            FUTEX_WAKE | FUTEX_WAKE_BITSET if operation as i32 & FUTEX_CLOCK_REALTIME != 0 => {
                FORWARD
            }
            FUTEX_WAIT => wait(engine, args, !0, is_unseen),
            FUTEX_WAIT_BITSET => wait(engine, args, mask as u32, is_unseen),
            command @ (FUTEX_WAKE | FUTEX_WAKE_BITSET) => {
                let woken = wake(
                    engine,
                    address,
                    operation,
                    value,
                    if command == FUTEX_WAKE { !0 } else { mask as u32 },
                );
                engine.after_wake();
                woken
            }
            _ => rare_command(engine, args),
        }
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn deadline(engine: &mut Handle, operation: usize, timeout: usize) -> Option<Deadline> {
    if timeout == 0 {
        return Some(Deadline::NONE);
    }
    // SAFETY: the argument is a `timespec`.
    let timeout = unsafe { *(timeout as *const Stamp) };
    let is_calendar =
        operation as i32 & FUTEX_CLOCK_REALTIME != 0 || command(operation) == libc::FUTEX_LOCK_PI;
    match command(operation) {
        _ if !is_valid(timeout) => None,
        FUTEX_WAIT => Some(engine.deadline_in(timeout.span())),
        _ => Some(
            engine
                .model
                .time
                .until(if is_calendar { Scale::Calendar } else { Scale::Monotonic }, timeout),
        ),
    }
}

#[inline(never)]
unsafe fn wait(
    engine: &mut Handle,
    &[address, operation, expected, timeout, ..]: &Args,
    mask: u32,
    is_unseen: bool,
) -> isize {
    // SAFETY: the arguments are an aligned word and a `timespec` or null.
    let (word, deadline) =
        unsafe { (&*(address as *const AtomicU32), deadline(engine, operation, timeout)) };
    let Some(mut deadline) = deadline else { return error(EINVAL) };
    if has_expired(engine, &mut deadline) {
        let errno = if word.load(SeqCst) == expected as u32 { ETIMEDOUT } else { EAGAIN };
        engine.turn(Turn::Poll);
        return error(errno);
    }
    let block = Block { mask, ..Block::new(Wait::Futex, Key(address as u64), deadline) };
    match wait_on(engine, &block.rechecked(is_unseen || !is_private(operation)), || {
        word.load(SeqCst) == expected as u32
    }) {
        None => error(EAGAIN),
        Some(Waker::Deadline) => error(ETIMEDOUT),
        // An absolute deadline means nothing outside the bubble, so the caller works it out again.
        Some(Waker::Signal) if engine.is_evicting() => 0,
        Some(Waker::Signal) => crate::calls::untyped(interrupted(engine, deadline.at == NEVER)),
        Some(_) => 0,
    }
}

/// The kernel wakes one waiter even when it is asked for none.
#[cfg_attr(not(debug_assertions), inline(always))]
fn wake(engine: &mut Handle, address: usize, operation: usize, most: usize, mask: u32) -> isize {
    let most = if most as i32 > 0 { most as u32 } else { 1 };
    let operation = operation as i32 & FUTEX_PRIVATE_FLAG | FUTEX_WAKE_BITSET;
    // SAFETY: the kernel uses the address only as a key.
    let in_kernel =
        |most: u32| unsafe { raw!(SYS_futex, address, operation, most, 0, 0, mask) }.max(0) as u32;
    let mut woken = wake_on(engine, address, mask, most, in_kernel);
    if operation & FUTEX_PRIVATE_FLAG == 0 && woken < most {
        woken += in_kernel(most - woken);
    }
    woken as isize
}

#[cold]
unsafe fn rare_command(engine: &mut Handle, args: &Args) -> isize {
    let &[address, operation, most, second_most, second, operand] = args;
    // SAFETY: the first argument is an aligned word.
    let word = unsafe { &*(address as *const AtomicU32) };
    let own_id = engine.threads[engine.model.current].thread_id as u32;
    match command(operation) {
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE if (most as i32 | second_most as i32) < 0 => {
            error(EINVAL)
        }
        FUTEX_CMP_REQUEUE if word.load(SeqCst) != operand as u32 => error(EAGAIN),
        // Those that would move are woken too, which any waiter must allow for.
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => match (most as i32).saturating_add(second_most as i32)
        {
            0 => 0,
            most => wake(engine, address, operation, most as usize, !0),
        },
        FUTEX_WAKE_OP => {
            // SAFETY: the caller's promise, by which the second address is a word too.
            let (before, real) =
                unsafe { (super::given::<i32>(second), syscall(libc::SYS_futex, args)) };
            let Some(before) = before.filter(|_| real >= 0) else { return real };
            let order = before.cmp(&((operand as i32) << 20 >> 20));
            let holds = [
                order.is_eq(),
                order.is_ne(),
                order.is_lt(),
                order.is_le(),
                order.is_gt(),
                order.is_ge(),
            ];
            let woken = real + wake(engine, address, operation, most, !0);
            woken
                + if holds[operand >> 24 & 15] {
                    wake(engine, second, operation, second_most, !0)
                } else {
                    0
                }
        }
        command @ (libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 | libc::FUTEX_TRYLOCK_PI) => {
            // SAFETY: the argument is a `timespec` or null.
            let Some(deadline) = (unsafe { deadline(engine, operation, second_most) }) else {
                return error(EINVAL);
            };
            let owner = word.load(SeqCst) & FUTEX_TID_MASK;
            if owner == own_id {
                return error(libc::EDEADLK);
            }
            let mut is_held = true;
            let mut must_wait = || {
                is_held = is_held && word.compare_exchange(0, own_id, SeqCst, SeqCst).is_err();
                is_held
            };
            if command == libc::FUTEX_TRYLOCK_PI {
                return if must_wait() { error(EAGAIN) } else { 0 };
            }
            let block = Block::new(Wait::Futex, Key(address as u64), deadline).rechecked(true);
            match wait_on(engine, &block, must_wait) {
                _ if !is_held => 0,
                Some(Waker::Deadline) => error(ETIMEDOUT),
                _ => RESTART,
            }
        }
        libc::FUTEX_UNLOCK_PI if word.compare_exchange(own_id, 0, SeqCst, SeqCst).is_ok() => 0,
        _ => FORWARD,
    }
}

/// Makes the real call for a thread outside any bubble, and lets the bubbles know.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn outside(
    &[address, operation, _, _, second, _]: &Args,
    real: impl FnOnce() -> isize,
) -> isize {
    if matches!(command(operation), FUTEX_WAIT | FUTEX_WAIT_BITSET) {
        return waiters::wait_outside(address, real);
    }
    let result = real();
    waiters::wake_bubbles(address & !3, None);
    if command(operation) == FUTEX_WAKE_OP {
        waiters::wake_bubbles(second & !3, None);
    }
    result
}
