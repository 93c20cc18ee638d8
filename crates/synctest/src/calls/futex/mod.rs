//! futex(2), on which all of Rust's locks, channels and parked threads rest.

mod futex2;
mod rare;

pub use futex2::{dispatch, is_futex2, outside2};

use super::Reply;
use super::Stop::{Failed, Forward};
use super::args::{Arg, In};
use super::waiting::{interrupted, is_valid};
use crate::engine::running::{holding, wait_on, wait_on_shared, wake_on, wake_shared};
use crate::engine::{Handle, carrier::waiters};
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Deadline, Key, NEVER, Recheck, Scale, Stamp, Turn};
use crate::sys::arch::Args;
use crate::sys::kernel::{self, raw};
use libc::{EAGAIN, EINVAL, ETIMEDOUT, FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG};
use libc::{FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// A word that threads wait on.
#[derive(Clone, Copy)]
struct Futex {
    address: usize,
    flags: usize,
}

impl Futex {
    /// `None` for an address that the kernel is left to judge.
    ///
    /// # Safety
    /// If the call reads the word, there is one at `address` until the call returns.
    #[inline(always)]
    unsafe fn at(address: usize, flags: usize) -> Option<Self> {
        if address == 0 || address & 3 != 0 { None } else { Some(Self { address, flags }) }
    }

    /// Whether another process may use it too, whose wakes the bubble cannot see.
    #[inline(always)]
    fn is_shared(self) -> bool {
        self.flags as i32 & FUTEX_PRIVATE_FLAG == 0
    }

    #[inline(always)]
    fn word(&self) -> &AtomicU32 {
        // SAFETY: `at` was promised a word, and has checked its alignment.
        unsafe { &*(self.address as *const AtomicU32) }
    }

    #[inline(always)]
    fn key(self) -> Key {
        Key(self.address as u64)
    }

    /// Wakes up to `most` real threads, and returns how many.
    fn wake_in_kernel(self, most: u32, mask: u32) -> u32 {
        let operation = FUTEX_WAKE_BITSET | if self.is_shared() { 0 } else { FUTEX_PRIVATE_FLAG };
        let most = most.min(i32::MAX as u32);
        // SAFETY: the kernel uses the address only as a key.
        unsafe { raw!(SYS_futex, self.address, operation, most, 0, 0, mask) }.max(0) as u32
    }
}

#[inline(always)]
fn command(operation: usize) -> i32 {
    operation as i32 & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME)
}

#[inline(always)]
fn scale(operation: usize) -> Scale {
    if operation as i32 & FUTEX_CLOCK_REALTIME == 0 { Scale::Monotonic } else { Scale::Calendar }
}

/// The kernel wakes one waiter even when it is asked for none.
#[inline(always)]
fn at_least_one(count: usize) -> u32 {
    if count as i32 > 0 { count as u32 } else { 1 }
}

/// With `is_unseen`, the wake that ends a wait may pass no symbol. The ABI makes a panic abort, since
/// libc's symbol leads straight here.
///
/// # Safety
/// The call is sound with these arguments.
#[inline(never)]
#[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
pub unsafe extern "C" fn futex(handle: &mut Handle, args: &Args, is_unseen: bool) -> Reply {
    let &[address, operation, value, timeout, _, mask] = args;
    // SAFETY: the caller's promise. The timeout is read only for the commands that have one.
    let (Some(futex), timeout) = (unsafe { (Futex::at(address, operation), In::decode(timeout)) })
    else {
        return Err(Forward);
    };
    let command = command(operation);
    let mask = if command == FUTEX_WAIT || command == FUTEX_WAKE { !0 } else { mask as u32 };
    match command {
        FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if mask == 0 => Err(Failed(EINVAL)),
        FUTEX_WAKE | FUTEX_WAKE_BITSET if operation as i32 & FUTEX_CLOCK_REALTIME != 0 => {
            Err(Forward)
        }
        FUTEX_WAKE | FUTEX_WAKE_BITSET => {
            let woken = wake(handle, futex, at_least_one(value), mask);
            handle.after_wake();
            Ok(woken)
        }
        FUTEX_WAIT | FUTEX_WAIT_BITSET => {
            let scale = if command == FUTEX_WAIT { None } else { Some(scale(operation)) };
            let Some(deadline) = deadline(handle, timeout, scale) else {
                return Err(Failed(EINVAL));
            };
            wait(handle, futex, value as u32, mask, deadline, is_unseen)
        }
        // SAFETY: the caller's promise.
        _ => unsafe { rare::dispatch(handle, futex, args) },
    }
}

