//! A real client talks to a real server over loopback TCP. The traffic takes no virtual time, so
//! every duration below is exactly what the code's own timers add up to.

use reqwest::StatusCode;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use synctest_example_service::client::{Client, Error};
use synctest_example_service::server::{Database, router};
use tokio::net::TcpListener;
use tokio::time::sleep;

/// A database that is down at first, then answers after a delay. It notes when it is asked.
#[derive(Default)]
struct FakeDatabase {
    down_until: Duration,
    latency: Duration,
    queries: Mutex<Vec<Duration>>,
}

impl Database for FakeDatabase {
    async fn stock(&self, item: &str) -> io::Result<Option<u32>> {
        self.queries.lock().unwrap().push(synctest::elapsed());
        if synctest::elapsed() < self.down_until {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        sleep(self.latency).await;
        Ok((item == "green tea").then_some(12))
    }
}

impl FakeDatabase {
    #[track_caller]
    fn assert_asked_at(&self, seconds: &[u64]) {
        let expected: Vec<_> = seconds.iter().copied().map(Duration::from_secs).collect();
        assert_eq!(*self.queries.lock().unwrap(), expected);
    }
}

async fn serve(database: FakeDatabase) -> (Client, Arc<FakeDatabase>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(listener.local_addr().unwrap()).unwrap();
    let database = Arc::new(database);
    tokio::spawn(axum::serve(listener, router(database.clone())).into_future());
    (client, database)
}

fn http_error(result: Result<u32, Error>) -> reqwest::Error {
    match result {
        Err(Error::Http(error)) => error,
        other => panic!("expected an HTTP error, got {other:?}"),
    }
}

#[synctest::test]
#[tokio::test]
async fn a_request_takes_as_long_as_the_database() {
    let latency = Duration::from_millis(40);
    let (mut client, _) = serve(FakeDatabase { latency, ..Default::default() }).await;
    assert_eq!(client.stock("green tea").await.unwrap(), 12);
    assert_eq!(synctest::elapsed(), latency);
}

#[synctest::test]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn retries_ride_out_an_outage() {
    let down_until = Duration::from_secs(6);
    let (mut client, database) = serve(FakeDatabase { down_until, ..Default::default() }).await;
    assert_eq!(client.stock("green tea").await.unwrap(), 12);
    database.assert_asked_at(&[0, 1, 3, 7]);
}

#[synctest::test]
#[tokio::test]
async fn an_unknown_item_is_not_retried() {
    let (mut client, database) = serve(FakeDatabase::default()).await;
    assert_eq!(http_error(client.stock("coffee").await).status(), Some(StatusCode::NOT_FOUND));
    database.assert_asked_at(&[0]);
}

#[synctest::test]
#[tokio::test]
async fn the_server_gives_a_stuck_database_five_seconds() {
    let latency = Duration::from_secs(3600);
    let (mut client, database) = serve(FakeDatabase { latency, ..Default::default() }).await;
    let error = http_error(client.stock("green tea").await);
    assert_eq!(error.status(), Some(StatusCode::GATEWAY_TIMEOUT));
    database.assert_asked_at(&[0, 5 + 1, 11 + 2, 18 + 4]);
}

#[synctest::test]
#[tokio::test]
async fn the_client_gives_a_silent_server_thirty_seconds_a_try() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = Client::new(silent.local_addr().unwrap()).unwrap();
    assert!(http_error(client.stock("green tea").await).is_timeout());
    assert_eq!(synctest::elapsed(), Duration::from_secs(4 * 30 + 1 + 2 + 4));
}

#[synctest::test]
#[tokio::test]
async fn an_answer_is_cached_for_five_minutes() {
    let (mut client, database) = serve(FakeDatabase::default()).await;
    for _ in 0..=600 {
        assert_eq!(client.stock("green tea").await.unwrap(), 12);
        sleep(Duration::from_secs(1)).await;
    }
    database.assert_asked_at(&[0, 300, 600]);
}
