//! What the benchmark times. A workload only does its work: real time cannot be read inside a
//! bubble, so the driver times the whole process from outside.

mod descriptors;
pub mod exchange;
mod footprint;
mod processes;
pub mod tasks;
pub mod threads;

use std::env;
use std::hint::black_box;
use std::time::Instant;

/// One run of one workload.
#[derive(Clone, Debug)]
pub struct Job {
    /// The workload.
    pub name: String,
    /// How many operations to do.
    pub ops: u64,
    /// How many threads, tasks, timers or connections to do them with.
    pub size: u64,
}

impl Job {
    /// The job that the driver asked for.
    pub fn from_env() -> Self {
        let text =
            |name| env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use bench/run"));
        let number = |name| text(name).parse().expect(name);
        Job { name: text("WORKLOAD"), ops: number("OPS"), size: number("SIZE") }
    }

    /// Runs it, if it is a workload that needs nothing but std and tokio.
    pub fn run(&self) {
        let size = self.size;
        self.repeat(|ops| match self.name.as_str() {
            "sleepers" => threads::sleepers(size, ops),
            "pingpong" => threads::pingpong(ops),
            "timeout" => threads::timeout(ops),
            "spawn" => threads::spawn(ops),
            "handoff" => threads::ring(size, ops, std::thread::park),
            "cancelled" => threads::ring(size, ops, threads::park_for_an_hour),
            "tasks" => tasks::on_stock_tokio(tasks::sleepers(size, ops)),
            "task-pingpong" => tasks::on_stock_tokio(tasks::pingpong(ops)),
            "task-spawn" => tasks::on_stock_tokio(tasks::spawn(ops)),
            "timers" => descriptors::sleep_among_timers(size, ops),
            "sockets" => descriptors::round_trips(size, ops),
            "idle-threads" => descriptors::sleep_among_blocked_readers(size, ops),
            "idle-tasks" => tasks::on_stock_tokio(tasks::sleep_among_readers(size, ops)),
            "process-trips" => processes::round_trips(ops),
            "process-starts" => processes::starts(ops),
            "idle-processes" => processes::sleep_among_children(size, ops, false),
            "woken-processes" => processes::sleep_among_children(size, ops, true),
            "clock" => (0..ops).for_each(|_| _ = black_box(Instant::now())),
            "syscall" => descriptors::empty_reads(ops),
            other => panic!("no workload is called {other}"),
        });
    }

    /// Has `work` do the job's operations. With `FOOTPRINT` set, prints what the process holds
    /// after a tenth of them and after all.
    pub fn repeat(&self, mut work: impl FnMut(u64)) {
        if env::var_os("FOOTPRINT").is_none() {
            return work(self.ops);
        }
        for ops in [self.ops / 10, self.ops - self.ops / 10] {
            work(ops);
            footprint::print();
        }
    }
}

/// How many of `ops` operations fall to member `index` of `size`.
pub fn share(ops: u64, size: u64, index: u64) -> u64 {
    ops / size + u64::from(index < ops % size)
}

/// How long member `index` sleeps. The periods differ, so that few deadlines fall together.
pub fn period(index: u64) -> std::time::Duration {
    std::time::Duration::from_millis(1000 + index)
}
