//! The kernel's own timers: timerfds, and those of the process that no bubble keeps.

use super::atomics;
use super::kernel::{self, raw};
use crate::model::{NEVER, Stamp};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// An `itimerspec`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Setting {
    pub interval: Stamp,
    /// The time to the next expiry, or zero for none.
    pub value: Stamp,
}

/// An `itimerval`: a [`Setting`] in seconds and microseconds.
pub type ShortSetting = [[i64; 2]; 2];

impl Setting {
    pub fn is_armed(&self) -> bool {
        self.value != Stamp::default()
    }

    pub fn from_short(short: ShortSetting) -> Self {
        let stamp =
            |[seconds, micros]: [i64; 2]| Stamp { seconds, nanos: micros.saturating_mul(1000) };
        Self { interval: stamp(short[0]), value: stamp(short[1]) }
    }

    /// The value is rounded up, so that an armed timer never reads as disarmed or is set back early.
    pub fn to_short(self) -> ShortSetting {
        let value = Stamp::from_nanos(self.value.span().saturating_add(999));
        [self.interval, value].map(|stamp| [stamp.seconds, stamp.nanos / 1000])
    }
}

/// `_IOW('T', 0, u64)` in `linux/timerfd.h`.
const TFD_IOC_SET_TICKS: usize = 0x4008_5400;

/// Arms or disarms a timerfd, which also clears its count. Returns whether it could.
pub fn set_descriptor(fd: i32, setting: Setting) -> bool {
    // SAFETY: the setting is an `itimerspec`.
    unsafe { raw!(SYS_timerfd_settime, fd, 0, &raw const setting, 0) == 0 }
}

/// What a timerfd is set to. `None` for any other descriptor.
pub fn descriptor_setting(fd: i32) -> Option<Setting> {
    let mut setting = Setting::default();
    // SAFETY: the result is an `itimerspec`.
    (unsafe { raw!(SYS_timerfd_gettime, fd, &raw mut setting) } == 0).then_some(setting)
}

/// Reads a timerfd without waiting.
pub fn take_descriptor_count(fd: i32) -> u64 {
    let mut count = 0_u64;
    // SAFETY: the count is as long as stated.
    super::io::without_blocking(fd, || unsafe { raw!(SYS_read, fd, &raw mut count, 8) });
    count
}

/// The clock of a timerfd.
pub fn descriptor_clock(fd: i32) -> Option<libc::clockid_t> {
    kernel::descriptor_field(fd, "clockid:")
}

/// Makes a timerfd readable.
pub fn expire_descriptor(fd: i32) {
    let ticks = 1_u64;
    // SAFETY: the request reads one word.
    if unsafe { raw!(SYS_ioctl, fd, TFD_IOC_SET_TICKS, &raw const ticks) } < 0 {
        // Only kernels built for checkpoint and restore have that request.
        let is_set =
            set_descriptor(fd, Setting { value: Stamp::from_nanos(1), ..Setting::default() });
        while is_set && kernel::poll_one(fd, libc::POLLIN, NEVER) == 0 {}
    }
}

pub fn interval_timer(which: i32) -> Setting {
    let mut short = ShortSetting::default();
    // SAFETY: the result is an `itimerval`.
    unsafe { raw!(SYS_getitimer, which, &raw mut short) };
    Setting::from_short(short)
}

/// Sets the process's real alarm, and gives its old setting.
pub fn swap_alarm(setting: Setting) -> Setting {
    let (new, mut old) = (setting.to_short(), ShortSetting::default());
    // SAFETY: both are an `itimerval`.
    unsafe { raw!(SYS_setitimer, libc::ITIMER_REAL, &raw const new, &raw mut old) };
    if setting.is_armed() {
        note_alarm();
    }
    Setting::from_short(old)
}

/// False once the kernel has been found to have no timer on real time, until one is next set. An
/// alarm survives `exec`, so it starts as true.
static MAY_BE_ARMED: AtomicBool = AtomicBool::new(true);
/// Whether the process has ever set a real POSIX timer.
static HAS_POSIX_TIMERS: AtomicBool = AtomicBool::new(false);

