//! A timer on real time that no bubble knows of, so that it neither follows the clock nor holds it.

use super::kernel::{raw, zeroed};
use crate::model::Stamp;

/// It is cancelled when dropped.
pub struct RealAlarm(i32);

impl RealAlarm {
    /// Sends `signal` to the process after `nanoseconds`. Fails with an error number.
    pub fn after(nanoseconds: u64, signal: i32) -> Result<Self, i32> {
        let mut id = 0;
        // SAFETY: the event is plain data, and the result is an `int`.
        let result = unsafe {
            let mut event: libc::sigevent = zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
            raw!(SYS_timer_create, libc::CLOCK_MONOTONIC, &raw const event, &raw mut id)
        };
        if result < 0 {
            return Err(-result as i32);
        }
        let setting = [Stamp::default(), Stamp::from_nanos(nanoseconds.max(1))];
        // SAFETY: the setting is laid out as an `itimerspec`.
        unsafe { raw!(SYS_timer_settime, id, 0, &raw const setting, 0) };
        Ok(Self(id))
    }
}

impl Drop for RealAlarm {
    fn drop(&mut self) {
        // SAFETY: takes no pointers.
        unsafe { raw!(SYS_timer_delete, self.0) };
    }
}
