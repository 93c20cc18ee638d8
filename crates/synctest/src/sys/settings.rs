//! What the kernel keeps for each of its threads, and lets another thread read or change: sched(7),
//! ioprio_set(2), namespaces(7).

use super::attributes::Attributes;
use super::kernel::raw;

/// glibc's `cpu_set_t`.
pub type CpuSet = [u64; 16];

/// From `linux/ioprio.h`. In spite of its name, it names one thread.
pub const IOPRIO_WHO_PROCESS: i32 = 1;
/// `_IO(0xb7, 0x3)` in `linux/nsfs.h`.
const NS_GET_NSTYPE: usize = 0xb703;
/// `getpriority` gives this much less the nice value, so that it is never negative.
const NICE_ORIGIN: isize = 20;

/// Gives the kernel thread `heir` what it would have inherited, had `creator` started it with these
/// attributes. What the process has no right to set stays as it is.
pub fn pass_on(creator: i32, heir: i32, attributes: &Attributes) {
    let (mut cpus, mut priority) = (CpuSet::default(), 0_i32);
    // SAFETY: the set is as long as stated, and a `sched_param` is one `int`.
    unsafe {
        match attributes.affinity() {
            Some(own) => cpus = *own,
            None => _ = raw!(SYS_sched_getaffinity, creator, size_of::<CpuSet>(), &raw mut cpus),
        }
        raw!(SYS_sched_setaffinity, heir, size_of::<CpuSet>(), &raw const cpus);
        let policy = raw!(SYS_sched_getscheduler, creator);
        if !attributes.has_own_policy() && policy as i32 & libc::SCHED_RESET_ON_FORK == 0 {
            raw!(SYS_sched_getparam, creator, &raw mut priority);
            raw!(SYS_sched_setscheduler, heir, policy, &raw const priority);
        }
        let nice = NICE_ORIGIN - raw!(SYS_getpriority, libc::PRIO_PROCESS, creator);
        raw!(SYS_setpriority, libc::PRIO_PROCESS, heir, nice);
        let io_priority = raw!(SYS_ioprio_get, IOPRIO_WHO_PROCESS, creator);
        raw!(SYS_ioprio_set, IOPRIO_WHO_PROCESS, heir, io_priority);
    }
}

/// The `CLONE_NEW` flag of the namespace behind `fd`, or zero if it is none.
pub fn namespace_kind(fd: i32) -> i32 {
    // SAFETY: the request takes no argument.
    unsafe { raw!(SYS_ioctl, fd, NS_GET_NSTYPE) }.max(0) as i32
}

/// Stops the calling kernel thread from sharing its root and working folder with any other.
pub fn unshare_folders() {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_unshare, libc::CLONE_FS) };
}
