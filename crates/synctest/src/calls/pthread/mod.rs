//! The blocking functions of `<pthread.h>` and `<semaphore.h>`.
//!
//! glibc's own versions wait on a futex without passing a symbol, so they are replaced whole. The
//! objects stay glibc's, and threads outside the bubble can go on using them. Results are error
//! numbers, as these functions give them, or [`super::FORWARD`] or [`super::RESTART`].

pub mod conditions;
pub mod locks;
pub mod threads;

use super::given;
use crate::engine::Handle;
use crate::model::{Deadline, SECOND, Scale, Stamp};

/// When a timed wait ends: a clock, and a pointer to an absolute time on it or null.
#[derive(Clone, Copy)]
pub struct Limit(pub libc::clockid_t, pub usize);

impl Limit {
    pub const NONE: Self = Self(libc::CLOCK_REALTIME, 0);

    /// `None` if glibc would call it invalid.
    unsafe fn deadline(self, engine: &mut Handle) -> Option<Deadline> {
        let scale = match self.0 {
            libc::CLOCK_REALTIME => Scale::Calendar,
            libc::CLOCK_MONOTONIC => Scale::Monotonic,
            _ => return None,
        };
        // SAFETY: the program passed null or a `timespec`.
        match unsafe { given::<Stamp>(self.1) } {
            None => Some(Deadline::NONE),
            Some(time) => (0..SECOND as i64)
                .contains(&time.nanos)
                .then(|| engine.model.time.until(scale, time)),
        }
    }
}

/// The `int` at this offset in one of glibc's objects.
unsafe fn field(object: usize, offset: usize) -> i32 {
    // SAFETY: callers name a field of the object that the program passed.
    unsafe {
        std::sync::atomic::AtomicI32::from_ptr((object + offset) as *mut i32)
            .load(std::sync::atomic::Ordering::Acquire)
    }
}
