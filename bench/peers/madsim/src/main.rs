//! Sleeping tasks on madsim's own executor.

use workloads::{Job, period, share};

fn main() {
    let Job { ops, size, .. } = Job::from_env();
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
