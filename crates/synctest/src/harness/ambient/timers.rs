//! The timers that outlive an exec: the interval timer (setitimer(2)), which `alarm` also sets, and
//! each timerfd that stays open. The kernel keeps its own, but those of a bubble are virtual.
//!
//! They are read and set with libc's functions, as the program would.

use crate::harness::protocol::Timer;
use std::os::fd::RawFd;
use std::time::Duration;
use std::{fs, mem, ptr};

/// Those that are armed.
pub fn armed() -> Vec<Timer> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let descriptors = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let timers = descriptors.filter_map(of_descriptor).chain([interval_timer()]);
    timers.filter(|timer| !timer.left.is_zero()).collect()
}

fn interval_timer() -> Timer {
    // SAFETY: zeroes are a valid setting, which outlives the call that fills it.
    let setting = unsafe {
        let mut setting: libc::itimerval = mem::zeroed();
        libc::getitimer(libc::ITIMER_REAL, &raw mut setting);
        setting
    };
    let [left, interval] = [setting.it_value, setting.it_interval]
        .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000));
    Timer { descriptor: None, left, interval }
}

fn of_descriptor(fd: RawFd) -> Option<Timer> {
    // SAFETY: `F_GETFD` takes nothing. Zeroes are a valid setting, which outlives the call.
    let setting = unsafe {
        let mut setting: libc::itimerspec = mem::zeroed();
        let stays_open = libc::fcntl(fd, libc::F_GETFD) == 0;
        (stays_open && libc::timerfd_gettime(fd, &raw mut setting) == 0).then_some(setting)?
    };
    let [left, interval] = [setting.it_value, setting.it_interval]
        .map(|time| Duration::new(time.tv_sec as u64, time.tv_nsec as u32));
    Some(Timer { descriptor: Some(fd), left, interval })
}

/// Arms `timer` again, in the program that the exec has started.
pub fn arm(timer: &Timer) {
    let times = [timer.interval, timer.left];
    if let Some(fd) = timer.descriptor {
        let [it_interval, it_value] = times.map(|time| libc::timespec {
            tv_sec: time.as_secs() as _,
            tv_nsec: time.subsec_nanos().into(),
        });
        let setting = libc::itimerspec { it_interval, it_value };
        // SAFETY: the setting outlives the call, and the old one is not asked for.
        unsafe { libc::timerfd_settime(fd, 0, &raw const setting, ptr::null_mut()) };
    } else {
        let [it_interval, it_value] = times.map(|time| libc::timeval {
            tv_sec: time.as_secs() as _,
            tv_usec: time.subsec_micros().into(),
        });
        let setting = libc::itimerval { it_interval, it_value };
        // SAFETY: the setting outlives the call, and the old one is not asked for.
        unsafe { libc::setitimer(libc::ITIMER_REAL, &raw const setting, ptr::null_mut()) };
    }
}
