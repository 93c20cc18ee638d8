//! Sleeping tasks on one turmoil host.

use std::time::Duration;

fn main() -> turmoil::Result {
    let job = workloads::Job::from_env();
    // turmoil steps through time. Its default step of 1 ms would take a thousand for each sleep.
    let mut builder = turmoil::Builder::new();
    builder.tick_duration(workloads::period(0)).simulation_duration(Duration::MAX);
    let mut sim = builder.build();
    sim.client("sleepers", async move {
        workloads::tasks::sleepers(job.size, job.ops).await;
        Ok(())
    });
    sim.run()
}
