//! Sleeping tasks on one turmoil host, or requests between two.

use std::time::Duration;
use turmoil::net::{TcpListener, TcpStream};
use workloads::{Job, exchange};

fn main() -> turmoil::Result {
    let (job, mut builder) = (Job::from_env(), turmoil::Builder::new());
    builder.simulation_duration(Duration::MAX);
    if job.name == "tasks" { sleepers(job, builder) } else { requests(job, builder) }
}

fn sleepers(job: Job, mut builder: turmoil::Builder) -> turmoil::Result {
    // turmoil steps through time. Its default step of 1 ms would take a thousand for each sleep.
    let mut sim = builder.tick_duration(workloads::period(0)).build();
    sim.client("sleepers", async move {
        workloads::tasks::sleepers(job.size, job.ops).await;
        Ok(())
    });
    sim.run()
}

fn requests(job: Job, mut builder: turmoil::Builder) -> turmoil::Result {
    let latency = exchange::latency(&job);
    let mut sim = builder.min_message_latency(latency).max_message_latency(latency).build();
    sim.host("server", || async {
        exchange::answer(TcpListener::bind(exchange::ANY).await?.accept().await?.0).await;
        Ok(())
    });
    sim.client("client", async move {
        exchange::ask(TcpStream::connect("server:7000").await?, &job, tokio::time::sleep).await;
        Ok(())
    });
    sim.run()
}
