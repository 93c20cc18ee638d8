//! A Redis primary and its replica, as processes on two hosts.

use crate::secs;
use crate::servers::Server;
use redis::{Commands, Connection, InfoDict};
use std::thread::sleep;
use std::time::Duration;
use synctest::net::{self, Host};

const LATENCY: Duration = Duration::from_millis(40);

fn get(redis: &mut Connection, key: &str) -> Option<u32> {
    redis.get(key).unwrap()
}

fn has_primary(replica: &mut Connection) -> bool {
    let info: InfoDict = redis::cmd("INFO").arg("replication").query(replica).unwrap();
    info.get::<String>("master_link_status").as_deref() == Some("up")
}

#[synctest::test]
fn a_replica_catches_up_after_a_partition_and_takes_over_after_a_crash() {
    let (east, west) = (Host::new("east"), Host::new("west"));
    net::link(&east, &west).latency(LATENCY);
    let (_primary, mut primary) = Server::redis_on(east, &[]);
    let (_replica, mut replica) = Server::redis_on(west, &["--replicaof", "east", "6379"]);
    sleep(secs(10));
    assert!(has_primary(&mut replica));

    // A write reaches the replica one latency later.
    primary.set::<_, _, ()>("stock", 1).unwrap();
    assert_eq!(get(&mut replica, "stock"), None);
    sleep(LATENCY);
    synctest::wait();
    assert_eq!(get(&mut replica, "stock"), Some(1));

    // The replica gives up on a silent primary after a minute, and serves old values meanwhile.
    net::partition([&east], [&west]);
    primary.set::<_, _, ()>("stock", 2).unwrap();
    sleep(secs(45));
    assert!(has_primary(&mut replica));
    sleep(secs(20));
    assert_eq!((has_primary(&mut replica), get(&mut replica, "stock")), (false, Some(1)));
    net::heal();
    sleep(secs(10));
    assert_eq!((has_primary(&mut replica), get(&mut replica, "stock")), (true, Some(2)));

    // Redis answers before it replicates, so a failover can lose a write.
    net::partition([&east], [&west]);
    primary.set::<_, _, ()>("stock", 3).unwrap();
    east.crash();
    net::heal();
    sleep(secs(10));
    redis::cmd("REPLICAOF").arg(&["NO", "ONE"]).exec(&mut replica).unwrap();
    assert_eq!(replica.incr::<_, _, u32>("stock", 10).unwrap(), 12);
}
