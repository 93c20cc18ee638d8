//! Sleeping tasks on tokio's paused clock.

fn main() {
    let job = workloads::Job::from_env();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().start_paused(true).build().unwrap();
    runtime.block_on(workloads::tasks::sleepers(job.size, job.ops));
}
