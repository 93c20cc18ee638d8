//! A real system call that a poke has interrupted.

use crate::calls::{self, FORWARD, futex, in_bubble};
use crate::engine::Carrier;
use crate::engine::carrier::Blocked;
use crate::engine::carrier::watchdog::{LOCK_LIMIT, UNSEEN_LIMIT, give_up};
use crate::engine::running::sit_out_unseen_call;
use crate::report::Cause;
use crate::sys::arch::{INLINE_CALLS_NEED, Interrupted, SYSCALL_LENGTH};
use crate::sys::kernel::error;
use crate::sys::objects::Objects;
use crate::sys::{actions, tls, traps};

/// The watchdog found the thread running, but it has since blocked in a call that the signal has
/// made fail. Returns whether that call will be made again.
pub fn undo_interruption(carrier: &Carrier, interrupted: &mut Interrupted<'_>) -> bool {
    let (number, args) = carrier.forwarded.get();
    let has_failed = interrupted.is_past_syscall()
        && *interrupted.result() == error(libc::EINTR) as i64
        && interrupted.has_args(&args);
    if has_failed {
        interrupted.repeat_call(interrupted.pc(), number, &args);
    }
    has_failed
}

/// Makes a call that blocked out of sight again, this time in the bubble.
pub fn take_over(blocked: &Blocked, interrupted: &mut Interrupted<'_>) {
    let &Blocked { number, ref args, pc, waited } = blocked;
    let will_restart = interrupted.pc() == pc - SYSCALL_LENGTH;
    let has_failed = interrupted.pc() == pc && *interrupted.result() == error(libc::EINTR) as i64;
    if !(will_restart || has_failed) || !interrupted.has_args(args) {
        Carrier::current().map(|carrier| undo_interruption(carrier, interrupted));
        return;
    }
    // SAFETY: the program has made this call, and answers for its arguments.
    let result = in_bubble(false, |engine| unsafe {
        let thread = engine.model.number();
        if !engine.carrier.traps_calls()
            && !Objects::get().is_system_code(pc)
            && !*traps::UNDER_VALGRIND
        {
            engine.fail(Cause::Unsupported {
                thread,
                what: "an inline system call",
                needs: INLINE_CALLS_NEED,
            });
        }
        if !tls::slots().traps_counter.get() {
            traps::trap_counter();
        }
        actions::allow_pokes(true);
        engine.world.descriptors.forget_closed_sockets();
        let result = match number {
            libc::SYS_futex => futex::take_over(engine, args),
            libc::SYS_openat => calls::io::fifos::open(engine, args),
            _ => calls::untyped(calls::dispatch(engine, number, args)),
        };
        if result == FORWARD && (sit_out_unseen_call(engine, pc) || waited >= UNSEEN_LIMIT) {
            engine.fail(Cause::UnseenCall(thread, name_of(number)));
        }
        result
    });
    if let (FORWARD, libc::SYS_futex, LOCK_LIMIT.., Some(carrier)) =
        (result, number, waited, Carrier::current())
    {
        give_up(carrier.is_reporting());
    }
    if result == FORWARD {
        Carrier::current().into_iter().for_each(|carrier| carrier.forwarded.set((number, *args)));
        interrupted.repeat_call(pc, number, args);
    } else {
        interrupted.set_pc(pc);
        *interrupted.result() = result as i64;
    }
}

fn name_of(number: i64) -> String {
    macro_rules! names {
        ($($name:ident)*) => { [$((libc::$name, &stringify!($name)[4..])),*] };
    }
    let names = names!(SYS_io_uring_enter SYS_io_getevents SYS_msgrcv SYS_msgsnd SYS_semop SYS_semtimedop
        SYS_ioctl SYS_read SYS_write SYS_openat SYS_clock_nanosleep);
    names
        .iter()
        .find(|&&(known, _)| known == number)
        .map_or_else(|| format!("system call {number}"), |&(_, name)| name.into())
}
