//! Waiting until the other threads are blocked, in a bubble or on the kernel.

use std::time::Duration;
use std::{fs, thread};

/// Returns once every other thread is blocked. One thread at a time may call it.
///
/// The kernel's threads cannot be read in one step, so it waits for two equal readings in a row.
#[unsafe(export_name = "conformance_settle")]
pub extern "C" fn settle() {
    if synctest::is_active() {
        return synctest::wait();
    }
    let mut last = None;
    loop {
        thread::sleep(Duration::from_micros(200));
        let reading = switch_counts();
        if reading.is_some() && reading == last {
            return;
        }
        last = reading;
    }
}

/// How often each other thread has left the CPU, if all of them are asleep. See proc_pid_status(5).
fn switch_counts() -> Option<Vec<String>> {
    let own = fs::read_link("/proc/thread-self").unwrap();
    let mut counts = Vec::new();
    for task in fs::read_dir("/proc/self/task").unwrap() {
        let task = task.ok()?.path();
        if task.file_name() == own.file_name() {
            continue;
        }
        let status = fs::read_to_string(task.join("status")).ok()?;
        if !status.contains("State:\tS") {
            return None;
        }
        counts.extend(status.lines().filter(|line| line.contains("_switches")).map(str::to_owned));
    }
    Some(counts)
}
