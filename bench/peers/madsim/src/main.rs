//! Sleeping tasks, or requests between two nodes, on madsim's own executor.

use madsim::net::{TcpListener, TcpStream};
use std::time::Duration;
use workloads::{Job, exchange, period, share};

fn main() {
    let job = Job::from_env();
    if job.name == "tasks" { sleepers(job) } else { requests(job) }
}

fn requests(job: Job) {
    let (mut config, latency) = (madsim::Config::default(), exchange::latency(&job));
    config.net.send_latency = latency..latency + Duration::from_nanos(1);
    let runtime = madsim::runtime::Runtime::with_seed_and_config(0, config);
    let [server, client] =
        [1, 2].map(|last| runtime.create_node().ip([10, 0, 0, last].into()).build());
    server.spawn(async {
        let listener = TcpListener::bind(exchange::ANY).await.unwrap();
        exchange::answer(listener.accept().await.unwrap().0).await;
    });
    let asking = client.spawn(async move {
        madsim::time::sleep(period(0)).await;
        let stream = TcpStream::connect("10.0.0.1:7000").await.unwrap();
        exchange::ask(stream, &job, madsim::time::sleep).await;
    });
    runtime.block_on(asking).unwrap();
}

fn sleepers(Job { ops, size, .. }: Job) {
    madsim::runtime::Runtime::new().block_on(async move {
        let start = |index| {
            madsim::task::spawn(async move {
                for _ in 0..share(ops, size, index) {
                    madsim::time::sleep(period(index)).await;
                }
            })
        };
        for task in (0..size).map(start).collect::<Vec<_>>() {
            task.await.unwrap();
        }
    });
}
