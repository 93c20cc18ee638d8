//! Starting child processes and waiting for them, and changing the process's user and group.

use super::{call, is_in_bubble, replace, shell, system_calls, to_libc};
use crate::calls::processes::{self, WaitCall, refuse_shared_memory};
use crate::calls::{Reply, Stop, serve};
use crate::engine::carrier::watchdog;
use crate::engine::life::descendants::{self, Ticket};
use crate::engine::life::{is_whole_program, owns_carrier};
use crate::engine::{Handle, in_forked_child, starting_others, with_engine, without_traps};
use crate::engine::{orphans, tree};
use crate::harness::ambient::program;
use crate::harness::descendants::Admission;
use crate::harness::environment::Strings;
use crate::model::ROOT;
use crate::sys::arch;
use crate::sys::children;
use crate::sys::kernel::{self, args, zeroed};
use crate::sys::next::next;
use crate::{harness, heap};
use libc::{SYS_wait4, SYS_waitid};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The start of a child, in a bubble or not. It is recorded when this is dropped, as a cancellation
/// does too.
struct Start {
    child: Option<i32>,
    /// Its place in the bubble, unless it is to be outside.
    ticket: Option<Ticket>,
}

impl Start {
    fn begin(ticket: Option<Ticket>) -> Self {
        if ticket.is_none() && with_engine(|handle| handle.expect_child()).is_none() {
            tree::expect_outsider();
            orphans::note_starting();
        }
        Self { child: None, ticket }
    }
}

impl Drop for Start {
    fn drop(&mut self) {
        let (child, errno) = (self.child.filter(|&child| child > 0), kernel::errno());
        let note = |handle: &mut Handle| match &self.ticket {
            Some(ticket) => descendants::started(handle, ticket, child),
            None => handle.outside().note_child(child),
        };
        if with_engine(note).is_none() {
            // The bubble's threads may have looked for it before it was there.
            tree::expect_outsider();
            orphans::note_started(child);
        }
        kernel::set_errno(errno);
    }
}

/// Runs `real`, which gives a child's id as `fork` does, and takes the child out of this process's
/// engine. With `may_join`, it gets one of its own.
fn forking(may_join: bool, real: impl FnOnce() -> isize) -> isize {
    let inheritance = may_join.then(harness::descendants::admit_fork).flatten();
    let mut start = Start::begin(inheritance.as_ref().map(|inheritance| inheritance.ticket));
    let child = real() as i32;
    start.child = Some(child);
    if child == 0 {
        std::mem::forget(start);
        // SAFETY: this is the child's one thread.
        unsafe { heap::recover_after_fork() };
        inheritance.iter().for_each(descendants::join_after_fork);
    }
    child as isize
}

/// As [`forking`], for a fork that runs no handlers.
fn forking_bare(real: impl FnOnce() -> isize) -> isize {
    forking(true, || {
        let child = real();
        if child as i32 == 0 {
            // SAFETY: this is the child's one thread, and it is not inside the engine.
            unsafe { in_forked_child() };
        }
        child
    })
}

/// Makes a system call that is a plain fork. `None` for any other.
///
/// # Safety
/// The call is sound with these arguments.
#[inline(always)]
pub unsafe fn fork_by_number(number: i64, args: &arch::Args) -> Option<isize> {
    // SAFETY: the caller's promise.
    let call = unsafe { processes::plain_fork(number, args) }?;
    // SAFETY: as above. The call is made from libc, where it does not trap.
    let real = |(number, [a, b, c, d, e, f]): (i64, arch::Args)| unsafe {
        next!(syscall(number, a, b, c, d, e, f) -> isize)
    };
    with_engine(|_| ()).map(|()| forking_bare(|| real(call)))
}

/// Runs `real` with the file actions and the environment that the program is to have. It gives an error
/// number and the child's id. With `searches`, the program is looked for as `execvp` would.
///
/// # Safety
/// The arguments are those of `posix_spawn`.
unsafe fn spawning(
    (path, searches): (usize, bool),
    [actions, environment]: [usize; 2],
    real: impl FnOnce(usize, usize) -> (i32, Option<i32>),
) -> isize {
    // SAFETY: the caller's promise.
    let name = unsafe { super::exec::text(path) };
    let locate = |folder: &Path| match name? {
        name if searches && !name.as_bytes().contains(&b'/') => program::find(name),
        name => Some(folder.join(name)).filter(|path| program::is_executable(path)),
    };
    // SAFETY: the caller's promise.
    let admission = unsafe { Admission::new(locate, actions, environment as Strings) };
    let mut start = Start::begin(admission.as_ref().map(|admission| admission.ticket));
    let real = |actions, list: Strings| without_traps(|| real(actions, list as usize));
    let failure;
    (failure, start.child) = match &admission {
        // SAFETY: the caller's promise.
        Some(admission) => unsafe { admission.spawn(environment as Strings, real) },
        None => real(actions, environment as Strings),
    };
    failure as isize
}

