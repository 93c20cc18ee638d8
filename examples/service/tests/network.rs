//! The same client and server on two hosts, with a link between them that is slow and then breaks.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};
use synctest::net::{self, Host};
use synctest_example_service::client::{Client, Error};
use synctest_example_service::server::{Database, router};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

const LATENCY: Duration = Duration::from_millis(200);

/// It has twelve of everything.
struct Plenty;

impl Database for Plenty {
    async fn stock(&self, _: &str) -> io::Result<Option<u32>> {
        Ok(Some(12))
    }
}

/// Starts the server, and returns once it listens.
fn boot(shop: Host) {
    shop.spawn(|| {
        Runtime::new()?.block_on(async {
            axum::serve(TcpListener::bind("0.0.0.0:80").await?, router(Arc::new(Plenty))).await
        })
    });
    synctest::wait();
}

/// Runs `test` on the host "phone", with a client of the host "shop".
fn on_phone(test: impl AsyncFnOnce([Host; 2], Client)) {
    let (phone, shop) = (Host::new("phone"), Host::new("shop"));
    net::link(&phone, &shop).latency(LATENCY);
    boot(shop);
    phone.enter(|| {
        Runtime::new().unwrap().block_on(test([phone, shop], Client::new("shop").unwrap()))
    });
}

async fn time_to_get(client: &mut Client, item: &str) -> Duration {
    let start = Instant::now();
    assert_eq!(client.stock(item).await.unwrap(), 12);
    start.elapsed()
}

#[synctest::test]
fn only_the_first_request_pays_for_a_handshake() {
    on_phone(async |_, mut client| {
        assert_eq!(time_to_get(&mut client, "tea").await, 4 * LATENCY);
        assert_eq!(time_to_get(&mut client, "milk").await, 2 * LATENCY);
    });
}

#[synctest::test]
fn a_request_outlasts_a_short_partition_but_not_a_long_one() {
    on_phone(async |[phone, shop], mut client| {
        time_to_get(&mut client, "tea").await;

        // The first try times out after 30 s, and the handshake of the second waits for the heal.
        let outage = Duration::from_secs(45);
        net::partition([&phone], [&shop]);
        tokio::spawn(async move {
            tokio::time::sleep(outage).await;
            net::heal();
        });
        assert_eq!(time_to_get(&mut client, "milk").await, outage + 4 * LATENCY);

        net::partition([&phone], [&shop]);
        let start = Instant::now();
        assert!(
            matches!(client.stock("sugar").await, Err(Error::Http(error)) if error.is_timeout())
        );
        assert_eq!(start.elapsed(), Duration::from_secs(4 * 30 + 1 + 2 + 4));
    });
}

#[synctest::test]
fn a_pooled_connection_to_a_restarted_server_costs_one_retry() {
    on_phone(async |[_, shop], mut client| {
        time_to_get(&mut client, "tea").await;
        shop.crash();
        boot(shop);
        // The reset comes back, the client pauses for a second, and then it connects again.
        let pause = Duration::from_secs(1);
        assert_eq!(time_to_get(&mut client, "milk").await, LATENCY + pause + 4 * LATENCY);
    });
}
