use std::thread::sleep;
use std::time::Duration;
use synctest_examples::job;

#[synctest::test]
#[tokio::test]
async fn a_short_job_beats_its_timeout() {
    let checksum = job::run(|| {
        sleep(Duration::from_millis(50));
        0xC0FFEE
    });
    assert_eq!(checksum.await, Some(0xC0FFEE));
    assert_eq!(synctest::elapsed(), Duration::from_millis(50));
}

#[synctest::test]
#[tokio::test]
async fn a_long_job_is_given_up_on() {
    assert_eq!(job::run(|| sleep(Duration::from_secs(6))).await, None);
    assert_eq!(synctest::elapsed(), Duration::from_secs(5));
}
