//! The part that the program and the test share.

mod network;

use workloads::{Job, threads};

/// Runs a job in the calling thread's bubble.
pub fn run(job: &Job) {
    match job.name.as_str() {
        "wait" => job.repeat(|ops| threads::wait(ops, synctest::wait)),
        "far-requests" | "rare-requests" | "near-requests" => network::requests(job),
        "connections" => network::connections(job),
        "bulk" => network::bulk(job),
        "datagrams" => network::datagrams(job),
        "ring" => network::ring(job),
        "ring-of-sockets" => network::ring_of_sockets(job),
        _ => job.run(),
    }
}
