//! The program is on the test's clock, although it does not link synctest.

use assert_cmd::Command;
use std::time::Duration;

fn wait_for(path: &std::path::Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wait-for"));
    command.arg(path);
    command
}

#[synctest::test]
fn it_gives_up_after_a_minute() {
    let folder = tempfile::tempdir().unwrap();
    wait_for(&folder.path().join("ready")).assert().failure().stderr("gave up after 60s\n");
    assert_eq!(synctest::elapsed(), Duration::from_secs(60));
}

#[synctest::test]
fn it_finds_a_file_at_its_next_look() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ready");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_secs(42));
            std::fs::write(&path, "").unwrap();
        });
        wait_for(&path).assert().success().stdout("found after 45s\n");
    });
}

#[synctest::test]
fn it_can_be_timed_out() {
    let folder = tempfile::tempdir().unwrap();
    wait_for(&folder.path().join("ready")).timeout(Duration::from_secs(30)).assert().interrupted();
    assert_eq!(synctest::elapsed(), Duration::from_secs(30));
}
