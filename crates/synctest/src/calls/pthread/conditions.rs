//! Condition variables. A bubble's waiters queue here, and glibc never learns of them.

use super::{Limit, locks};
use crate::calls::waiting::has_expired;
use crate::engine::Handle;
use crate::engine::running::wait_on;
use crate::engine::running::wake_on;
use crate::event::{Wait, Waker};
use crate::model::{Block, Key, Turn};
use crate::sys::kernel::zeroed;
use crate::sys::next::next;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

/// Where one attribute shows in a `pthread_cond_t`. glibc has moved them between versions, so the
/// place is found by making one with the attribute and seeing which bit is set.
struct Flag {
    /// The offset, times 256, plus the bit. Zero until it has been found.
    place: AtomicU32,
    set: unsafe extern "C" fn(*mut libc::pthread_condattr_t, i32) -> i32,
    value: i32,
}

static MONOTONIC: Flag = Flag {
    place: AtomicU32::new(0),
    set: libc::pthread_condattr_setclock,
    value: libc::CLOCK_MONOTONIC,
};
static SHARED: Flag = Flag {
    place: AtomicU32::new(0),
    set: libc::pthread_condattr_setpshared,
    value: libc::PTHREAD_PROCESS_SHARED,
};

impl Flag {
    unsafe fn is_set(&self, condition: usize) -> bool {
        // SAFETY: the sample is plain data that glibc initialises, and the offset lies inside one.
        unsafe {
            if self.place.load(Relaxed) == 0 {
                let (mut attributes, mut sample) =
                    (zeroed(), [0_u64; size_of::<libc::pthread_cond_t>() / 8]);
                libc::pthread_condattr_init(&raw mut attributes);
                (self.set)(&raw mut attributes, self.value);
                libc::pthread_cond_init(sample.as_mut_ptr().cast(), &raw const attributes);
                let bytes = sample.iter().flat_map(|word| word.to_ne_bytes());
                let place = (0..)
                    .zip(bytes)
                    .find(|&(_, byte)| byte != 0)
                    .map(|(offset, bit): (u32, u8)| offset << 8 | u32::from(bit));
                self.place.store(place.unwrap_or(0), Relaxed);
            }
            let place = self.place.load(Relaxed) as usize;
            AtomicU8::from_ptr((condition + (place >> 8)) as *mut u8).load(Relaxed) & place as u8
                != 0
        }
    }
}

/// The clock that the condition's timed waits use.
///
/// # Safety
/// `condition` is a `pthread_cond_t`.
pub unsafe fn clock_of(condition: usize) -> libc::clockid_t {
    // SAFETY: the caller's promise.
    if unsafe { MONOTONIC.is_set(condition) } {
        libc::CLOCK_MONOTONIC
    } else {
        libc::CLOCK_REALTIME
    }
}

/// Unlocks the mutex and waits. If the result is zero or `ETIMEDOUT`, the caller locks it again.
///
/// # Safety
/// The arguments are those of `pthread_cond_clockwait`.
pub unsafe fn wait(engine: &mut Handle, condition: usize, mutex: usize, limit: Limit) -> isize {
    // SAFETY: the caller's promise.
    let (Some(mut deadline), is_shared) =
        (unsafe { (limit.deadline(engine), SHARED.is_set(condition)) })
    else {
        return libc::EINVAL as isize;
    };
    let has_expired = has_expired(engine, &mut deadline);
    // A signal from outside must find this thread counted as soon as the mutex is free.
    engine.world.outside.presence.count(condition);
    // SAFETY: the caller's promise.
    match unsafe { next!(pthread_mutex_unlock(mutex) -> i32) } {
        0 => _ = wake_on(engine, mutex, !0, 1, |_| 0),
        failure => return failure as isize,
    }
    if has_expired {
        engine.turn(Turn::Poll);
        return libc::ETIMEDOUT as isize;
    }
    // Another process's signal cannot be seen, so while there is one, any look may be the wake.
    let block = Block::new(Wait::Condition, Key(condition as u64), deadline)
        .rechecked(is_shared && !engine.world.outside.children.is_empty());
    let mut is_first_look = true;
    match wait_on(engine, &block, || std::mem::take(&mut is_first_look)) {
        Some(Waker::Deadline) => libc::ETIMEDOUT as isize,
        _ => 0,
    }
}

/// `pthread_cond_signal` and `pthread_cond_broadcast`. `real` is glibc's.
pub fn signal(engine: &mut Handle, condition: usize, most: u32, real: impl Fn() -> i32) -> isize {
    if engine.model.waiters(Key(condition as u64)).next().is_none() || most != 1 {
        real();
    }
    locks::released(engine, condition, most);
    0
}
