//! What is timed through the attribute.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

#[synctest::test(time_limit = "200y")]
fn workload() {
    linked::run(&workloads::Job::from_env());
}

/// The small test that a search is timed on.
#[synctest::test]
fn two_threads() {
    let (sender, receiver) = mpsc::channel();
    let server = thread::spawn(move || {
        thread::sleep(Duration::from_secs(1));
        sender.send(7).unwrap();
    });
    assert_eq!(receiver.recv_timeout(Duration::from_secs(2)), Ok(7));
    server.join().unwrap();
}

macro_rules! ten_times {
    ($item:item) => { ten_times!($item; a b c d e f g h i j); };
    ($item:item; $($name:ident)*) => { $(mod $name { $item })* };
}

mod empty_plain {
    ten_times!(ten_times!(#[test] fn test() {}););
}

mod empty_bubble {
    ten_times!(ten_times!(#[synctest::test] fn test() {}););
}
