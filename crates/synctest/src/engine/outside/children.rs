//! The child processes that have not exited.

use super::Outside;
use crate::event::Hold;
use crate::heap::List;
use crate::model::MILLISECOND;
use crate::sys::actions::Action;
use crate::sys::kernel::{self, raw, zeroed};

/// In a shared process any thread may get the `SIGCHLD`, and its handler takes a moment to tell us.
const HANDLER_DELAY: u64 = 50 * MILLISECOND;

#[derive(Default)]
pub struct Children {
    running: List<i32>,
    /// The last to exit and when, while its signal may still be in another thread's hands.
    exited: Option<(i32, u64)>,
}

impl Children {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && matches!(self.exited, None)
    }

    pub fn is_any_running(&self) -> bool {
        self.running.iter().any(|&child| is_running(child))
    }

    pub fn adopt(&mut self, child: i32) {
        if child > 0 && !self.running.contains(&child) {
            self.running.push(child);
        }
    }

    /// Adopts every child of the carrier.
    pub fn discover(&mut self) {
        let mut buffer = [0; 4096];
        let children = kernel::read_proc(format_args!("thread-self/children"), &mut buffer);
        children.split_ascii_whitespace().flat_map(str::parse).for_each(|child| self.adopt(child));
    }
}

/// Looks without reaping. A child that somebody has reaped is not running either.
fn is_running(child: i32) -> bool {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: the call fills the structure, which is plain data.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        raw!(SYS_waitid, libc::P_PID, child, &raw mut info, options) == 0 && info.si_pid() == 0
    }
}

impl Outside {
    #[cold]
    pub(super) fn child_hold(&mut self) -> Option<Hold> {
        let children = &mut self.children;
        while let Some(&child) = children.running.last() {
            if is_running(child) {
                return Some(Hold::Child(child));
            }
            children.running.pop();
            (self.is_stale, self.heard) = (true, true);
            if self.sharing.is_shared && Action::of(libc::SIGCHLD).is_handled() {
                children.exited = Some((child, kernel::real_now()));
            }
        }
        self.is_stale |=
            children.exited.take_if(|(_, at)| kernel::real_now() - *at > HANDLER_DELAY).is_some();
        children.exited.map(|(child, _)| Hold::Child(child))
    }
}
