//! From a system call's number to its handler.
#![allow(non_upper_case_globals)]

use super::args::decode;
use super::io::args::Buffers;
use super::io::{self, epoll, polling, transfer};
use super::number::*;
use super::{
    Reply, Stop, clocks, cpu_time, entropy, futex, machine, processes, signals, thread_state,
    timers,
};
use crate::engine::Handle;
use crate::engine::io::Direction::{In, Out};
use crate::sys::arch::Args;

/// A panic in the engine must not unwind into the program, and this ABI makes it abort.
///
/// # Safety
/// The call is sound with these arguments.
#[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
pub unsafe extern "C" fn dispatch(handle: &mut Handle, number: i64, args: &Args) -> Reply {
    let &[a, b, c, d, ..] = args;
    // SAFETY: the caller's promise, and each handler takes the types of its call.
    unsafe {
        match number {
            SYS_futex => futex::futex(handle, args, false),
            SYS_clock_nanosleep => decode!(clocks::sleep(handle, a, b, c, d)),
            SYS_clock_gettime => decode!(clocks::read_clock(handle, a, b)),
            SYS_sched_yield => clocks::give_way(handle),
            SYS_epoll_wait => epoll::wait(
                handle,
                a as i32,
                epoll::Events::new(b, c),
                polling::milliseconds(d),
                None,
            ),
            SYS_read => transfer::transfer(handle, In, a as i32, Buffers::one(b, c)),
            SYS_write => transfer::transfer(handle, Out, a as i32, Buffers::one(b, c)),
            _ => dispatch_rest(handle, number, args),
        }
    }
}

/// The less common calls. They are apart, because they would enlarge the frame in a debug build.
#[inline(never)]
unsafe fn dispatch_rest(handle: &mut Handle, number: i64, args: &Args) -> Reply {
    type Family = unsafe fn(&mut Handle, i64, &Args) -> Option<Reply>;
    static FAMILIES: [Family; 11] = [
        signals::dispatch,
        thread_state::dispatch,
        io::dispatch,
        clocks::dispatch,
        timers::dispatch,
        futex::dispatch,
        processes::dispatch,
        cpu_time::dispatch,
        machine::dispatch,
        entropy::dispatch,
        super::semaphore_sets::dispatch,
    ];
    let mut index = 0;
    while index < FAMILIES.len() {
        // SAFETY: the caller's promise.
        if let Some(reply) = unsafe { FAMILIES[index](handle, number, args) } {
            return reply;
        }
        index += 1;
    }
    Err(Stop::Forward)
}
