//! Fails a test for a reason of synctest's own, which must never satisfy `should_panic`.
//!
//! A panic fails only the calling test, so it is used wherever libtest says that it cannot make a
//! test pass. Elsewhere the process ends. Misuse of the interface is an ordinary panic, and does
//! not come here.

use super::protocol::{Stage, Status};
use super::{ambient, files, launch, libtest};
use std::thread;

/// Fails the calling test with `report`.
#[cold]
#[track_caller]
pub fn test(report: &str) -> ! {
    if libtest::may_accept_panic(&thread::current()) {
        process(&format!(
            "{report}\n\nThe process ends, since a panic could satisfy `should_panic`."
        ));
    }
    tell_launchers(report);
    panic!("{report}")
}

/// Prints `report` past output capture, and ends the process as a failed test would.
pub fn process(report: &str) -> ! {
    tell_launchers(report);
    files::say(libc::STDERR_FILENO, format_args!("\n{report}"));
    std::process::exit(libtest::FAILED)
}

/// rustdoc takes any failure for the panic that a doctest expects, so only a launcher can tell.
fn tell_launchers(report: &str) {
    let inner_failure = Some(report.to_owned());
    ambient::note(|status| status.inner_failure.clone_from(&inner_failure));
    if let Some(file) = &*launch::RERUN_STATUS {
        let _ = Status { inner_failure, ..Status::at(Stage::Started) }.send(file);
    }
}
