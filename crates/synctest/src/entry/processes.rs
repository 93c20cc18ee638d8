//! Starting child processes and waiting for them, and changing the process's user and group.

use super::{call, replace, to_libc};
use crate::calls::processes::{WaitCall, refuse_shared_memory};
use crate::calls::{Reply, Stop, serve};
use crate::engine::orphans;
use crate::engine::{in_forked_child, starting_others, with_engine, without_traps};
use crate::heap;
use crate::model::ROOT;
use crate::sys::arch;
use crate::sys::children;
use crate::sys::kernel::{self, args, zeroed};
use crate::sys::next::next;
use libc::{SYS_wait4, SYS_waitid};

/// The start of a child, in a bubble or not. It is recorded when this is dropped, as a cancellation
/// does too.
struct Start {
    child: Option<i32>,
}

impl Start {
    fn begin() -> Self {
        with_engine(|handle| handle.expect_child()).unwrap_or_else(orphans::note_starting);
        Self { child: None }
    }
}

impl Drop for Start {
    fn drop(&mut self) {
        let (child, errno) = (self.child.filter(|&child| child > 0), kernel::errno());
        if with_engine(|handle| handle.outside().note_child(child)).is_none() {
            orphans::note_started(child);
        }
        kernel::set_errno(errno);
    }
}

/// Runs `real`, which gives a child's id as `fork` does.
fn forking(real: impl FnOnce() -> isize) -> isize {
    let mut start = Start::begin();
    let child = real() as i32;
    start.child = Some(child);
    if child == 0 {
        std::mem::forget(start);
        // SAFETY: this is the child's one thread.
        unsafe { heap::recover_after_fork() };
    }
    child as isize
}

/// Runs `real`, which stores a child's id as `posix_spawn` does.
///
/// # Safety
/// `result` is null or room for a process id.
unsafe fn spawn(result: usize, real: impl FnOnce(*mut i32) -> i32) -> isize {
    let (mut start, mut child) = (Start::begin(), 0);
    let failure = without_traps(|| real(&raw mut child));
    if failure == 0 {
        start.child = Some(child);
        // SAFETY: the caller's promise.
        unsafe { (result as *mut i32).as_mut() }.into_iter().for_each(|result| *result = child);
    }
    failure as isize
}

/// Runs `real`, which stores a child's pidfd as `pidfd_spawn` does. A program may find that function
/// here by name although glibc is too old to have it, and then gets `plain` and a pidfd for its child.
///
/// # Safety
/// `result` is room for a descriptor.
unsafe fn spawn_with_pidfd(
    result: usize,
    real: impl FnOnce() -> isize,
    plain: impl FnOnce(usize) -> isize,
) -> isize {
    let (mut start, result) = (Start::begin(), result as *mut i32);
    let failure = without_traps(|| {
        let failure = real() as i32;
        if failure == 0 {
            // SAFETY: the caller's promise, and the call has filled it.
            start.child = children::of_pidfd(unsafe { *result });
        }
        failure
    });
    drop(start);
    if failure >= 0 {
        return failure as isize;
    }
    let mut child = 0_i32;
    if let failure @ 1.. = plain(&raw mut child as usize) {
        return failure;
    }
    // SAFETY: the caller's promise, and the call takes no pointers.
    unsafe {
        *result = libc::syscall(libc::SYS_pidfd_open, child, 0) as i32;
        if *result < 0 { kernel::errno() as isize } else { 0 }
    }
}

/// Runs `real`, which starts children and waits for them without passing a symbol.
fn with_unseen_children(real: impl FnOnce() -> isize) -> isize {
    let _start = Start::begin();
    starting_others(real)
}

/// Runs `real`, which is `popen`.
fn open_process(real: impl FnOnce() -> isize) -> isize {
    /// glibc's `struct _IO_proc_file` is a `FILE` and a table of functions, and then the child's id.
    const CHILD: isize = 216 + 8;
    let mut start = Start::begin();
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
        // SAFETY: the root is the caller or is stopped, and `errno` is looked up afresh.
        unsafe { arch::as_thread(root, || (real(), kernel::errno())) }
    });
    let Some((result, errno)) = outcome else { return real() };
    kernel::set_errno(errno);
    result
}

replace! {
    fn posix_spawn(result, path, actions, attributes, arguments, environment) {
        spawn(result, |child| next!(posix_spawn(child, path, actions, attributes, arguments, environment) -> i32))
    }
    fn posix_spawnp(result, path, actions, attributes, arguments, environment) {
        spawn(result, |child| next!(posix_spawnp(child, path, actions, attributes, arguments, environment) -> i32))
    }
    fn pidfd_spawn(result, path, actions, attributes, arguments, environment) {
        spawn_with_pidfd(result, || real!(), |child| posix_spawn(child, path, actions, attributes, arguments, environment))
    }
    fn pidfd_spawnp(result, path, actions, attributes, arguments, environment) {
        spawn_with_pidfd(result, || real!(), |child| posix_spawnp(child, path, actions, attributes, arguments, environment))
    }

    fn fork() { forking(|| real!()) }
    fn __fork() { fork() }
    fn forkpty(controller, name, settings, size) { forking(|| real!()) }
    /// This one runs no fork handlers.
    fn _Fork() {
        let child = forking(|| real!());
        if child == 0 {
            in_forked_child();
        }
        child
    }
    /// A child that shared this memory would share the engine, and a function cannot return twice.
    fn vfork() { fork() }
    fn __vfork() { fork() }
    fn clone(routine, stack, flags, argument, parent_id, storage, child_id) {
        // With `CLONE_VFORK` the caller stays in the engine until the child has left its memory.
        let reply = match flags as i32 & (libc::CLONE_VM | libc::CLONE_VFORK) {
            libc::CLONE_VM => serve(false, refuse_shared_memory),
            _ => Err(Stop::Forward),
        };
        to_libc!(reply, forking(|| without_traps(|| real!())))
    }
    fn __clone(routine, stack, flags, argument, parent_id, storage, child_id) {
        clone(routine, stack, flags, argument, parent_id, storage, child_id)
    }

    fn system(command) { with_unseen_children(|| real!()) }
    fn wordexp(words, result, flags) { with_unseen_children(|| real!()) }
    fn popen(command, mode) { open_process(|| real!()) }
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
