//! `wait-for FILE` looks for a file every five seconds, and gives up after a minute.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

fn main() -> ExitCode {
    let Some(path) = std::env::args_os().nth(1) else {
        eprintln!("usage: wait-for FILE");
        return ExitCode::from(2);
    };
    let began = Instant::now();
    while !Path::new(&path).exists() {
        if began.elapsed() >= Duration::from_secs(60) {
            eprintln!("gave up after {:?}", began.elapsed());
            return ExitCode::FAILURE;
        }
        std::thread::sleep(Duration::from_secs(5));
    }
    println!("found after {:?}", began.elapsed());
    ExitCode::SUCCESS
}
