//! An `openat` that a lender makes for a thread of the bubble, so that it can wait in the kernel.
//!
//! An open that waits for the other end of a FIFO already counts as an end, and it is woken even by
//! one that closes again at once. No call that does not block can stand in for that.

use super::actions::POKE;
use super::kernel::{self, error, raw};
use super::lender::Lender;
use super::net::Owned;
use super::tasks::{self, Activity};
use super::{io, signals, traps};
use std::ffi::CStr;
use std::sync::atomic::{AtomicIsize, AtomicU8, Ordering::SeqCst};

/// It lies on the lender's stack, since the thread that waits may never run again.
struct Request {
    folder: i32,
    flags: i32,
    mode: u32,
    path: [AtomicU8; libc::PATH_MAX as usize],
    result: AtomicIsize,
}

pub struct Opening {
    lender: Lender,
    request: *const Request,
}

fn make(request: &Request) {
    let Request { folder, flags, mode, path, result } = request;
    // SAFETY: the path ends in NUL.
    result.store(unsafe { raw!(SYS_openat, *folder, path.as_ptr(), *flags, *mode) }, SeqCst);
}

impl Opening {
    /// Returns once the call has ended or is waiting. The lender comes back if `/proc` cannot show that.
    ///
    /// # Safety
    /// The lender has never had a thread.
    pub unsafe fn start(
        lender: Lender,
        (folder, path): (i32, &CStr),
        flags: i32,
        mode: u32,
    ) -> Result<Self, Lender> {
        // The call takes the lowest free number, so this descriptor must not have that.
        let state = tasks::open_state(lender.thread_id());
        let moved = Owned(io::duplicate(state.0, state.0 + 1));
        drop(state);
        if moved.0 < 0 {
            return Err(lender);
        }
        let bytes = path.to_bytes();
        let path = std::array::from_fn(|at| AtomicU8::new(bytes.get(at).copied().unwrap_or(0)));
        let request = Request { folder, flags, mode, path, result: AtomicIsize::new(0) };
        // SAFETY: the caller's promise.
        let request = unsafe { lender.run(request, make) };
        let opening = Self { lender, request };
        opening.settle(|| tasks::read_state(moved.0));
        Ok(opening)
    }

    /// Whether the call is still waiting, and nothing has woken it. False if that cannot be seen.
    pub fn is_waiting(&self) -> bool {
        self.settle(|| tasks::state(format_args!("self/task/{}", self.lender.thread_id())))
    }

    fn settle(&self, state: impl Fn() -> Option<u8>) -> bool {
        // Under valgrind a thread also sleeps while another has its turn.
        let is_in_call = || {
            !*traps::UNDER_VALGRIND
                || matches!(
                    tasks::activity(self.lender.thread_id()),
                    Activity::Blocked(libc::SYS_openat, _)
                )
        };
        loop {
            // A wake changes the state at once. The lender sleeps again only after it has parked.
            let Some(state) = state() else { return false };
            if (state == b'S' && is_in_call()) || self.lender.is_parked() {
                return !self.lender.is_parked();
            }
            kernel::give_way();
        }
    }

    /// Stops the call if it is still waiting. Gives back the lender, and the kernel's result if the
    /// call has ended by itself.
    pub fn finish(self) -> (Lender, Option<isize>) {
        // SAFETY: the request lasts as long as the lender, which only reads it.
        let request = unsafe { &*self.request };
        let is_stopped = !self.lender.is_parked();
        if is_stopped {
            // The kernel restarts the call after the signal, and then finds an empty path.
            request.path[0].store(0, SeqCst);
            signals::queue(self.lender.thread_id(), &kernel::signal_info(POKE, libc::SI_QUEUE, 0));
            while !self.lender.is_parked() {
                kernel::give_way();
            }
        }
        let result = request.result.load(SeqCst);
        (self.lender, (!is_stopped || result != error(libc::ENOENT)).then_some(result))
    }
}
