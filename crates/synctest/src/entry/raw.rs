//! System calls that come by number: through `syscall`, or from a trap.

use super::{is_in_bubble, replace, to_libc};
use crate::calls::{self, Stop, futex, serve};
use crate::engine::io::{note_close, note_epoll_change};
use crate::engine::{Carrier, IDENTIFY, identify};
use crate::sys::arch::Args;
use crate::sys::next::next;
use crate::sys::traps;

/// Makes the call as the bubble has it, or else for real, and gives libc's form of the result.
#[inline(never)]
pub unsafe fn by_number(number: i64, args: &Args) -> isize {
    // SAFETY: the program has made this call, and answers for its arguments.
    unsafe {
        // A sanitizer makes inline calls on its own locks, which it also takes on lenders.
        let is_virtual = is_in_bubble() && !(cfg!(sanitizer) && number == libc::SYS_futex);
        if is_virtual && let Some(child) = super::processes::fork_by_number(number, args) {
            return child;
        }
        let reply = if is_virtual { calls::call(number, args, false) } else { Err(Stop::Forward) };
        to_libc!(reply, for_real(number, args))
    }
}

#[inline(never)]
unsafe fn for_real(number: i64, args: &Args) -> isize {
    if let Some(carrier) = Carrier::current() {
        carrier.note_forwarded(number, args);
    }
    // SAFETY: the program has made this call, and answers for its arguments.
    unsafe {
        let &[a, b, c, d, e, f] = args;
        let real = || next!(syscall(number, a, b, c, d, e, f) -> isize);
        match number {
            libc::SYS_futex => return futex::outside(args, real),
            _ if futex::is_futex2(number) => return futex::outside2(number, args, real),
            _ if calls::timers::sets_timer(number) => return calls::timers::set_real(number, real),
            libc::SYS_close => note_close(a as i32),
            libc::SYS_epoll_ctl if !is_in_bubble() => note_epoll_change(a as i32),
            libc::SYS_clone | libc::SYS_clone3 | libc::SYS_rt_sigprocmask if !is_in_bubble() => {
                traps::release_counter()
            }
            libc::SYS_execve if is_in_bubble() => {
                return libc::execve(a as _, b as _, c as _) as isize;
            }
            libc::SYS_execveat if is_in_bubble() => return super::exec::execveat(a, b, c, d, e),
            libc::SYS_execve | libc::SYS_execveat => return crate::engine::replacing_program(real),
            libc::SYS_exit_group if is_in_bubble() => libc::_exit(a as i32),
            libc::SYS_exit if is_in_bubble() => crate::engine::exit_thread(0),
            IDENTIFY => return identify(a) as isize,
            _ => {}
        }
        real()
    }
}

replace! {
    fn syscall(number, a, b, c, d, e, f) {
        // Nearly every call by this route is a futex, which goes straight to its handler.
        if number as i64 == libc::SYS_futex {
            // The last is 32 bits wide. To read more than the caller has just stored would stall the CPU.
            let args = [a, b, c, d, e, f as u32 as usize];
            let reply = serve(false, |handle| futex::futex(handle, &args, false));
            return to_libc!(reply, for_real(libc::SYS_futex, &args));
        }
        by_number(number as i64, &[a, b, c, d, e, f])
    }
}