/// Runs `real`, which stores a child's id as `posix_spawn` does.
///
/// # Safety
/// `result` is null or room for a process id.
unsafe fn with_id(result: usize, real: impl FnOnce(*mut i32) -> i32) -> (i32, Option<i32>) {
    let mut child = 0;
    let failure = real(&raw mut child);
    // SAFETY: the caller's promise.
    if let (0, Some(result)) = (failure, unsafe { (result as *mut i32).as_mut() }) {
        *result = child;
    }
    (failure, (failure == 0).then_some(child))
}

/// Runs `real`, which stores a child's pidfd as `pidfd_spawn` does. A program may find that function
/// here by name although glibc is too old to have it, and then gets `plain` and a pidfd for its child.
///
/// # Safety
/// `result` is room for a descriptor.
unsafe fn with_pidfd(
    result: usize,
    real: impl FnOnce() -> i32,
    plain: impl FnOnce(*mut i32) -> i32,
) -> (i32, Option<i32>) {
    let result = result as *mut i32;
    // SAFETY: the caller's promise. A call that succeeds fills it, and `pidfd_open` takes no pointers.
    unsafe {
        match real() {
            0 => (0, children::of_pidfd(*result)),
            failure @ 1.. => (failure, None),
            _ => match with_id(0, plain) {
                (_, Some(child)) => {
                    *result = kernel::raw!(SYS_pidfd_open, child) as i32;
                    ((*result).min(0).abs(), Some(child))
                }
                failure => failure,
            },
        }
    }
}

/// Runs `real`, which starts children and waits for them without passing a symbol.
fn with_unseen_children(real: impl FnOnce() -> isize) -> isize {
    let _start = Start::begin(None);
    starting_others(real)
}

/// Runs `real`, which is `popen`.
fn open_process(real: impl FnOnce() -> isize) -> isize {
    /// glibc's `struct _IO_proc_file` is a `FILE` and a table of functions, and then the child's id.
    const CHILD: isize = 216 + 8;
    let mut start = Start::begin(None);
    let stream = starting_others(real);
    // SAFETY: a stream from `popen` is such a structure.
    start.child = (stream != 0).then(|| unsafe { *((stream + CHILD) as *const i32) });
    stream
}

/// A wait by a thread outside any bubble, which must not see orphans either.
fn wait_outside(call: WaitCall) -> Reply {
    let Some(which) = call.which().filter(|_| orphans::may_exist()) else {
        return Err(Stop::Forward);
    };
    loop {
        match call.attempt() {
            None if call.options() & libc::WNOHANG == 0 => {}
            reply => return reply.unwrap_or(Ok(0)),
        }
        let ((kind, id), options) = (which.words(), call.options() | libc::WNOWAIT);
        // SAFETY: the call fills the structure, which is plain data.
        let result = unsafe {
            let mut info: libc::siginfo_t = zeroed();
            next!(waitid(kind, id, &raw mut info, options) -> i32)
        };
        if result != 0 {
            return Err(Stop::Failed(kernel::errno()));
        }
    }
}

/// `wait!(SYS_wait4(a, b), real)` makes that wait, in a bubble or not.
macro_rules! wait {
    ($number:ident($($arg:expr),*), $real:expr) => {
        to_libc!(
            call!(cancellable $number($($arg),*)),
            to_libc!(wait_outside(WaitCall::new($number, args!($($arg),*))), $real)
        )
    };
}

/// glibc signals every thread but its caller to make the same change, and knows the carrier as the
/// root. So the call is made as the root.
fn as_root(real: impl Fn() -> isize) -> isize {
    let outcome = with_engine(|handle| {
        let root = handle.threads().thread_pointer(ROOT);
        // glibc aborts unless every thread can make the change, and the watchdog may lack a capability
        // that the program has given its one thread. A new watchdog inherits them all.
        let is_alone = is_whole_program(handle) && owns_carrier(handle);
        if is_alone {
            watchdog::stop();
        }
        // SAFETY: the root is the caller or is stopped, and `errno` is looked up afresh.
        let outcome = unsafe { arch::as_thread(root, || (real(), kernel::errno())) };
        watchdog::rouse();
        outcome
    });
    let Some((result, errno)) = outcome else { return real() };
    kernel::set_errno(errno);
    result
}

