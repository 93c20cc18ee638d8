//! What the kernel keeps for each thread.
//!
//! A thread's id, affinity and priorities are kept by its lender, and its name by the engine. The rest
//! can only be changed for the calling kernel thread, which is the carrier. So a thread may change its
//! namespaces, credentials or filters only while that affects no other.
#![allow(non_upper_case_globals)]

use super::Reply;
use super::Stop::{Failed, Forward};
use super::args::{Arg, Call, Out};
use super::number::*;
use super::pthread::threads::get_name;
use crate::engine::Handle;
use crate::engine::life::{descendants, is_whole_program, owns_carrier};
use crate::model::ROOT;
use crate::report::Cause;
use crate::sys::arch::Args;
use crate::sys::settings::{self, IOPRIO_WHO_PROCESS};
use std::ffi::CStr;

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn dispatch(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    let (&[a, b, ..], id) = (args, handle.model().current);
    let has_own_name = number == SYS_prctl && id != ROOT && b != 0;
    // SAFETY: the caller's promise, and each handler takes the types of its call.
    Some(unsafe {
        match (number, a as i32) {
            (SYS_gettid, _) => Ok(handle.threads().own_thread_id() as usize),
            (_, PR_GET_NAME) if has_own_name => get_name(handle, id, Out::decode(b)),
            (_, PR_SET_NAME) if has_own_name => {
                handle.threads().set_name(id, CStr::from_ptr(b as *const _).to_bytes());
                Ok(0)
            }
            // A child may need these, and it does no harm outside.
            _ if isolates(number, a as i32) && descendants::leave_bubble(handle) => Err(Forward),
            (SYS_unshare, flags) if flags != 0 => unshare(handle, Call::new(number, *args), flags),
            (SYS_setns, fd) => enter_namespace(handle, Call::new(number, *args), fd, b as i32),
            _ => match setting_of(number, a as i32) {
                Some((place, changes)) => {
                    let mut args = *args;
                    args[place] = keeper(handle, args[place] as i32, changes) as usize;
                    Call::new(number, args).make()
                }
                None => {
                    claim_carrier(handle, carrier_change(number, args)?);
                    Err(Forward)
                }
            },
        }
    })
}

/// Whether the call may cut a process off from the others of its tree, or from calls that it needs.
fn isolates(number: i64, first: i32) -> bool {
    match (number, first) {
        (SYS_unshare, flags) => flags & !(CLONE_FS | CLONE_FILES | CLONE_SYSVSEM) != 0,
        (SYS_seccomp, mode) => mode as u32 <= SECCOMP_SET_MODE_FILTER,
        (SYS_setns | SYS_landlock_restrict_self, _) | (SYS_prctl, PR_SET_SECCOMP) => true,
        _ => false,
    }
}

/// For a call on a thread's affinity or priority: which argument names the thread, and whether the
/// call changes anything.
fn setting_of(number: i64, which: i32) -> Option<(usize, bool)> {
    Some(match number {
        SYS_sched_setaffinity | SYS_sched_setscheduler | SYS_sched_setparam | SYS_sched_setattr => {
            (0, true)
        }
        SYS_sched_getaffinity | SYS_sched_getscheduler | SYS_sched_getparam | SYS_sched_getattr => {
            (0, false)
        }
        SYS_setpriority | SYS_getpriority if which as u32 == PRIO_PROCESS => {
            (1, number == SYS_setpriority)
        }
        SYS_ioprio_set | SYS_ioprio_get if which == IOPRIO_WHO_PROCESS => {
            (1, number == SYS_ioprio_set)
        }
        _ => return None,
    })
}

/// The kernel thread that keeps the settings of the thread with this id. Zero names the caller.
fn keeper(handle: &mut Handle, thread_id: i32, is_changing: bool) -> i32 {
    let mut threads = handle.threads();
    let thread_id = if thread_id == 0 { threads.own_thread_id() } else { thread_id };
    if is_changing && let Some(id) = threads.find_by_thread_id(thread_id) {
        threads.note_own_settings(id);
    }
    thread_id
}

