//! A workload under `run`, or with the argument `outside`, in no bubble but with synctest linked.

use std::time::Duration;
use workloads::Job;

/// A time limit takes the place of the limit on jumps.
const TWO_CENTURIES: Duration = Duration::from_secs(200 * 365 * 86_400);

fn main() {
    let job = Job::from_env();
    if std::env::args().nth(1).is_some_and(|argument| argument == "outside") {
        job.run();
    } else if job.name == "empty" {
        job.repeat(|ops| (0..ops).for_each(|_| synctest::run(|| ())));
    } else {
        synctest::Bubble::new().time_limit(TWO_CENTURIES).run(|| linked::run(&job));
    }
}