replace! {
    fn posix_spawn(result, path, actions, attributes, arguments, environment) {
        spawning((path, false), [actions, environment], |actions, list| {
            with_id(result, |child| next!(posix_spawn(child, path, actions, attributes, arguments, list) -> i32))
        })
    }
    fn posix_spawnp(result, path, actions, attributes, arguments, environment) {
        spawning((path, true), [actions, environment], |actions, list| {
            with_id(result, |child| next!(posix_spawnp(child, path, actions, attributes, arguments, list) -> i32))
        })
    }
    fn pidfd_spawn(result, path, actions, attributes, arguments, environment) {
        spawning((path, false), [actions, environment], |actions, list| {
            let real = || next!(pidfd_spawn(result, path, actions, attributes, arguments, list) -> i32);
            with_pidfd(result, real, |child| next!(posix_spawn(child, path, actions, attributes, arguments, list) -> i32))
        })
    }
    fn pidfd_spawnp(result, path, actions, attributes, arguments, environment) {
        spawning((path, true), [actions, environment], |actions, list| {
            let real = || next!(pidfd_spawnp(result, path, actions, attributes, arguments, list) -> i32);
            with_pidfd(result, real, |child| next!(posix_spawnp(child, path, actions, attributes, arguments, list) -> i32))
        })
    }

    fn fork() { forking(true, || real!()) }
    fn __fork() { fork() }
    fn forkpty(controller, name, settings, size) { forking(true, || real!()) }
    /// Only the child returns from this one. Its parent exits at once.
    fn daemon(keeps_folder, keeps_streams) { forking(true, || real!()) }
    fn _Fork() { forking_bare(|| real!()) }
    /// A child that shared this memory would share the engine, and a function cannot return twice.
    fn vfork() { fork() }
    fn __vfork() { fork() }
    fn clone(routine, stack, flags, argument, parent_id, storage, child_id) {
        // With `CLONE_VFORK` the caller stays in the engine until the child has left its memory.
        let reply = match flags as i32 & (libc::CLONE_VM | libc::CLONE_VFORK) {
            libc::CLONE_VM => serve(false, refuse_shared_memory),
            _ => Err(Stop::Forward),
        };
        to_libc!(reply, forking(false, || without_traps(|| real!())))
    }
    fn __clone(routine, stack, flags, argument, parent_id, storage, child_id) {
        clone(routine, stack, flags, argument, parent_id, storage, child_id)
    }

    fn system(command) {
        if is_in_bubble() { shell::system(command as _) as isize } else { with_unseen_children(|| real!()) }
    }
    fn wordexp(words, result, flags) { with_unseen_children(|| real!()) }
    fn popen(command, mode) {
        if is_in_bubble() { shell::open(command as _, mode as _) as isize } else { open_process(|| real!()) }
    }
    fn _IO_popen(command, mode) { popen(command, mode) }

    fn wait(status) { wait!(SYS_wait4(-1_i32, status), real!()) }
    fn waitpid(child, status, options) { wait!(SYS_wait4(child, status, options), real!()) }
    fn wait3(status, options, usage) { wait!(SYS_wait4(-1_i32, status, options, usage), real!()) }
    fn wait4(child, status, options, usage) { wait!(SYS_wait4(child, status, options, usage), real!()) }
    fn waitid(kind, id, info, options) { wait!(SYS_waitid(kind, id, info, options), real!()) }

    fn setuid(user) { as_root(|| real!()) }
    fn seteuid(user) { as_root(|| real!()) }
    fn setreuid(real, effective) { as_root(|| real!()) }
    fn setresuid(real, effective, saved) { as_root(|| real!()) }
    fn setgid(group) { as_root(|| real!()) }
    fn setegid(group) { as_root(|| real!()) }
    fn setregid(real, effective) { as_root(|| real!()) }
    fn setresgid(real, effective, saved) { as_root(|| real!()) }
    fn setgroups(count, groups) { as_root(|| real!()) }
    fn initgroups(user, group) { as_root(|| real!()) }
}

system_calls! {
    ptrace(a, b, c, d) => SYS_ptrace(a, b, c, d);
    semget(a, b, c) => SYS_semget(a, b, c);
    semop(a, b, c) => SYS_semop(a, b, c);
    semtimedop(a, b, c, d) => SYS_semtimedop(a, b, c, d);
}
