//! Going on with a call that a poke has interrupted, and that the bubble cannot make itself.
//!
//! Most calls can simply be made again. Those here would start their timeout afresh, or have
//! returned what they had done so far.
#![allow(non_upper_case_globals)]

use super::behind_gate;
use crate::model::{NEVER, Stamp};
use crate::sys::arch::SystemCall;
use crate::sys::kernel;
use crate::sys::next::next;
use libc::{SYS_io_getevents, SYS_io_uring_enter, SYS_semtimedop};
use std::cell::Cell;

/// The libc crate lacks it.
pub const SYS_IO_PGETEVENTS: i64 = if cfg!(target_arch = "x86_64") { 333 } else { 292 };
/// The size of `struct io_event`.
const EVENT_SIZE: usize = 32;

/// The flags of io_uring_enter(2).
const ENTER_GETEVENTS: usize = 1;
const ENTER_EXT_ARG: usize = 1 << 3;
const ENTER_ABS_TIMER: usize = 1 << 5;
const ENTER_EXT_ARG_REG: usize = 1 << 6;

thread_local! {
    /// When the timeout of the thread's call ends in real time, and what the call is told is left.
    static END: Cell<u64> = const { Cell::new(NEVER) };
    static LEFT: Cell<Stamp> = const { Cell::new(Stamp { seconds: 0, nanos: 0 }) };
    /// A `struct io_uring_getevents_arg`, whose last word points to the timeout.
    static RING_ARGUMENT: Cell<[usize; 3]> = const { Cell::new([0; 3]) };
}

/// The call to make in place of `call`, which was interrupted at the real time `at`. These calls
/// come from functions of libc that have no more use for the argument that changes.
///
/// # Safety
/// The call is sound with its arguments.
pub unsafe fn with_time_left(mut call: SystemCall, at: u64) -> SystemCall {
    const FORM: usize = ENTER_EXT_ARG | ENTER_ABS_TIMER | ENTER_EXT_ARG_REG;
    let args = &mut call.args;
    // SAFETY: the caller's promise, and the kernel has read each of these before it waited.
    unsafe {
        match call.number {
            SYS_semtimedop => args[3] = time_left(args[3], at),
            SYS_io_getevents | SYS_IO_PGETEVENTS => args[4] = time_left(args[4], at),
            SYS_io_uring_enter if args[3] & FORM == ENTER_EXT_ARG && args[4] != 0 => {
                let [mask, sizes, timeout] = (args[4] as *const [usize; 3]).read_unaligned();
                RING_ARGUMENT.set([mask, sizes, time_left(timeout, at)]);
                args[4] = RING_ARGUMENT.with(Cell::as_ptr) as usize;
            }
            _ => {}
        }
    }
    call
}

/// # Safety
/// `timeout` is null or points to a `timespec`.
unsafe fn time_left(timeout: usize, at: u64) -> usize {
    let left = LEFT.with(Cell::as_ptr) as usize;
    if timeout == 0 {
        return 0;
    }
    if timeout != left {
        // SAFETY: the caller's promise.
        END.set(at.saturating_add(unsafe { (timeout as *const Stamp).read_unaligned() }.span()));
    }
    LEFT.set(Stamp::from_nanos(END.get().saturating_sub(behind_gate(kernel::real_now))));
    left
}

/// Whether `call` may have returned `done` only because of a signal.
pub fn may_be_short(call: &SystemCall, done: i64) -> bool {
    let [_, wanted, completions, flags, ..] = call.args;
    match call.number {
        SYS_io_getevents | SYS_IO_PGETEVENTS => (1..wanted as i64).contains(&done),
        SYS_io_uring_enter => {
            let waits = flags & ENTER_GETEVENTS != 0 && completions as u32 != 0;
            waits && done > 0 && done == i64::from(wanted as u32)
        }
        _ => false,
    }
}

/// Makes the rest of such a call, in calls that cannot be short themselves. Returns the whole result.
///
/// # Safety
/// The call is sound with its arguments, and [`may_be_short`].
pub unsafe fn finish(call: &SystemCall, mut done: i64) -> i64 {
    let (number, began) = (call.number, behind_gate(kernel::real_now));
    // SAFETY: the caller's promise. Each call fills only the part of the buffer that is left.
    unsafe {
        if number == SYS_io_uring_enter {
            let [ring, _, completions, flags, argument, size] = call.args;
            next!(syscall(number, ring, 0, completions, flags, argument, size) -> isize);
            return done;
        }
        let mut rest = *call;
        while done < call.args[1] as i64 {
            rest = with_time_left(rest, began);
            let [context, _, room, events, timeout, mask] = rest.args;
            let (room, events) = (room - done as usize, events + done as usize * EVENT_SIZE);
            match next!(syscall(number, context, 1, room, events, timeout, mask) -> i64) {
                more @ 1.. => done += more,
                _ => break,
            }
        }
    }
    done
}
