//! Starting child processes, and changing the process's user and group.

use super::{or_real, replace, system_calls};
use crate::calls::in_bubble;
use crate::engine::{with_engine, without_traps};
use crate::model::ROOT;
use crate::sys::next::next;
use crate::sys::{arch, kernel, traps};

fn adopt(child: i32) {
    with_engine(|engine| engine.world.outside.children.adopt(child));
}

unsafe fn spawn(result: usize, start: impl FnOnce(*mut i32) -> i32) -> isize {
    let mut child = 0;
    let failure = without_traps(|| start(&raw mut child));
    if failure == 0 {
        adopt(child);
        // SAFETY: the program passed null or room for a process id.
        unsafe { (result as *mut i32).as_mut() }.into_iter().for_each(|result| *result = child);
    }
    failure as isize
}

/// `system` and `popen` start their child without passing a symbol, and may wait for it.
fn with_unseen_child(real: impl FnOnce() -> isize) -> isize {
    let before = |engine: &mut crate::engine::Handle| {
        engine.world.before_child();
        traps::release_counter();
    };
    if with_engine(before).is_none() {
        traps::release_counter();
    }
    let result = real();
    with_engine(|engine| {
        engine.world.outside.children.discover();
        traps::trap_counter();
    });
    result
}

/// glibc signals every thread but its caller to make the same change, and knows the carrier as the
/// root. So the call is made as the root.
fn as_root(real: impl Fn() -> isize) -> isize {
    let result = in_bubble(false, |engine| {
        // SAFETY: the root is the caller or is stopped, and `errno` is looked up afresh.
        let (result, errno) = unsafe {
            arch::as_thread(engine.threads().thread_pointer(ROOT), || (real(), kernel::errno()))
        };
        kernel::set_errno(errno);
        result as i32 as isize
    });
    or_real!(result, real())
}

replace! {
    fn posix_spawn(result, path, actions, attributes, arguments, environment) {
        spawn(result, |child| next!(posix_spawn(child, path, actions, attributes, arguments, environment) -> i32))
    }
    fn posix_spawnp(result, path, actions, attributes, arguments, environment) {
        spawn(result, |child| next!(posix_spawnp(child, path, actions, attributes, arguments, environment) -> i32))
    }
    fn fork() {
        let child = real!();
        adopt(child as i32);
        child
    }
    /// A child that shared this memory would share the engine, and a function cannot return twice.
    fn vfork() { fork() }
    fn clone(routine, stack, flags, argument, parent_id, storage, child_id) {
        let child = without_traps(|| real!());
        adopt(child as i32);
        child
    }
    fn system(command) { with_unseen_child(|| real!()) }
    fn popen(command, mode) { with_unseen_child(|| real!()) }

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
    wait(a) => cancellable SYS_wait4(-1_i32, a);
    waitpid(a, b, c) => cancellable SYS_wait4(a, b, c);
    wait3(a, b, c) => cancellable SYS_wait4(-1_i32, a, b, c);
    wait4(a, b, c, d) => cancellable SYS_wait4(a, b, c, d);
    waitid(a, b, c, d) => cancellable SYS_waitid(a, b, c, d);
}
