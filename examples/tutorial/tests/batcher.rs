//! One test, as it stands after each step of `docs/tutorial.md`.

use std::process::Command;
use std::sync::mpsc::channel;
use std::time::Duration;
use synctest_tutorial::after;
use synctest_tutorial::before::Batcher;

const PERIOD: Duration = Duration::from_secs(5);
const NANOSECOND: Duration = Duration::from_nanos(1);

#[test]
#[ignore = "takes ten real seconds, and is flaky"]
fn slow() {
    let (sink, batches) = channel();
    let batcher = Batcher::start(sink);
    for line in ["first", "second"] {
        batcher.add(line);
        assert_eq!(batches.recv_timeout(Duration::from_millis(5100)).unwrap(), [line]);
    }
}

#[synctest::test]
fn fast() {
    let (sink, batches) = channel();
    let batcher = Batcher::start(sink);
    for line in ["first", "second"] {
        batcher.add(line);
        assert_eq!(batches.recv_timeout(Duration::from_millis(5100)).unwrap(), [line]);
    }
}

#[synctest::test]
fn exact() {
    let (sink, batches) = channel();
    let batcher = Batcher::start(sink);
    batcher.add("first");

    synctest::sleep(PERIOD - NANOSECOND);
    assert!(batches.try_recv().is_err());
    synctest::sleep(NANOSECOND);
    assert_eq!(batches.try_recv().unwrap(), ["first"]);
}

/// Runs `fast` under a search, which is to fail as the tutorial says.
#[test]
fn a_search_finds_the_lost_line() {
    let mut search = Command::new(std::env::current_exe().unwrap());
    let output =
        search.args(["--exact", "fast"]).env("SYNCTEST_SCHEDULES", "1000").output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!output.status.success(), "{text}");
    assert!(text.contains("left: []") && text.contains("The failure needs 1 switch"), "{text}");
}

#[synctest::test(schedules = 200)]
fn fixed() {
    let (sink, batches) = channel();
    let batcher = after::Batcher::start(sink);
    for (line, seconds) in [("first", 5), ("second", 10)] {
        batcher.add(line);
        assert_eq!(batches.recv().unwrap(), [line]);
        assert_eq!(synctest::elapsed(), Duration::from_secs(seconds));
    }
}
