//! The blocking functions of `<pthread.h>` and `<semaphore.h>`.
//!
//! glibc's own versions wait on a futex without passing a symbol, so they are replaced whole. The
//! objects stay glibc's, and threads outside the bubble can go on using them.

pub mod conditions;
pub mod locks;
pub mod threads;

use super::Stop::{self, Failed};
use super::args::{Arg, In};
use crate::engine::Handle;
use crate::model::{Deadline, SECOND, Scale, Stamp};
use crate::sys::pthread::{Barrier, Condition, Mutex, Once, Pthread, RwLock, Semaphore};

macro_rules! objects {
    ($($object:ty)*) => {$(
        impl Arg for $object {
            #[inline(always)]
            unsafe fn decode(word: usize) -> Self {
                // SAFETY: the caller's promise.
                unsafe { Self::at(word) }
            }
        }
    )*};
}
objects!(Pthread Mutex RwLock Condition Semaphore Barrier Once);

/// The deadline of a timed wait, which is at `time` on `clock` unless that is null.
fn deadline(handle: &Handle, clock: libc::clockid_t, time: In<Stamp>) -> Result<Deadline, Stop> {
    let scale = match clock {
        libc::CLOCK_REALTIME => Scale::Calendar,
        libc::CLOCK_MONOTONIC => Scale::Monotonic,
        _ => return Err(Failed(libc::EINVAL)),
    };
    match time.get() {
        None => Ok(Deadline::NONE),
        Some(time) if time.nanos < 0 || time.nanos >= SECOND as i64 => Err(Failed(libc::EINVAL)),
        Some(time) => Ok(handle.model().time.until(scale, time)),
    }
}

/// The reply for an error number that glibc gave.
#[inline(always)]
pub fn from_errno(errno: i32) -> super::Reply {
    if errno == 0 { Ok(0) } else { Err(Failed(errno)) }
}
