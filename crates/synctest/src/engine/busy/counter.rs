//! The CPU's counter, as a bubble's threads read it.

use crate::model::{MILLISECOND, SECOND};
use crate::sys::objects::Objects;
use crate::sys::{arch, kernel, traps};
use std::io::Write;
use std::sync::{Once, OnceLock};

#[derive(Default)]
pub struct Counter {
    /// What it read at the start, and its ticks a second.
    scale: Option<(u64, u64)>,
    /// The clock reads that there had been when it was last read.
    pub reads: u64,
}

/// Reads the real counter on a kernel thread where that traps.
pub fn read_real() -> u64 {
    traps::release_counter();
    let ticks = arch::read_counter();
    traps::trap_counter();
    ticks
}

fn real_frequency() -> u64 {
    static MEASURED: OnceLock<u64> = OnceLock::new();
    *MEASURED.get_or_init(|| {
        // The tightest of several pairs, in case the thread is descheduled during one.
        let sample = || {
            let pairs =
                (0..8).map(|_| (kernel::real_now(), arch::read_counter(), kernel::real_now()));
            pairs.min_by_key(|(before, _, after)| after - before).unwrap_or_default()
        };
        traps::release_counter();
        let first = sample();
        while kernel::real_now() - first.0 < 20 * MILLISECOND {
            kernel::poll_one(-1, 0, 20 * MILLISECOND);
        }
        let last = sample();
        (u128::from(last.1 - first.1) * u128::from(SECOND) / u128::from(last.0 - first.0)) as u64
    })
}

/// Says, once, that a program which reads the counter will get real time from it here.
#[cold]
pub fn warn_if_read(notices: i32) {
    static WARNED: Once = Once::new();
    const WARNING: &str = "synctest: this program has code that reads the CPU's counter, as quanta does, and that code \
        will see real time: trapping it needs prctl(PR_SET_TSC), which this machine refuses\n";
    WARNED.call_once(|| {
        if arch::reads_counter(Objects::get().program_code()) {
            // There is nowhere else to say it if this fails.
            let _ = kernel::Output(notices).write_all(WARNING.as_bytes());
        }
    });
}

fn ticks(span: u64, frequency: u64) -> u64 {
    (u128::from(span) * u128::from(frequency) / u128::from(SECOND)) as u64
}

impl Counter {
    /// What the counter reads at virtual time `now`. Programs calibrate it against the clock once. In
    /// a shared process that may happen outside the bubble, so there it keeps its real rate.
    pub fn ticks_at(&mut self, now: u64, is_shared: bool) -> u64 {
        let (start, frequency) =
            *self.scale.get_or_insert_with(|| match arch::counter_frequency() {
                stated if is_shared => {
                    let frequency = stated.unwrap_or_else(real_frequency);
                    (read_real().wrapping_sub(ticks(now, frequency)), frequency)
                }
                // One tick a nanosecond leaves no rounding in a calibration.
                _ => (1 << 40, arch::choose_frequency(SECOND)),
            });
        start.wrapping_add(ticks(now, frequency))
    }
}
