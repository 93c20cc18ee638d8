//! A real system call that the watchdog has found waiting, and that its signal has interrupted.

use crate::calls::{self, Reply, Stop, futex, serve};
use crate::engine::carrier::Blocked;
use crate::engine::carrier::watchdog::{LOCK_LIMIT, UNSEEN_LIMIT, give_up};
use crate::engine::running::sit_out_unseen_call;
use crate::engine::{Carrier, Handle, with_engine};
use crate::report::Cause;
use crate::sys::arch::{INLINE_CALLS_NEED, Interrupted, SYSCALL_LENGTH, SystemCall};
use crate::sys::kernel::error;
use crate::sys::objects::Objects;
use crate::sys::{actions, tls, traps};

/// Makes a call that blocked out of sight again, this time in the bubble.
pub fn take_over(carrier: &Carrier, blocked: &Blocked, interrupted: &mut Interrupted<'_>) {
    let Some(call) = interrupted_call(carrier, blocked, interrupted) else { return };
    // SAFETY: the program has made this call, and answers for its arguments.
    let reply = serve(false, |handle| unsafe { make(handle, &call, blocked.waited) });
    let result = match reply {
        Ok(value) => value as isize,
        Err(Stop::Failed(errno)) => error(errno),
        Err(_) => {
            let is_engines = Carrier::current().is_some() && !carrier.is_gate_open();
            if is_engines && call.number == libc::SYS_futex && blocked.waited >= LOCK_LIMIT {
                give_up(carrier.is_reporting());
            }
            if let Some(carrier) = Carrier::current() {
                carrier.note_forwarded(call.number, &call.args);
            }
            return interrupted.repeat_call(call.pc, call.number, &call.args);
        }
    };
    interrupted.set_pc(call.pc);
    *interrupted.result() = result as i64;
}

/// The call that the signal has interrupted, if any. The one that the watchdog saw may have ended.
fn interrupted_call(
    carrier: &Carrier,
    blocked: &Blocked,
    interrupted: &mut Interrupted<'_>,
) -> Option<SystemCall> {
    let pc = interrupted.pc();
    let has_failed = *interrupted.result() == error(libc::EINTR) as i64;
    if let Some(seen) = blocked.call.filter(|seen| interrupted.has_args(&seen.args))
        && (pc == seen.pc - SYSCALL_LENGTH || (pc == seen.pc && has_failed))
    {
        return Some(seen);
    }
    if !has_failed || !interrupted.is_past_syscall() {
        return interrupted.restarting_call().filter(|_| blocked.call.is_none());
    }
    let (number, args) = carrier.forwarded();
    let call = interrupted.finished_call();
    let call =
        call.or_else(|| interrupted.has_args(&args).then_some(SystemCall { number, args, pc }));
    if call.is_none() && blocked.call.is_none() {
        with_engine(|handle| {
            let needs = "a dumpable process with /proc mounted";
            refuse(handle, "a timed wait inside libc", needs);
        });
    }
    call
}

fn refuse(handle: &mut Handle, what: &'static str, needs: &'static str) {
    let thread = handle.model().number();
    handle.fail(Cause::Unsupported { thread, what, needs });
}

/// # Safety
/// The call is sound with its arguments.
unsafe fn make(handle: &mut Handle, call: &SystemCall, waited: u64) -> Reply {
    let &SystemCall { number, ref args, pc } = call;
    let traps_calls = Carrier::current().is_some_and(Carrier::traps_calls);
    if !traps_calls && !Objects::get().is_system_code(pc) && !*traps::UNDER_VALGRIND {
        refuse(handle, "an inline system call", INLINE_CALLS_NEED);
    }
    if !tls::slots().traps_counter.get() {
        traps::trap_counter();
    }
    actions::allow_pokes(true);
    handle.descriptors().forget_closed_sockets();
    // SAFETY: the caller's promise.
    let reply = unsafe {
        match number {
            libc::SYS_futex => futex::take_over(handle, args),
            libc::SYS_openat => calls::typed(calls::io::fifos::open(handle, args)),
            _ => calls::dispatch(handle, number, args),
        }
    };
    if reply == Err(Stop::Forward) && (sit_out_unseen_call(handle, pc) || waited >= UNSEEN_LIMIT) {
        let thread = handle.model().number();
        handle.fail(Cause::UnseenCall(thread, name_of(number)));
    }
    reply
}

/// The name of any call that can wait without end.
fn name_of(number: i64) -> String {
    macro_rules! names {
        ($($name:ident)*) => { [$((calls::number::$name, &stringify!($name)[4..])),*] };
    }
    /// The libc crate lacks these. The first has another number on each CPU.
    const NEWER: [(i64, &str); 3] = [
        (if cfg!(target_arch = "x86_64") { 333 } else { 292 }, "io_pgetevents"),
        (449, "futex_waitv"),
        (455, "futex_wait"),
    ];
    let names = names!(SYS_io_uring_enter SYS_io_uring_register SYS_io_getevents SYS_io_submit
        SYS_msgrcv SYS_msgsnd SYS_semop SYS_semtimedop SYS_mq_timedreceive SYS_mq_timedsend
        SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_preadv2 SYS_write SYS_writev SYS_pwrite64
        SYS_pwritev SYS_pwritev2 SYS_sendfile SYS_splice SYS_copy_file_range SYS_ioctl SYS_fcntl
        SYS_flock SYS_open SYS_openat SYS_openat2 SYS_open_by_handle_at SYS_truncate SYS_close
        SYS_fsync SYS_getdents64 SYS_newfstatat SYS_statx SYS_connect SYS_futex SYS_clock_nanosleep
        SYS_getrandom SYS_syslog SYS_keyctl SYS_request_key SYS_ptrace SYS_restart_syscall);
    let found = names.iter().chain(&NEWER).find(|&&(known, _)| known == number);
    found.map_or_else(|| format!("system call {number}"), |&(_, name)| name.into())
}
