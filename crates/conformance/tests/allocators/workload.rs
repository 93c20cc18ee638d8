//! Tests for a binary whose global allocator has locks, clocks and thread-local caches of its own.

use std::sync::mpsc;
use std::thread;
use synctest_conformance::time::{HOUR, secs, takes};

/// Threads allocate blocks of many sizes for another thread to free, over an hour.
fn churn() -> usize {
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        for _ in 0..8 {
            let sender = sender.clone();
            scope.spawn(move || {
                for minute in 0..60 {
                    sender.send(vec![1_u8; 1 << (minute % 22)]).unwrap();
                    thread::sleep(secs(60));
                }
            });
        }
        drop(sender);
        receiver.iter().count()
    })
}

#[synctest::test]
fn with_a_process_to_itself() {
    for _ in 0..3 {
        assert_eq!(takes(HOUR, churn), 480);
    }
}

#[test]
fn beside_other_bubbles_and_threads() {
    let host = || (0..10).all(|_| synctest::run(|| takes(HOUR, churn)) == 480);
    let hosts = [(); 4].map(|()| thread::spawn(host));
    assert_eq!(hosts.map(|host| host.join().unwrap()), [true; 4]);
}

#[synctest::test]
#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn under_tokio_with_a_child() {
    assert!(tokio::process::Command::new("true").status().await.unwrap().success());
    assert_eq!(tokio::task::spawn_blocking(|| takes(HOUR, churn)).await.unwrap(), 480);
}