/// Called after the real alarm has been set.
pub fn note_alarm() {
    MAY_BE_ARMED.store(true, SeqCst);
}

/// Called after a real POSIX timer has been set.
pub fn note_posix_timer() {
    HAS_POSIX_TIMERS.store(true, SeqCst);
    note_alarm();
}

/// The quick part of [`is_any_on_real_time`].
#[inline(always)]
pub fn may_be_armed() -> bool {
    atomics::load_flag(&MAY_BE_ARMED)
}

/// Whether a timer of the kernel's will signal this process as real time passes. It makes no system
/// call unless one has been set.
pub fn is_any_on_real_time() -> bool {
    may_be_armed() && ask_about_real_time()
}

#[cold]
fn ask_about_real_time() -> bool {
    // The carriers of other bubbles must not find the flag down while a timer is armed.
    let is_armed = || interval_timer(libc::ITIMER_REAL).is_armed() || has_posix_timer(false);
    if is_armed() {
        return true;
    }
    MAY_BE_ARMED.store(false, SeqCst);
    let was_just_set = is_armed();
    if was_just_set {
        note_alarm();
    }
    was_just_set
}

/// Whether the kernel will signal this process once it has used more CPU time.
pub fn is_any_on_cpu_time() -> bool {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the result is an `rlimit`.
    unsafe { raw!(SYS_prlimit64, 0, libc::RLIMIT_CPU, 0, &raw mut limit) };
    limit.rlim_cur != libc::RLIM_INFINITY
        || interval_timer(libc::ITIMER_VIRTUAL).is_armed()
        || interval_timer(libc::ITIMER_PROF).is_armed()
        || has_posix_timer(true)
}

/// The thread or process whose CPU time a clock counts, as `linux/posix-timers_types.h` encodes it.
/// Zero stands for the caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CpuOwner {
    Process(i32),
    Thread(i32),
}

impl CpuOwner {
    pub fn of(clock: libc::clockid_t) -> Option<Self> {
        match (clock, clock & 7) {
            (libc::CLOCK_PROCESS_CPUTIME_ID, _) => Some(Self::Process(0)),
            (libc::CLOCK_THREAD_CPUTIME_ID, _) => Some(Self::Thread(0)),
            (..0, 0..=2) => Some(Self::Process(!(clock >> 3))),
            (..0, 4..=6) => Some(Self::Thread(!(clock >> 3))),
            _ => None,
        }
    }

    pub fn is_in_this_process(self) -> bool {
        match self {
            Self::Process(id) => id == 0 || id == kernel::process_id(),
            Self::Thread(_) => true,
        }
    }
}

/// Whether a real POSIX timer that notifies is armed, on this process's CPU time or else on any other
/// clock. It reads proc_pid_timers(5). If it cannot read all of that, there may be one.
fn has_posix_timer(on_cpu_time: bool) -> bool {
    const ROOM: usize = 4096;
    if !HAS_POSIX_TIMERS.load(SeqCst) {
        return false;
    }
    let mut buffer = [0; ROOM];
    let list = kernel::read_proc(format_args!("self/timers"), &mut buffer);
    if list.len() == ROOM || kernel::stat(libc::AT_FDCWD, c"/proc/self/timers").is_none() {
        return true;
    }
    let (mut id, mut notifies) = (0, false);
    list.lines().filter_map(|line| line.split_once(": ")).any(|(name, value)| {
        match name {
            "ID" => id = value.parse().unwrap_or(-1),
            "notify" => notifies = !value.starts_with("none"),
            "ClockID" if notifies => {
                let owner = value.parse().ok().and_then(CpuOwner::of);
                let mut setting = Setting::default();
                // SAFETY: the result is an `itimerspec`.
                unsafe { raw!(SYS_timer_gettime, id, &raw mut setting) };
                return setting.is_armed()
                    && owner.is_some_and(CpuOwner::is_in_this_process) == on_cpu_time;
            }
            _ => {}
        }
        false
    })
}
