//! Child processes: clone(2), wait(2), and being a subreaper.

use super::Reply;
use super::Stop::Failed;
use super::args::{Call, In, Out, decode};
use super::number::{SYS_clone, SYS_clone3, SYS_fork, SYS_prctl, SYS_vfork, SYS_wait4, SYS_waitid};
use super::reply::from_kernel;
use super::waiting::interrupted;
use crate::engine::life::descendants;
use crate::engine::orphans;
use crate::engine::running::holding;
use crate::engine::{Handle, in_forked_child};
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Deadline, Key, Turn};
use crate::report::Cause;
use crate::sys::arch::{Args, syscall};
use crate::sys::children::{self, Change, Which};
use crate::sys::kernel::{self, args, zeroed};
use libc::{ECHILD, PR_GET_CHILD_SUBREAPER, PR_SET_CHILD_SUBREAPER, WNOHANG};

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
#[allow(non_upper_case_globals)]
pub unsafe fn dispatch(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    let &[a, b, ..] = args;
    // SAFETY: the caller's promise, and each handler takes the types of its call. The arguments of
    // `clone3` start with its flags.
    Some(unsafe {
        match number {
            SYS_wait4 | SYS_waitid => wait(handle, WaitCall::new(number, *args)),
            libc::SYS_ptrace => trace(handle, a as u32, b as i32),
            SYS_clone => fork(handle, a, Call::new(number, *args)),
            SYS_clone3 => {
                let flags: In<usize> = super::args::Arg::decode(a);
                fork(handle, flags.get().unwrap_or(0), Call::new(number, *args))
            }
            SYS_prctl if a as i32 == PR_SET_CHILD_SUBREAPER => decode!(set_subreaper(handle, b)),
            SYS_prctl if a as i32 == PR_GET_CHILD_SUBREAPER => decode!(get_subreaper(handle, b)),
            _ => return None,
        }
    })
}

/// A task that ran beside the bubble in its memory would be unseen, and would share its engine.
pub fn refuse_shared_memory(handle: &mut Handle) -> Reply {
    let (what, needs) =
        ("a `clone` that shares memory", "`pthread_create` or `posix_spawn` in its place");
    handle.fail(Cause::Unsupported { thread: handle.model().number(), what, needs });
    Err(Failed(libc::ENOSYS))
}

/// The call to make for a fork whose child shares nothing with its parent, and so can be in the bubble.
///
/// # Safety
/// The call is sound with these arguments.
#[inline(always)]
#[allow(non_upper_case_globals)]
pub unsafe fn plain_fork(number: i64, args: &Args) -> Option<(i64, Args)> {
    const HARMLESS: i32 = libc::CSIGNAL
        | libc::CLONE_PIDFD
        | libc::CLONE_PARENT_SETTID
        | libc::CLONE_CHILD_SETTID
        | libc::CLONE_CHILD_CLEARTID;
    let (flags, stack) = match number {
        SYS_fork | SYS_vfork => return Some((SYS_clone, args!(libc::SIGCHLD))),
        SYS_clone => (args[0], args[1]),
        // SAFETY: the caller's promise. These are the first and the sixth word of `clone_args`.
        SYS_clone3 if args[0] != 0 && args[1] >= 64 => unsafe {
            (*(args[0] as *const usize), *(args[0] as *const usize).add(5))
        },
        _ => return None,
    };
    (flags & !(HARMLESS as usize) == 0 && stack == 0).then_some((number, *args))
}

/// Any other fork that did not go through libc. Its child is outside.
fn fork(handle: &mut Handle, flags: usize, call: Call) -> Reply {
    if flags as i32 & libc::CLONE_VM != 0 {
        return refuse_shared_memory(handle);
    }
    handle.expect_child();
    let reply = call.make();
    match reply {
        // SAFETY: this is the child's one thread, and the handle is not borrowed.
        Ok(0) => unsafe { in_forked_child() },
        _ => handle.outside().note_child(reply.ok().map(|child| child as i32)),
    }
    reply
}

fn trace(handle: &mut Handle, request: u32, target: i32) -> Reply {
    match request {
        libc::PTRACE_TRACEME => descendants::before_tracing(handle, None),
        libc::PTRACE_ATTACH | libc::PTRACE_SEIZE => {
            descendants::before_tracing(handle, Some(target))
        }
        _ => {}
    }
    Err(super::Stop::Forward)
}

fn set_subreaper(_: &mut Handle, flag: usize) -> Reply {
    orphans::set_wanted(flag != 0);
    Ok(0)
}

fn get_subreaper(_: &mut Handle, flag: Out<i32>) -> Reply {
    flag.put(orphans::is_wanted().into());
    if flag.is_null() { Err(Failed(libc::EFAULT)) } else { Ok(0) }
}

