//! What the kernel says about this process's children: waitid(2), prctl(2), proc_tid_children(5).

use super::kernel::{self, raw, zeroed};
use super::tasks;
use crate::heap::List;
use libc::{__WALL, WEXITED, WNOHANG, WNOWAIT, siginfo_t};

/// The children that a wait is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    Any,
    Group(i32),
    Process(i32),
}

impl Which {
    /// The first two arguments of `waitid`.
    pub fn words(self) -> (libc::idtype_t, i32) {
        match self {
            Which::Any => (libc::P_ALL, 0),
            Which::Group(group) => (libc::P_PGID, group),
            Which::Process(child) => (libc::P_PID, child),
        }
    }

    pub fn includes(self, child: i32) -> bool {
        match self {
            Which::Any => true,
            Which::Group(group) => group_of(child) == group,
            Which::Process(one) => one == child,
        }
    }
}

/// Zero means this process.
pub fn group_of(process: i32) -> i32 {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_getpgid, process) as i32 }
}

/// The process that a pidfd stands for.
pub fn of_pidfd(fd: i32) -> Option<i32> {
    kernel::descriptor_field(fd, "Pid:")
}

/// A child's change of state, as `waitid` and `SIGCHLD` describe it.
#[derive(Clone, Copy)]
pub struct Change(pub siginfo_t);

impl Change {
    pub fn child(&self) -> i32 {
        // SAFETY: the field is a plain integer, whatever the signal.
        unsafe { self.0.si_pid() }
    }

    pub fn is_exit(&self) -> bool {
        matches!(self.0.si_code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED)
    }
}

/// `waitid` without blocking. The error is an error number.
pub fn take(which: Which, options: i32) -> Result<Option<Change>, i32> {
    let (kind, id) = which.words();
    // SAFETY: the call fills the structure, which is plain data.
    let (result, change) = unsafe {
        let mut info: siginfo_t = zeroed();
        (raw!(SYS_waitid, kind, id, &raw mut info, options | WNOHANG), Change(info))
    };
    if result < 0 { Err(-result as i32) } else { Ok((change.child() != 0).then_some(change)) }
}

/// As [`take`], but the change is left for a later wait.
pub fn peek(which: Which, options: i32) -> Result<Option<Change>, i32> {
    take(which, options | WNOWAIT)
}

/// Whether there is such a child, alive or a zombie.
pub fn exists(which: Which) -> bool {
    peek(which, WEXITED | __WALL).is_ok()
}

/// A wait reports the stops of a child that is being traced, whatever it asks for.
pub fn is_running(child: i32) -> bool {
    peek(Which::Process(child), WEXITED | __WALL)
        .is_ok_and(|change| !change.is_some_and(|one| one.is_exit()))
}

pub fn has_zombie() -> bool {
    matches!(peek(Which::Any, WEXITED | __WALL), Ok(Some(_)))
}

/// Whether orphaned descendants become this process's children.
pub fn is_subreaper() -> bool {
    let mut flag = 0_i32;
    // SAFETY: the result is an `int`.
    unsafe { raw!(SYS_prctl, libc::PR_GET_CHILD_SUBREAPER, &raw mut flag) };
    flag != 0 || kernel::process_id() == 1
}

/// Returns whether the kernel has agreed.
pub fn set_subreaper(is_subreaper: bool) -> bool {
    // SAFETY: takes no pointers.
    unsafe { raw!(SYS_prctl, libc::PR_SET_CHILD_SUBREAPER, is_subreaper) == 0 }
}

/// The children of every thread of a process that is stopped. `None` if they cannot be listed.
pub fn of_stopped(process: i32) -> Option<List<i32>> {
    let mut children = List::new();
    for thread in tasks::list(format_args!("{process}/task"))?.iter() {
        let own = tasks::read_numbers(format_args!("{process}/task/{thread}/children"))?;
        own.iter().for_each(|&child| children.push(child));
    }
    Some(children)
}

/// The children of the main thread, which is the one that the kernel gives orphans to while it
/// lives. `None` if they cannot be listed.
pub fn of_main_thread() -> Option<List<i32>> {
    if !exists(Which::Any) {
        return Some(List::new());
    }
    let main = kernel::process_id();
    let read = || tasks::read_numbers(format_args!("self/task/{main}/children"));
    // A read may skip a child if one that it has listed is reaped meanwhile. The next then differs.
    let mut children = read()?;
    loop {
        let again = read()?;
        if *again == *children {
            return (!tasks::has_exited(main)).then_some(children);
        }
        children = again;
    }
}
