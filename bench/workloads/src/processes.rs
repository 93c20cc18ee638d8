//! Workloads with child processes.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

fn cat() -> Child {
    Command::new("/bin/cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
}

fn echo(cat: &mut Child) {
    cat.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
}

/// Sends a byte to a child and waits for it to come back.
pub fn round_trips(ops: u64) {
    let mut cat = cat();
    (0..ops).for_each(|_| echo(&mut cat));
    cat.wait().unwrap();
}

/// Starts a program that does nothing, and waits for it.
pub fn starts(ops: u64) {
    (0..ops).for_each(|_| assert!(Command::new("/bin/true").status().unwrap().success()));
}

/// Sleeps beside `size` children that wait for input. With `wakes_one`, one answers after each sleep.
pub fn sleep_among_children(size: u64, ops: u64, wakes_one: bool) {
    let mut cats: Vec<_> = (0..size).map(|_| cat()).collect();
    for _ in 0..ops {
        std::thread::sleep(Duration::from_secs(1));
        if wakes_one {
            echo(&mut cats[0]);
        }
    }
    cats.iter_mut().for_each(|cat| _ = cat.wait().unwrap());
}
