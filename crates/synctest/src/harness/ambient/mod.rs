//! The bubble that `cargo synctest` and `synctest run` put around a whole program.
//!
//! The command preloads this crate as a shared library and names a file of [`Orders`] in a
//! [`Ticket`] in the environment. Before `main`, the copy of synctest that comes first in the
//! process takes both out of the environment, so that children run untouched, and starts the
//! bubble. An exec puts them back. The program reports in a [`Status`] file.

mod end;
mod environment;
mod exec;
mod orders;
mod pairs;
pub mod program;
mod start;
mod status;
mod totals;

pub use end::{FAILED, REFUSED, before_exit};
pub use environment::{Strings, Ticket, current as current_environment};
pub use exec::carry_over;
pub use orders::Orders;
pub use status::{Stage, Status};
pub use totals::{Totals, count};

use crate::config::Config;
use std::path::PathBuf;
use std::sync::OnceLock;

/// What the process keeps about its ambient bubble.
struct Ambient {
    pid: u32,
    identity: [u32; 4],
    ticket: Ticket,
    orders: Orders,
    config: Config,
    trace: Option<PathBuf>,
}

static AMBIENT: OnceLock<Ambient> = OnceLock::new();

impl Ambient {
    /// A forked child has a copy of the static, and is outside the bubble.
    fn of_this_process() -> Option<&'static Self> {
        AMBIENT.get().filter(|ambient| ambient.pid == std::process::id())
    }
}

/// The process's real and effective user and group.
fn identity() -> [u32; 4] {
    // SAFETY: these calls take nothing and cannot fail.
    unsafe { [libc::getuid(), libc::geteuid(), libc::getgid(), libc::getegid()] }
}

/// The descriptor that takes notices past a command's capture of the program's output.
#[inline]
pub fn notices() -> i32 {
    AMBIENT.get().map_or(libc::STDERR_FILENO, |ambient| ambient.config.notices)
}
