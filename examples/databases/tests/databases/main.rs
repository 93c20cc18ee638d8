//! Each test starts its own server, which is then on the test's clock.

mod replication;
mod servers;

use servers::Server;
use std::thread::sleep;
use std::time::Duration;
use synctest::elapsed;
use synctest_example_databases::cache::Cache;
use synctest_example_databases::queue::Queue;

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[synctest::test]
fn a_job_goes_to_another_worker_when_its_lease_ends() {
    let (_server, config) = Server::postgres();
    let queue = Queue::open(config).unwrap();
    queue.push("resize").unwrap();
    let (abandoned, began) = (queue.take().unwrap(), elapsed());

    let again = queue.take().unwrap();
    assert_eq!((again.attempt, (elapsed() - began).as_secs()), (2, 30));

    sleep(secs(14));
    assert!(!queue.finish(&abandoned).unwrap());
    assert!(queue.finish(&again).unwrap());
}

#[synctest::test]
fn a_value_is_loaded_again_after_an_hour() {
    let (_server, redis) = Server::redis();
    let mut cache = Cache { redis, time_to_live: secs(3600) };
    let mut get = |value: &str| cache.get("rates", || value.into()).unwrap();
    assert_eq!(get("old"), "old");
    sleep(secs(3599));
    assert_eq!(get("new"), "old");
    sleep(secs(2));
    assert_eq!(get("new"), "new");
}

#[synctest::test]
fn postgres_has_the_calendar_of_the_test() {
    let (_server, config) = Server::postgres();
    let mut client = config.connect(r2d2_postgres::postgres::NoTls).unwrap();
    sleep(secs(3 * 3600));
    let query = "select to_char(now() at time zone 'UTC', 'YYYY-MM-DD HH24:MI')";
    assert_eq!(client.query_one(query, &[]).unwrap().get::<_, &str>(0), "2000-01-01 03:00");
}
