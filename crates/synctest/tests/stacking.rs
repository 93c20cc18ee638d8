//! The attribute beside other attributes: every test is listed once, and runs in a bubble.
mod support;

use rstest::{fixture, rstest};
use std::process::ExitCode;
use std::time::Duration;
use support::{HOUR, see, this_binary};

fn sleeps(hours: u32) {
    assert!(synctest::is_active());
    std::thread::sleep(HOUR * hours);
    assert_eq!(synctest::elapsed(), HOUR * hours);
}

async fn sleeps_on_tokio(hours: u32) {
    assert!(synctest::is_active());
    tokio::time::sleep(HOUR * hours).await;
    assert_eq!(synctest::elapsed(), HOUR * hours);
}

/// Each function here is one test.
mod once {
    use super::*;

    #[synctest::test]
    fn alone() {
        sleeps(1);
    }

    #[synctest::test]
    async fn alone_and_async() {
        synctest::idle().await;
        sleeps(1);
    }

    #[test]
    // A comment between the two changes nothing.
    #[synctest::test]
    fn after_test() {
        sleeps(1);
    }

    #[synctest::test]
    #[test]
    fn before_test() {
        sleeps(1);
    }

    // #[test]
    #[synctest::test]
    fn after_a_comment() {
        sleeps(1);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[synctest::test]
    async fn after_tokio() {
        tokio::spawn(sleeps_on_tokio(1)).await.unwrap();
    }

    #[synctest::test]
    #[tokio::test]
    async fn before_tokio() -> Result<(), tokio::task::JoinError> {
        tokio::spawn(sleeps_on_tokio(1)).await
    }

    #[synctest::test]
    pub(crate) fn r#loop() -> ExitCode {
        #![allow(unused_variables)]
        let unused = 1;
        sleeps(1);
        ExitCode::SUCCESS
    }

    #[synctest::test]
    fn größe() -> impl std::process::Termination {
        sleeps(1);
    }

    #[cfg_attr(test, synctest::test(clock = "exact"))]
    #[cfg_attr(test, should_panic(expected = "late"))]
    fn through_cfg_attr() {
        sleeps(1);
        panic!("too late");
    }

    #[should_panic = "late"]
    #[synctest::test]
    fn after_should_panic() {
        sleeps(1);
        panic!("too late");
    }

    macro_rules! generate {
        ($(#[$attribute:meta])* $visibility:vis $name:ident, $seed:expr, $body:block) => {
            #[synctest::test(seed = $seed)]
            $(#[$attribute])*
            $visibility fn $name() $body
        };
    }
    generate!(
        #[test]
        generated,
        7,
        { sleeps(1) }
    );
    generate!(pub generated_too, 0x10, { sleeps(1) });

    mod imported {
        use synctest::test;

        #[test]
        fn by_its_short_name() {
            super::sleeps(1);
        }
    }
}

/// Each function here is two tests.
mod twice {
    use super::*;
    use test_case::{test_case, test_matrix};

    #[fixture]
    fn started() -> Duration {
        synctest::elapsed()
    }

    #[rstest]
    #[case(1)]
    #[case(2)]
    #[synctest::test]
    fn after_rstest(#[case] hours: u32, started: Duration) {
        assert_eq!(started, Duration::ZERO);
        sleeps(hours);
    }

    #[synctest::test]
    #[rstest]
    #[case(1)]
    #[should_panic(expected = "overflow")]
    #[case(u32::MAX)]
    fn before_rstest(#[case] hours: u32) {
        sleeps(hours.checked_add(1).expect("overflow"));
    }

    #[rstest]
    #[synctest::test]
    async fn after_async_rstest(#[values(1, 2)] hours: u32) {
        sleeps(hours);
    }

    #[synctest::test]
    #[rstest]
    async fn before_async_rstest(#[values(1, 2)] hours: u32) {
        sleeps(hours);
    }

    #[rstest]
    #[tokio::test]
    #[synctest::test]
    async fn after_rstest_and_tokio(#[values(1, 2)] hours: u32) {
        sleeps_on_tokio(hours).await;
    }

    #[rstest]
    #[synctest::test]
    #[tokio::test]
    async fn between_rstest_and_tokio(#[values(1, 2)] hours: u32) {
        sleeps_on_tokio(hours).await;
    }

    #[synctest::test]
    #[rstest]
    #[tokio::test]
    async fn before_rstest_and_tokio(#[values(1, 2)] hours: u32) {
        sleeps_on_tokio(hours).await;
    }

    #[test_case(1 => 1)]
    #[test_case(
        2 => panics "two";
        "over several lines"
    )]
    #[synctest::test]
    fn after_test_case(hours: u32) -> u32 {
        sleeps(hours);
        assert!(hours < 2, "two");
        hours
    }

    #[synctest::test]
    #[test_matrix([1, 2])]
    fn before_test_case(hours: u32) {
        sleeps(hours);
    }

    #[test_case(1)]
    #[test_case(2)]
    #[synctest::test]
    async fn after_async_test_case(hours: u32) {
        sleeps(hours);
    }

    #[synctest::test]
    #[test_case(1)]
    #[test_case(2)]
    async fn before_async_test_case(hours: u32) {
        sleeps(hours);
    }

    #[test_case(1)]
    #[synctest::test]
    #[test_case(2)]
    #[tokio::test]
    async fn among_test_case_and_tokio(hours: u32) {
        sleeps_on_tokio(hours).await;
    }
}

/// Each creates one file, which fails while another has it.
mod serial {
    use std::fs;

    fn hold_the_file() {
        let parent = std::os::unix::process::parent_id();
        let path = format!("{}/serial-{parent}", env!("CARGO_TARGET_TMPDIR"));
        fs::File::create_new(&path).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(50));
        fs::remove_file(path).unwrap();
    }

    #[synctest::test(clock = "real")]
    #[serial_test::serial]
    fn first() {
        hold_the_file();
    }

    #[synctest::test(clock = "real")]
    #[serial_test::serial]
    #[tokio::test]
    async fn second() {
        hold_the_file();
    }

    #[serial_test::serial]
    #[synctest::test(clock = "real")]
    fn third() {
        hold_the_file();
    }

    #[tokio::test]
    #[serial_test::serial]
    #[synctest::test(clock = "real")]
    async fn fourth() {
        hold_the_file();
    }
}

fn listed(filter: &str) -> usize {
    let list = see(this_binary().args(["--list", filter])).stdout;
    let mut names: Vec<_> = list.lines().filter(|line| line.ends_with(": test")).collect();
    let listed = names.len();
    names.dedup();
    assert_eq!(names.len(), listed, "a test is listed twice:\n{list}");
    listed
}

#[test]
fn no_test_is_lost_or_doubled() {
    assert_eq!((listed("once::"), listed("twice::"), listed("serial::")), (14, 24, 4));
}