/// Takes over a wait of libc's own. Its wake will pass no symbol, and libc has taken any deadline
/// from the real clock.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn take_over(handle: &mut Handle, args: &Args) -> Reply {
    // It may be one of a sanitizer's locks, which a lender holds as it starts or exits.
    let hold = cfg!(sanitizer).then_some(Hold::Thread);
    // SAFETY: the caller's promise.
    holding(handle, hold, |handle| unsafe { wait_again(handle, args) })
}

/// # Safety
/// The call is sound with these arguments.
unsafe fn wait_again(handle: &mut Handle, args: &Args) -> Reply {
    let &[address, operation, value, timeout, ..] = args;
    let timeout = if command(operation) == FUTEX_WAIT_BITSET { timeout } else { 0 };
    // SAFETY: the caller's promise, by which a wait's timeout is null or a `timespec`.
    unsafe {
        let Some(deadline) = In::<Stamp>::decode(timeout).get() else {
            return futex(handle, args, true);
        };
        let now = kernel::read_clock(match scale(operation) {
            Scale::Monotonic => libc::CLOCK_MONOTONIC,
            Scale::Calendar => libc::CLOCK_REALTIME,
        });
        let left = Stamp::from_nanos(deadline.span().saturating_sub(now.span()));
        let operation = operation as i32 & FUTEX_PRIVATE_FLAG | FUTEX_WAIT;
        futex(handle, &kernel::args!(address, operation, value, &raw const left), true)
    }
}

/// The timeout is a time on `scale`, or a span if there is none. `None` if it is invalid.
#[cfg_attr(not(debug_assertions), inline(always))]
fn deadline(handle: &mut Handle, timeout: In<Stamp>, scale: Option<Scale>) -> Option<Deadline> {
    let Some(timeout) = timeout.get() else { return Some(Deadline::NONE) };
    match scale {
        _ if !is_valid(timeout) => None,
        None => Some(handle.deadline_in(timeout.span())),
        Some(scale) => Some(handle.model().time.until(scale, timeout)),
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn wait(
    handle: &mut Handle,
    futex: Futex,
    expected: u32,
    mask: u32,
    mut deadline: Deadline,
    is_unseen: bool,
) -> Reply {
    let word = futex.word();
    if deadline.at != NEVER && handle.threads().has_expired(&mut deadline) {
        let errno = if word.load(SeqCst) == expected { ETIMEDOUT } else { EAGAIN };
        handle.turn(Turn::Poll);
        return Err(Failed(errno));
    }
    let recheck = if is_unseen || futex.is_shared() { Recheck::Yes } else { Recheck::No };
    let block = Block { wait: Wait::Futex, key: futex.key(), mask, deadline, recheck };
    let must_wait = || word.load(SeqCst) == expected;
    let waker = match futex.is_shared() && !is_unseen {
        true => wait_on_shared(handle, &block, must_wait),
        false => wait_on(handle, &block, must_wait),
    };
    match waker {
        None => Err(Failed(EAGAIN)),
        Some(Waker::Deadline) => Err(Failed(ETIMEDOUT)),
        // An absolute deadline means nothing outside the bubble, so the caller works it out again.
        Some(Waker::Signal) if handle.is_evicting() => Ok(0),
        Some(Waker::Signal) => interrupted(handle, deadline.at == NEVER),
        Some(_) => Ok(0),
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn wake(handle: &mut Handle, futex: Futex, most: u32, mask: u32) -> usize {
    let mut woken =
        wake_on(handle, futex.address, mask, most, |most| futex.wake_in_kernel(most, mask));
    if futex.is_shared() && woken < most {
        woken += futex.wake_in_kernel(most - woken, mask);
        woken = most.min(woken + wake_shared(handle, futex.address));
    }
    woken as usize
}

/// Makes the real call for a thread outside any bubble, and lets the bubbles know.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn outside(
    &[address, operation, value, _, second, _]: &Args,
    real: impl FnOnce() -> isize,
) -> isize {
    let command = command(operation);
    if matches!(command, FUTEX_WAIT | FUTEX_WAIT_BITSET) {
        return waiters::wait_outside(address, value as u32, real);
    }
    let result = real();
    waiters::wake_bubbles(address & !3, None);
    if command == libc::FUTEX_WAKE_OP {
        waiters::wake_bubbles(second & !3, None);
    }
    result
}
