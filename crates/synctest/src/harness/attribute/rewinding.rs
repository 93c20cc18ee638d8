//! Runs one schedule after another in a fork, which is [rewound](crate::sys::rewinding) between them.

use super::verdict::Verdict;
use super::{Test, child};
use crate::config::Config;
use crate::engine::rewinding as engine;
use crate::harness::protocol::{Stage, Status};
use crate::harness::search::server::{Progress, Request, receive, send};
use crate::sys::rewinding::{self, Mark};
use std::fs::File;
use std::io;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;

/// A thread that has no lender ready takes a system call to start. This many are ready at first.
const FEWEST_LENDERS: u32 = 6;

// SAFETY: this matches the Itanium C++ ABI, section 3.3.6.
unsafe extern "C" {
    /// With null, it runs each of the handlers that `exit` would, and forgets them.
    fn __cxa_finalize(object: *const ());
}

/// Returns the status of the first schedule that fails, or after which the process cannot be rewound.
pub fn run(
    test: &Test<'_>,
    config: &Config,
    socket: &File,
    progress: &Progress,
) -> io::Result<Status> {
    let lenders = progress.threads.load(Relaxed).max(FEWEST_LENDERS);
    // SAFETY: this is a fork's only thread, and what is to outlive a schedule is in `progress`.
    let mark = unsafe { engine::mark(config, lenders) };
    let seed = progress.first.load(Relaxed).wrapping_add(progress.passed.load(Relaxed));
    let status = child::run_body(test, &Config { seed, ..*config });

    let (threads, has_leftovers) = engine::census();
    if threads > lenders {
        progress.threads.store(threads + threads / 2, Relaxed);
        progress.is_promising.store(lenders < engine::MOST_LENDERS, Relaxed);
    }
    // Only a process that ends tells the search why it was not patched in full.
    if status.totals.shortfall.is_some() && !progress.has_told_shortfall.swap(true, Relaxed) {
        return Ok(status);
    }
    // Exit handlers may wait for leftovers, so they would have to run in the bubble.
    let Some(mark) = mark.filter(|_| !has_leftovers && rewinding::is_possible()) else {
        return Ok(status);
    };
    let passes =
        || Verdict::on_status(ExitStatus::default(), status.clone()).passes(test.should_panic);
    if !(matches!((&status.stage, test.should_panic), (Stage::Ended, None)) || passes()) {
        return Ok(status);
    }
    // SAFETY: the test is over, and the process either exits or is rewound next.
    unsafe { __cxa_finalize(std::ptr::null()) };
    if !rewinding::is_possible() {
        return Ok(status);
    }
    progress.is_promising.store(true, Relaxed);
    progress.has_chosen.fetch_or(status.totals.has_chosen, Relaxed);
    if progress.passed.fetch_add(1, Relaxed) + 1 == progress.count.load(Relaxed) {
        take_next_request(&mark, socket, progress)?;
    }
    // SAFETY: the bubble has ended, and each of its threads.
    unsafe { mark.rewind() }
}

fn take_next_request(mark: &Mark, socket: &File, progress: &Progress) -> io::Result<()> {
    let request: Request = mark
        .unwatched(|| send(socket, &progress.take_answer(None)).and_then(|()| receive(socket)))?;
    progress.first.store(request.trial.seed, Relaxed);
    progress.count.store(request.count.ok_or(io::ErrorKind::InvalidData)?, Relaxed);
    Ok(())
}
