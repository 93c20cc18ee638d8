//! Prepares a process so that a bubble can run in it with no system call that leaves a trace.

use super::bubble::start;
use crate::config::Config;
use crate::engine::carrier::Carrier;
use crate::engine::core::{Handle, Process, living, stop};
use crate::sys::attributes::Attributes;
use crate::sys::lender::Lender;
use crate::sys::observing::{Activity, activity_of};
use crate::sys::rewinding::{self, Mark};
use crate::sys::{arch, kernel, std_threads, tls};

/// The most lenders that are started beforehand.
pub const MOST_LENDERS: u32 = 120;
/// The stack that std gives a thread, unless `RUST_MIN_STACK` says otherwise.
const USUAL_STACK: usize = 2 << 20;

/// Starts the watchdog and `lenders` lenders, and [marks](rewinding::mark) the process. It returns
/// again each time that the process is rewound. `None` if it cannot be.
///
/// # Safety
/// The caller is the only thread of the process, and is in no bubble.
pub unsafe fn mark(config: &Config, lenders: u32) -> Option<Mark> {
    std_threads::learn();
    let mut handle = start(config, Process::Own, 0, None);
    stop(&mut handle);
    let selector = handle.carrier.selector()?;
    let size = std::env::var("RUST_MIN_STACK").ok().and_then(|size| size.parse().ok());
    let attributes = Attributes::detached_with_stack(size.unwrap_or(USUAL_STACK));
    for _ in 0..lenders.min(MOST_LENDERS) {
        let (fit, lender) = (attributes.fit()?, parked_lender(&attributes)?);
        handle.threads.add_spare_lender(fit, lender);
    }
    let lasting = handle.carrier.lasting_memory()?;
    // SAFETY: the lenders are parked, and the watchdog writes only to what is to last.
    unsafe { rewinding::mark(&lasting, selector) }
}

/// A lender that has its arena of malloc's, and that writes to no memory until it is given an order.
fn parked_lender(attributes: &Attributes) -> Option<Lender> {
    let lender = Lender::start(attributes, |create| create()).ok()?;
    loop {
        match activity_of(lender.thread_id()) {
            Activity::Waiting(_) => break,
            Activity::Unknown => return None,
            _ => kernel::give_way(),
        }
    }
    // SAFETY: the lender is parked, and the block is freed once.
    unsafe {
        let allocate = || libc::free(std::hint::black_box(libc::malloc(1)));
        arch::as_thread(tls::thread_pointer_of(lender.pthread()), allocate);
    }
    Some(lender)
}

/// The most threads that the calling thread's last bubble had at once, and whether any is left over.
pub fn census() -> (u32, bool) {
    let Some(carrier) = Carrier::own() else { return (0, false) };
    // SAFETY: the carrier is this kernel thread's, and its gate is closed between bubbles.
    let handle = unsafe { Handle::of(carrier) };
    (handle.threads.newest(), living(&handle).next().is_some())
}
