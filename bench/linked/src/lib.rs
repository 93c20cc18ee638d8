//! The part that the program and the test share.

use workloads::{Job, threads};

/// Runs a job in the calling thread's bubble.
pub fn run(job: &Job) {
    match job.name.as_str() {
        "wait" => job.repeat(|ops| threads::wait(ops, synctest::wait)),
        _ => job.run(),
    }
}
