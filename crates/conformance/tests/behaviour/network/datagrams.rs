//! UDP between hosts.

use super::*;
use std::net::UdpSocket;
use synctest::net;

fn sockets(address: &str) -> Option<([Host; 2], [UdpSocket; 2])> {
    let hosts = ["a", "b"].map(Host::new);
    let [a, b] = hosts.map(|host| host.enter(|| UdpSocket::bind(address)).ok());
    Some((hosts, [a?, b?]))
}

#[synctest::test]
fn a_datagram_shows_the_address_of_its_host() {
    let ([a, b], [near, far]) = sockets("0.0.0.0:53").unwrap();
    net::link(&a, &b).latency(ms(7));
    near.send_to(&[1; 65_507], "b:53").unwrap();
    let received = takes(ms(7), || far.recv_from(&mut vec![0; 70_000])).unwrap();
    assert_eq!(received, (65_507, (a.address(), 53).into()));
    near.connect("b:53").unwrap();
    far.send_to(b"", received.1).unwrap();
    assert_eq!(near.recv_from(&mut [0]).unwrap(), (0, near.peer_addr().unwrap()));
    assert_eq!(near.local_addr().unwrap(), received.1);
    assert_eq!(near.peer_addr().unwrap(), (b.address(), 53).into());
}

#[synctest::test]
fn datagrams_cross_over_ipv6() {
    // A kernel may have no IPv6.
    let Some(([a, b], [near, far])) = sockets("[::]:53") else { return };
    near.send_to(b"x", (b.address_v6(), 53)).unwrap();
    assert_eq!(far.recv_from(&mut [0]).unwrap().1, (a.address_v6(), 53).into());
    near.send_to(b"x", (b.address(), 53)).unwrap();
    assert_eq!(far.recv_from(&mut [0]).unwrap().1, (a.address().to_ipv6_mapped(), 53).into());
}

#[synctest::test]
fn the_test_itself_gets_replies_from_a_host() {
    let (_, [server, _]) = sockets("0.0.0.0:53").unwrap();
    let client = UdpSocket::bind(ANY_PORT).unwrap();
    client.send_to(b"?", "a:53").unwrap();
    let (_, from) = server.recv_from(&mut [0]).unwrap();
    assert_eq!(from, client.local_addr().unwrap());
    server.send_to(b"!", from).unwrap();
    assert_eq!(client.recv_from(&mut [0]).unwrap().1.to_string(), "127.64.0.1:53");
}

#[synctest::test]
fn a_partition_drops_datagrams_for_good() {
    let ([a, b], [near, far]) = sockets("0.0.0.0:9").unwrap();
    net::link(&a, &b).latency(ms(1));
    near.send_to(b"on its way", "b:9").unwrap();
    net::partition([&a], [&b]);
    near.send_to(b"too late", "b:9").unwrap();
    net::heal();
    near.send_to(b"ok", "b:9").unwrap();
    assert_eq!(far.recv(&mut [0; 99]).unwrap(), 2);
}

#[synctest::test(seed = 1)]
fn jitter_changes_the_order_of_datagrams() {
    let ([a, b], [near, far]) = sockets("0.0.0.0:9").unwrap();
    net::link(&a, &b).jitter(ms(10));
    (0..50).for_each(|index| _ = near.send_to(&[index], "b:9").unwrap());
    let mut byte = [0];
    let mut order: Vec<u8> =
        (0..50).map(|_| far.recv(&mut byte).map(|_| byte[0]).unwrap()).collect();
    assert!(!order.is_sorted() && elapsed() <= ms(10));
    order.sort_unstable();
    assert!(order.into_iter().eq(0..50));
}

#[synctest::test]
fn a_refusal_takes_a_round_trip() {
    let ([a, b], [near, _]) = sockets("0.0.0.0:9").unwrap();
    net::link(&a, &b).latency(ms(10));
    near.connect("b:10").and_then(|()| near.send(b"?")).unwrap();
    assert_eq!(
        takes(ms(20), || near.recv(&mut [0])).unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
}

#[synctest::test]
fn a_datagram_outlives_its_sender() {
    let ([a, b], [_, far]) = sockets("0.0.0.0:9").unwrap();
    net::link(&a, &b).latency(ms(10));
    for _ in 0..100 {
        a.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap().send_to(b"x", "b:9").unwrap();
        assert_eq!(far.recv_from(&mut [0]).unwrap().1.ip(), a.address());
    }
}