/// The name of a call that changes the calling kernel thread alone. Forms that only ask are left out.
fn carrier_change(number: i64, &[a, b, c, ..]: &Args) -> Option<&'static str> {
    Some(match (number, a as i32) {
        (SYS_capset, _) => "`capset`",
        (SYS_setfsuid | SYS_setfsgid, -1) => return None,
        (SYS_setfsuid, _) => "`setfsuid`",
        (SYS_setfsgid, _) => "`setfsgid`",
        (SYS_setuid | SYS_setreuid | SYS_setresuid, _) => "`setuid` or its kin as a system call",
        (SYS_setgid | SYS_setregid | SYS_setresgid | SYS_setgroups, _) => {
            "`setgid` or its kin as a system call"
        }
        (SYS_landlock_restrict_self, 0..) => "`landlock_restrict_self`",
        (SYS_seccomp, _) if b as u64 & SECCOMP_FILTER_FLAG_TSYNC != 0 => return None,
        (SYS_seccomp, _) if a as u32 == SECCOMP_SET_MODE_FILTER && c != 0 => "`seccomp`",
        (SYS_seccomp, _) if a as u32 == SECCOMP_SET_MODE_STRICT && b as u32 == 0 => "`seccomp`",
        (SYS_prctl, PR_SET_SECCOMP) if b as u32 == SECCOMP_MODE_STRICT || c != 0 => {
            "`prctl(PR_SET_SECCOMP)`"
        }
        (SYS_prctl, PR_SET_SECUREBITS) => "`prctl(PR_SET_SECUREBITS)`",
        (SYS_prctl, PR_CAPBSET_DROP) => "`prctl(PR_CAPBSET_DROP)`",
        (SYS_prctl, PR_CAP_AMBIENT) if b as i32 != PR_CAP_AMBIENT_IS_SET => {
            "`prctl(PR_CAP_AMBIENT)`"
        }
        _ => return None,
    })
}

fn refuse(handle: &mut Handle, what: &'static str) {
    let thread = handle.model().number();
    handle.fail(Cause::NotAlone(thread, what));
}

/// Fails the bubble, unless a change to the carrier is a change to the current thread alone.
fn claim_carrier(handle: &mut Handle, what: &'static str) {
    if !owns_carrier(handle) {
        refuse(handle, what);
    }
    // They would keep the old state alive, and pass it on to leftovers.
    handle.threads().release_spare_lenders();
}

/// The kernel allows some changes only to a process with one thread, and the watchdog is a second.
fn refuse_if_crowded(handle: &mut Handle, reply: Reply, what: &'static str) -> Reply {
    if reply == Err(Failed(EINVAL)) && is_whole_program(handle) {
        refuse(handle, what);
    }
    reply
}

fn unshare(handle: &mut Handle, call: Call, flags: i32) -> Reply {
    claim_carrier(handle, "`unshare`");
    match flags & (CLONE_NEWUSER | CLONE_THREAD | CLONE_SIGHAND | CLONE_VM) {
        0 => call.make(),
        _ => refuse_if_crowded(handle, call.make(), "`unshare`"),
    }
}

fn enter_namespace(handle: &mut Handle, call: Call, fd: i32, kinds: i32) -> Reply {
    claim_carrier(handle, "`setns`");
    let kinds = if kinds == 0 { settings::namespace_kind(fd) } else { kinds };
    // The kernel does not let a thread change its mounts while it shares its folders with the watchdog.
    if kinds & CLONE_NEWNS != 0 && is_whole_program(handle) {
        settings::unshare_folders();
    }
    match kinds & (CLONE_NEWUSER | CLONE_NEWTIME) {
        0 => call.make(),
        _ => refuse_if_crowded(handle, call.make(), "`setns`"),
    }
}
