//! Alarms, interval timers, POSIX timers and timerfds.

use super::{call, replace, system_calls, to_libc};
use crate::calls::number::{SYS_alarm, SYS_setitimer, SYS_timer_settime};
use crate::calls::timers::{is_virtual_timer, set_real};
use crate::calls::{Reply, Stop};
use crate::engine::starting_others;
use crate::sys::timers::ShortSetting;

const MICROS_A_SECOND: i64 = 1_000_000;

/// glibc's id for a real timer may be a pointer. A bubble's id means nothing outside the bubble.
fn on_timer(timer: usize, call: impl FnOnce() -> Reply) -> Reply {
    if !is_virtual_timer(timer) {
        return Err(Stop::Forward);
    }
    call().map_err(|stop| if stop == Stop::Forward { Stop::Failed(libc::EINVAL) } else { stop })
}

replace! {
    fn alarm(seconds) { to_libc!(call!(SYS_alarm(seconds)), set_real(SYS_alarm, || real!())) }
    fn setitimer(which, new, old) { to_libc!(call!(SYS_setitimer(which, new, old)), set_real(SYS_setitimer, || real!())) }
    fn ualarm(micros, interval) {
        let new = [interval, micros].map(|micros| [0, i64::from(micros as u32)]);
        let mut old = ShortSetting::default();
        match setitimer(libc::ITIMER_REAL as usize, &raw const new as usize, &raw mut old as usize) as i32 {
            0 => (old[1][0] * MICROS_A_SECOND + old[1][1]) as isize,
            _ => -1,
        }
    }
    fn timer_create(clock, notification, result) {
        let mut timer = 0_i32;
        let reply = call!(SYS_timer_create(clock, notification, &raw mut timer));
        to_libc!(reply.inspect(|_| *(result as *mut usize) = timer as usize), starting_others(|| real!()))
    }
    fn timer_settime(timer, flags, new, old) {
        let reply = on_timer(timer, || call!(SYS_timer_settime(timer, flags, new, old)));
        to_libc!(reply, set_real(SYS_timer_settime, || real!()))
    }
    fn timer_gettime(timer, setting) { to_libc!(on_timer(timer, || call!(SYS_timer_gettime(timer, setting))), real!()) }
    fn timer_getoverrun(timer) { to_libc!(on_timer(timer, || call!(SYS_timer_getoverrun(timer))), real!()) }
    fn timer_delete(timer) { to_libc!(on_timer(timer, || call!(SYS_timer_delete(timer))), real!()) }
}

system_calls! {
    getitimer(a, b) => SYS_getitimer(a, b);
    timerfd_create(a, b) => SYS_timerfd_create(a, b);
    timerfd_settime(a, b, c, d) => SYS_timerfd_settime(a, b, c, d);
    timerfd_gettime(a, b) => SYS_timerfd_gettime(a, b);
}
