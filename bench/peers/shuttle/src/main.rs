//! `peer TEST SCHEDULER SEED COUNT` runs up to that many schedules. It prints the number of the one
//! that fails, or 0, or `unknown` for a test that shuttle cannot express.

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, FailurePersistence, Runner};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, panic, process};

include!(concat!(env!("OUT_DIR"), "/tests.rs"));

/// No bug here but the five philosophers needs more orderings than this.
const DEPTH: usize = 3;

fn main() {
    static SCHEDULES: AtomicU64 = AtomicU64::new(0);
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [name, scheduler, seed, count] = &arguments[..] else { panic!("expected four arguments") };
    let (seed, count) = (seed.parse().unwrap(), count.parse().unwrap());
    let Some(&(_, test)) = TESTS.iter().find(|(known, _)| known == name) else {
        return println!("unknown");
    };
    panic::set_hook(Box::new(|_| {
        println!("{}", SCHEDULES.load(Relaxed));
        process::exit(0)
    }));
    let counted = move || {
        SCHEDULES.fetch_add(1, Relaxed);
        test()
    };
    let mut config = Config::new();
    (config.failure_persistence, config.silence_warnings) = (FailurePersistence::None, true);
    match scheduler.as_str() {
        "pct" => Runner::new(PctScheduler::new_from_seed(seed, DEPTH, count), config).run(counted),
        _ => Runner::new(RandomScheduler::new_from_seed(seed, count), config).run(counted),
    };
    println!("0");
}