/// A call of `wait4` or `waitid`.
#[derive(Clone, Copy)]
pub struct WaitCall {
    is_waitid: bool,
    args: Args,
}

impl WaitCall {
    /// # Safety
    /// The call is sound with these arguments, until the program's call returns.
    pub unsafe fn new(number: i64, args: Args) -> Self {
        Self { is_waitid: number == SYS_waitid, args }
    }

    /// `None` for a pidfd, and for arguments that the kernel rejects.
    pub fn which(&self) -> Option<Which> {
        let (first, second) = (self.args[0] as i32, self.args[1] as i32);
        let group = |id| Which::Group(if id == 0 { children::group_of(0) } else { id });
        match first as libc::idtype_t {
            _ if !self.is_waitid && first > 0 => Some(Which::Process(first)),
            _ if !self.is_waitid && first == -1 => Some(Which::Any),
            _ if !self.is_waitid => first.checked_neg().map(group),
            libc::P_ALL => Some(Which::Any),
            libc::P_PID => Some(Which::Process(second)),
            libc::P_PGID => Some(group(second)),
            _ => None,
        }
    }

    fn of_pidfd(&self) -> Option<i32> {
        let has_pidfd = self.is_waitid && self.args[0] as libc::idtype_t == libc::P_PIDFD;
        has_pidfd.then(|| children::of_pidfd(self.args[1] as i32))?
    }

    /// The options, as `waitid` takes them.
    pub fn options(&self) -> i32 {
        if self.is_waitid { self.args[3] as i32 } else { self.args[2] as i32 | libc::WEXITED }
    }

    /// Makes the call without blocking, and as if there were no orphans. `None` means that no child has
    /// anything to report.
    pub fn attempt(&self) -> Option<Reply> {
        let which = match self.which() {
            Some(which) if orphans::may_exist() => which,
            _ => return self.make(None),
        };
        loop {
            match orphans::next_to_report(which, self.options()) {
                Ok(Some(child)) => match self.make(Some(child)) {
                    // Another thread's wait came first.
                    None | Some(Err(Failed(ECHILD))) => {}
                    reply => return reply,
                },
                Ok(None) => {
                    // No process is its own child, so this only clears `waitid`'s result.
                    self.make(Some(kernel::process_id()));
                    return None;
                }
                Err(errno) => return Some(Err(Failed(errno))),
            }
        }
    }

    /// Makes the real call without blocking, for one child if that is given.
    fn make(&self, child: Option<i32>) -> Option<Reply> {
        // SAFETY: the structure is plain data.
        let (mut args, mut own_info) = (self.args, Change(unsafe { zeroed() }));
        if self.is_waitid {
            if let Some(child) = child {
                (args[0], args[1]) = (libc::P_PID as usize, child as usize);
            }
            if args[2] == 0 {
                args[2] = &raw mut own_info.0 as usize;
            }
            args[3] |= WNOHANG as usize;
        } else {
            args[0] = child.map_or(args[0], |child| child as usize);
            args[2] |= WNOHANG as usize;
        }
        // SAFETY: `new` was promised that, and `waitid` fills its `siginfo_t` whenever it succeeds.
        unsafe {
            let result = syscall(if self.is_waitid { SYS_waitid } else { SYS_wait4 }, &args);
            let has_news = result != 0
                || (self.is_waitid && (*(args[2] as *const libc::siginfo_t)).si_pid() != 0);
            has_news.then(|| from_kernel(result))
        }
    }
}

fn wait(handle: &mut Handle, call: WaitCall) -> Reply {
    let child = if let Some(Which::Process(child)) = call.which() { child } else { 0 };
    if child > 0 {
        handle.outside().note_awaited_child(child);
    }
    let mut reply = call.attempt();
    if reply.is_none() {
        if call.options() & WNOHANG != 0 {
            handle.turn(Turn::Poll);
            return Ok(0);
        }
        let named = call.of_pidfd().unwrap_or(child);
        let hold = (!handle.outside().is_in_tree(named)).then_some(Hold::Child(named));
        let block = Block::new(Wait::Child, Key::NONE, Deadline::NONE).rechecked(true);
        let waker = holding(handle, hold, |handle| {
            handle.block_until(&block, |_| {
                reply = call.attempt();
                reply.is_some()
            })
        });
        // The signal may be this very child's, which the kernel would report first.
        if waker == Some(Waker::Signal) {
            return call.attempt().unwrap_or_else(|| interrupted(handle, true));
        }
    }
    handle.descriptors().look_again();
    reply.unwrap_or(Err(super::Stop::Restart))
}
