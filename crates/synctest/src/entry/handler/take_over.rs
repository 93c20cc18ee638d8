//! A real system call that the watchdog has found waiting, and that its signal has interrupted.

use super::behind_gate;
use super::repeating::{self, SYS_IO_PGETEVENTS};
use crate::calls::args::decode;
use crate::calls::{self, Reply, Stop, futex, serve};
use crate::engine::carrier::Blocked;
use crate::engine::carrier::watchdog::{LOCK_LIMIT, give_up};
use crate::engine::running::sit_out_unseen_call;
use crate::engine::{Carrier, Handle, with_engine};
use crate::report::Cause;
use crate::sys::arch::{INLINE_CALLS_NEED, Interrupted, SystemCall};
use crate::sys::kernel::{self, error};
use crate::sys::objects::Objects;
use crate::sys::{actions, traps};

/// Makes a call that blocked out of sight again, this time in the bubble.
pub fn take_over(carrier: &Carrier, blocked: &Blocked, interrupted: &mut Interrupted<'_>) {
    let (pc, done) = (interrupted.pc(), *interrupted.result());
    if let Some(seen) = blocked.call
        && seen.pc == pc
        && interrupted.has_later_args(&seen.args)
        && repeating::may_be_short(&seen, done)
    {
        behind_gate(|| actions::allow_pokes(true));
        // SAFETY: the program has made this call, and answers for its arguments.
        *interrupted.result() = unsafe { repeating::finish(&seen, done) };
        return;
    }
    let Some(call) = interrupted_call(carrier, blocked, interrupted) else { return };
    let (began, may_restart) = (behind_gate(kernel::real_now), pc != call.pc);
    // SAFETY: the program has made this call, and answers for its arguments.
    let reply = serve(false, |handle| unsafe { make(handle, &call, blocked.waited, may_restart) });
    let result = match reply {
        Ok(value) => value as isize,
        Err(Stop::Failed(errno)) => error(errno),
        Err(_) => {
            let is_engines = Carrier::current().is_some() && !carrier.is_gate_open();
            if is_engines && call.number == libc::SYS_futex && blocked.waited >= LOCK_LIMIT {
                give_up(carrier.is_reporting());
            }
            // SAFETY: as above.
            return unsafe { repeat(call, began, interrupted) };
        }
    };
    interrupted.set_pc(call.pc);
    *interrupted.result() = result as i64;
}

/// The signal was for another thread, so a call that it has made fail goes on.
pub fn undo_interruption(carrier: &Carrier, interrupted: &mut Interrupted<'_>) {
    if has_failed(interrupted)
        && let Some(call) = failed_call(carrier, interrupted)
    {
        // SAFETY: the program has made this call, and answers for its arguments.
        unsafe { repeat(call, behind_gate(kernel::real_now), interrupted) };
    }
}

/// Has the thread go on with a call that was interrupted at the real time `at`.
///
/// # Safety
/// The call is sound with its arguments.
unsafe fn repeat(call: SystemCall, at: u64, interrupted: &mut Interrupted<'_>) {
    // SAFETY: the caller's promise.
    let call = unsafe { repeating::with_time_left(call, at) };
    if let Some(carrier) = Carrier::current() {
        carrier.note_forwarded(call.number, &call.args);
    }
    interrupted.repeat_call(&call);
}

fn has_failed(interrupted: &mut Interrupted<'_>) -> bool {
    *interrupted.result() == error(libc::EINTR) as i64 && interrupted.is_past_syscall()
}

/// Which call that was, if it can be told without the watchdog.
fn failed_call(carrier: &Carrier, interrupted: &mut Interrupted<'_>) -> Option<SystemCall> {
    let ((number, args), pc) = (carrier.forwarded(), interrupted.pc());
    let call = behind_gate(|| interrupted.finished_call());
    call.or_else(|| interrupted.has_args(&args).then_some(SystemCall { number, args, pc }))
}

/// The call that the signal has interrupted, if any. The one that the watchdog saw may have ended.
fn interrupted_call(
    carrier: &Carrier,
    blocked: &Blocked,
    interrupted: &mut Interrupted<'_>,
) -> Option<SystemCall> {
    // Valgrind makes the call from its own code, so the place is taken from the thread.
    let (pc, seen) =
        (interrupted.pc(), blocked.call.filter(|seen| interrupted.has_args(&seen.args)));
    if !has_failed(interrupted) {
        let is_seen = |call: &SystemCall| seen.is_some_and(|seen| seen.number == call.number);
        return interrupted
            .restarting_call()
            .filter(|call| blocked.call.is_none() || is_seen(call));
    }
    if let Some(seen) = seen {
        return Some(SystemCall { pc, ..seen });
    }
    let call = failed_call(carrier, interrupted);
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
unsafe fn make(handle: &mut Handle, call: &SystemCall, waited: u64, may_restart: bool) -> Reply {
    let &SystemCall { number, ref args, pc } = call;
    let traps_calls = Carrier::current().is_some_and(Carrier::traps_calls);
    if !traps_calls && !Objects::get().is_system_code(pc) && !*traps::UNDER_VALGRIND {
        refuse(handle, "an inline system call", INLINE_CALLS_NEED);
    }
    actions::allow_pokes(true);
    handle.descriptors().forget_closed_sockets();
    // SAFETY: the caller's promise.
    let reply = unsafe {
        match number {
            libc::SYS_futex => futex::take_over(handle, args),
            libc::SYS_openat => {
                decode!(calls::io::fifos::open(handle, args[0], args[1], args[2], args[3]))
            }
            _ => calls::dispatch(handle, number, args),
        }
    };
    if reply != Err(Stop::Forward) {
        return reply;
    }
    if sit_out_unseen_call(handle, pc, waited) {
        let thread = handle.model().number();
        handle.fail(Cause::UnseenCall(thread, name_of(number)));
    }
    // Another thread may have sent this one a signal meanwhile.
    if handle.signals().fails_call(may_restart) { Err(Stop::Failed(libc::EINTR)) } else { reply }
}

/// The name of any call that can wait without end.
fn name_of(number: i64) -> String {
    macro_rules! names {
        ($($name:ident)*) => { [$((calls::number::$name, &stringify!($name)[4..])),*] };
    }
    /// The libc crate lacks these.
    const NEWER: [(i64, &str); 3] =
        [(SYS_IO_PGETEVENTS, "io_pgetevents"), (449, "futex_waitv"), (455, "futex_wait")];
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
