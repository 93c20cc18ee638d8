use std::time::Duration;
use synctest_examples::client::{Error, Request, ask};
use tokio::sync::mpsc;

fn service_that_takes(delay: Duration) -> mpsc::Sender<Request> {
    let (service, mut requests) = mpsc::channel::<Request>(1);
    tokio::spawn(async move {
        while let Some((question, reply)) = requests.recv().await {
            tokio::time::sleep(delay).await;
            let _ = reply.send(question.to_uppercase());
        }
    });
    service
}

#[synctest::test]
#[tokio::test]
async fn a_slow_answer_still_arrives() {
    let service = service_that_takes(Duration::from_secs(59));
    assert_eq!(ask(&service, "ping").await, Ok("PING".into()));
    assert_eq!(synctest::elapsed(), Duration::from_secs(59));
}

#[synctest::test]
#[tokio::test]
async fn it_gives_up_after_a_minute() {
    let service = service_that_takes(Duration::from_secs(3600));
    assert_eq!(ask(&service, "ping").await, Err(Error::TimedOut));
    assert_eq!(synctest::elapsed(), Duration::from_secs(60));
}
