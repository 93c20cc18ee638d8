//! Puts the program in its bubble before `main`.

use super::environment::{self, Ticket};
use super::status::Records;
use super::{AMBIENT, Ambient, Orders, end, identity};
use crate::config::Config;
use crate::engine;
use crate::harness::{addresses, settings};
use std::fs::{self, OpenOptions};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::path::Path;
use std::time::Duration;

/// Far above the descriptors that a program expects to get, and below the usual limit.
const NOTICES_DESCRIPTOR: i32 = 900;

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    let Some(ticket) = Ticket::find() else { return };
    // SAFETY: `getauxval` only reads the process's auxiliary vector.
    let privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    if !privileged && engine::is_first_copy() {
        start(ticket).unwrap_or_else(|reason| end::refuse(&reason));
    }
}

fn start(ticket: Ticket) -> Result<(), String> {
    let file = fs::read(&ticket.orders)
        .map_err(|error| format!("cannot reach the command that started this program: {error}"))?;
    let orders = Orders::decode(&file);
    if ticket.resume.is_none() && orders.only.as_deref().is_some_and(|only| !is_running(only)) {
        return Ok(());
    }
    // SAFETY: `main` has not begun, so the program has no threads that use its environment.
    unsafe { environment::restore(&orders.library) };

    let options = orders.parse_options()?;
    let defaults = settings::config(&options, &orders.name);
    let (start, elapsed) = ticket.resume.unwrap_or((defaults.start, Duration::ZERO));
    let entropy = options.seed.and(defaults.entropy);
    let config = Config { start, entropy, notices: open_notices(&orders.notices), ..defaults };
    if options.seed.is_some() {
        addresses::randomise(true);
    }
    Records::default()
        .with("started", "")
        .append_to(&orders.status)
        .map_err(|error| format!("cannot report to the command: {error}"))?;

    let may_serve = !orders.is_test;
    let (pid, trace) = (std::process::id(), options.trace);
    AMBIENT.get_or_init(|| Ambient { pid, identity: identity(), ticket, orders, config, trace });
    engine::adopt(&config, elapsed, may_serve, &end::fail);
    Ok(())
}

fn is_running(executable: &Path) -> bool {
    executable.canonicalize().is_ok_and(|path| std::env::current_exe().is_ok_and(|own| own == path))
}

fn open_notices(path: &Path) -> i32 {
    let Ok(file) = OpenOptions::new().append(true).open(path) else { return libc::STDERR_FILENO };
    // SAFETY: this duplicates a descriptor that `file` keeps open.
    let high = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, NOTICES_DESCRIPTOR) };
    let notices = if high < 0 { file.into_raw_fd() } else { high };
    engine::protect(notices);
    notices
}
