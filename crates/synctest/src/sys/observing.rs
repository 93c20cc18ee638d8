//! What another kernel thread of this process is doing, and a way to interrupt it that no call notices.

use super::arch::SystemCall;
use super::kernel::{self, raw, zeroed};
use crate::model::Stamp;

pub enum Activity {
    /// It runs, is ready to, or waits for something that no signal would end, such as a disk.
    Working,
    /// It is in a wait that a signal would end. A process that is not dumpable may not ask in which
    /// call.
    Waiting(Option<SystemCall>),
    /// `/proc` cannot be read.
    Unknown,
}

/// Reads the thread's `stat` and `syscall`, as proc(5) describes them.
pub fn activity_of(thread: i32) -> Activity {
    let mut buffer = [0; 256];
    match super::tasks::state(format_args!("self/task/{thread}")) {
        None => return Activity::Unknown,
        Some(b'S') => {}
        Some(_) => return Activity::Working,
    }
    match kernel::read_proc(format_args!("self/task/{thread}/syscall"), &mut buffer) {
        "" => Activity::Waiting(None),
        line => parse_call(line).map_or(Activity::Working, |call| Activity::Waiting(Some(call))),
    }
}

fn parse_call(line: &str) -> Option<SystemCall> {
    let mut words = line.split_ascii_whitespace();
    let number = words.next()?.parse().ok().filter(|&number| number >= 0)?;
    let mut values =
        words.filter_map(|word| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let args = std::array::from_fn(|_| values.next().unwrap_or(0));
    Some(SystemCall { number, args, pc: values.nth(1)? })
}

/// The clock that `pthread_getcpuclockid` would give for the thread.
fn cpu_clock_of(thread: i32) -> libc::clockid_t {
    const PER_THREAD_AND_EXACT: i32 = 6;
    !thread << 3 | PER_THREAD_AND_EXACT
}

/// The CPU time that the thread has used, in nanoseconds.
pub fn cpu_time_of(thread: i32) -> u64 {
    kernel::read_clock(cpu_clock_of(thread)).span()
}

/// A timer on a thread's CPU clock, which signals that thread.
///
/// The kernel sends the signal as the thread goes back to user mode (`POSIX_CPU_TIMERS_TASK_WORK`),
/// so it is never pending during a call.
pub struct CpuTimer(i32);

impl CpuTimer {
    pub fn new(thread: i32, signal: i32) -> Option<Self> {
        let mut id = 0;
        // SAFETY: the event is plain data, and the result is an `int`.
        let result = unsafe {
            let mut event: libc::sigevent = zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
            event.sigev_notify_thread_id = thread;
            raw!(SYS_timer_create, cpu_clock_of(thread), &raw const event, &raw mut id)
        };
        (result == 0).then(|| Self(id))
    }

    /// Has it go off at the first of the kernel's ticks that finds the thread running. Returns false
    /// if the thread has ended.
    pub fn start(&self) -> bool {
        let setting = [Stamp::default(), Stamp::from_nanos(1)];
        // SAFETY: the setting is laid out as an `itimerspec`.
        unsafe { raw!(SYS_timer_settime, self.0, 0, &raw const setting, 0) == 0 }
    }

    /// Whether it has been started, and has yet to send its signal.
    pub fn is_running(&self) -> bool {
        let mut setting = [Stamp::default(); 2];
        // SAFETY: as for `start`.
        unsafe { raw!(SYS_timer_gettime, self.0, &raw mut setting) };
        setting[1].span() != 0
    }
}

impl Drop for CpuTimer {
    fn drop(&mut self) {
        // SAFETY: takes no pointers.
        unsafe { raw!(SYS_timer_delete, self.0) };
    }
}
