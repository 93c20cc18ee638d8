//! Child processes: clone(2) and wait(2).

use super::given;
use crate::calls::waiting::interrupted;
use crate::engine::running::holding;
use crate::engine::{Handle, in_forked_child};
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Deadline, Key, Turn};
use crate::report::Cause;
use crate::sys::arch::{Args, syscall};
use crate::sys::kernel::{error, zeroed};

/// A fork that did not go through libc, whose handlers would have dealt with it.
pub unsafe fn fork(engine: &mut Handle, number: i64, args: &Args) -> isize {
    let flags =
        // SAFETY: the arguments of `clone3` start with its flags.
        if number == libc::SYS_clone3 { unsafe { given(args[0]) }.unwrap_or(0) } else { args[0] };
    if flags as i32 & libc::CLONE_VM != 0 {
        let (what, needs) =
            ("a `clone` that shares memory", "`pthread_create` or `posix_spawn` in its place");
        engine.fail(Cause::Unsupported { thread: engine.model.number(), what, needs });
        return error(libc::ENOSYS);
    }
    engine.world.before_child();
    // SAFETY: the caller's promise, and the child has memory of its own.
    let child = unsafe { syscall(number, args) };
    match child {
        // SAFETY: this is the child's one thread.
        0 => unsafe { in_forked_child() },
        _ => engine.world.outside.children.adopt(child as i32),
    }
    child
}

/// `wait4` and `waitid`.
pub unsafe fn wait(engine: &mut Handle, number: i64, args: &Args) -> isize {
    // SAFETY: the structure is plain data.
    let mut own_info: libc::siginfo_t = unsafe { zeroed() };
    let mut args = *args;
    let is_waitid = number == libc::SYS_waitid;
    let (options, child) = match args {
        [kind, child, ..] if is_waitid => {
            (3, if kind as u32 == libc::P_PID { child as i32 } else { -1 })
        }
        [child, ..] => (2, child as i32),
    };
    let may_block = args[options] as i32 & libc::WNOHANG == 0;
    args[options] |= libc::WNOHANG as usize;
    if is_waitid && args[2] == 0 {
        args[2] = &raw mut own_info as usize;
    }
    // SAFETY: the caller's promise; `waitid` fills its `siginfo_t` whenever it succeeds.
    let attempt = || unsafe {
        let result = syscall(number, &args);
        let has_news =
            result != 0 || (is_waitid && (*(args[2] as *const libc::siginfo_t)).si_pid() != 0);
        has_news.then_some(result)
    };
    let mut result = attempt();
    if result.is_none() {
        if child > 0 {
            engine.world.outside.children.adopt(child)
        } else {
            engine.world.outside.children.discover()
        }
        if !may_block {
            engine.turn(Turn::Poll);
            return 0;
        }
        let block = Block::new(Wait::Child, Key::NONE, Deadline::NONE).rechecked(true);
        let waker = holding(engine, Some(Hold::Child(child)), |engine| {
            engine.block_until(&block, |_| {
                result = attempt();
                result.is_some()
            })
        });
        // The signal may be this very child's, which the kernel would report first.
        if waker == Some(Waker::Signal) {
            return attempt().unwrap_or_else(|| crate::calls::untyped(interrupted(engine, true)));
        }
    }
    engine.descriptors().look_again();
    result.unwrap_or(0)
}

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
#[allow(non_upper_case_globals, unused_variables)]
pub unsafe fn dispatch(
    engine: &mut Handle,
    number: i64,
    args: &Args,
) -> Option<crate::calls::Reply> {
    use crate::calls::number::*;
    use crate::sys::kernel::args;
    let [a, b, c, ..] = *args;
    // SAFETY: the caller's promise.
    let result = unsafe {
        match number {
            SYS_wait4 | SYS_waitid => self::wait(engine, number, args),
            SYS_fork | SYS_vfork => self::fork(engine, SYS_clone, &args!(SIGCHLD)),
            SYS_clone | SYS_clone3 => self::fork(engine, number, args),
            _ => return None,
        }
    };
    Some(crate::calls::typed(result))
}
