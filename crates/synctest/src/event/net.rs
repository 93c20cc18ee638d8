//! The words for hosts and their packets.

use super::ThreadNumber;
use std::net::{Ipv4Addr, Ipv6Addr};

/// Numbers a bubble's hosts in the order they were made, from 1.
pub type HostNumber = u16;

/// The test's own host, which has every thread that is on no other.
pub const HOME: HostNumber = 0;

/// What stands in the place of a thread's number, in the events of a host.
pub const fn host_lane(host: HostNumber) -> ThreadNumber {
    0xFFFE_0000 + host as ThreadNumber
}

/// The host that [`host_lane`] has given this number to, if any.
pub const fn lane_host(lane: ThreadNumber) -> Option<HostNumber> {
    if lane >> 16 == 0xFFFE { Some(lane as HostNumber) } else { None }
}

/// The addresses of hosts count up from 127.64.0.1, with this many for each third byte.
const PER_BYTE: u16 = 250;
/// A unique local prefix, as in RFC 4193.
const PREFIX: [u16; 3] = [0xfd73, 0x796e, 0x6374];

/// The host must not be the test's own.
pub fn host_address(host: HostNumber) -> Ipv4Addr {
    Ipv4Addr::new(127, 64, ((host - 1) / PER_BYTE) as u8, ((host - 1) % PER_BYTE + 1) as u8)
}

/// As [`host_address`], for IPv6.
pub fn host_address_v6(host: HostNumber) -> Ipv6Addr {
    Ipv6Addr::new(PREFIX[0], PREFIX[1], PREFIX[2], 0, 0, 0, 0, host)
}

/// The host that has this address, if there are that many. One of IPv4 is mapped into IPv6.
pub fn host_at(ip: Ipv6Addr) -> Option<HostNumber> {
    match (ip.to_ipv4_mapped().map(|ip| ip.octets()), ip.segments()) {
        (Some([127, 64, high, low @ 1..=250]), _) => {
            Some(u16::from(high) * PER_BYTE + u16::from(low))
        }
        (None, [a, b, c, 0, 0, 0, 0, host @ 1..=u16::MAX]) if [a, b, c] == PREFIX => Some(host),
        _ => None,
    }
}

/// What has happened to a host, or to a packet between it and another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetEvent {
    /// What has happened.
    pub act: NetAct,
    /// The other host.
    pub other: HostNumber,
    /// What the packet is.
    pub message: Message,
    /// How much data it has.
    pub bytes: u32,
    /// The same when a packet is sent and when it arrives or is lost.
    pub number: u32,
}

/// What a [`NetEvent`] records. All but an arrival are told from the sender's side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetAct {
    /// A packet has left for the other host.
    Sent,
    /// A packet has come from the other host.
    Arrived,
    /// A packet has been dropped.
    Lost,
    /// A partition holds a packet.
    Held,
    /// A connection has given up.
    TimedOut,
    /// The test has reset a connection.
    Reset,
    /// A partition has come between the hosts.
    Cut,
    /// That partition has ended.
    Healed,
    /// The host has crashed.
    Crashed,
    /// The host is back.
    Restarted,
}

/// What a packet is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Message {
    /// Part of a stream.
    #[default]
    Data,
    /// TCP's SYN.
    Connect,
    /// Its SYN and ACK.
    Accept,
    /// The ACK that ends a handshake.
    Confirm,
    /// Its FIN.
    Finish,
    /// Its RST.
    Reset,
    /// A UDP datagram.
    Datagram,
    /// ICMP's word that nobody has the port that a datagram went to.
    Refusal,
}

/// A change to a link. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub enum LinkChange {
    /// The time that a packet takes.
    Latency(u64),
    /// The most that is added to it.
    Jitter(u64),
    /// The share of packets that are lost, from 0 to 1.
    Loss(f64),
    /// Bytes a second.
    Bandwidth(u64),
}

/// Linux's `HOST_NAME_MAX`.
pub const LONGEST_NAME: usize = 64;

/// The error says what is wrong with the name.
pub fn check_host_name(name: &str) -> Result<(), &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    // inet_aton(3) takes hexadecimal numbers too, and fewer than four of them.
    let is_number = |label: &str| match label.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => digits.chars().all(|c| c.is_ascii_hexdigit()),
        None => label.chars().all(|c| c.is_ascii_digit()),
    };
    if name.len() > LONGEST_NAME {
        Err("expected at most 64 characters")
    } else if !name.split('.').all(|label| !label.is_empty() && label.chars().all(is_allowed)) {
        Err("expected letters, digits, - and _, with dots between parts, such as db or db-1.test")
    } else if name.split('.').all(is_number) {
        Err("a resolver would take it for an address")
    } else if name.eq_ignore_ascii_case("localhost") {
        Err("every host has that name for itself")
    } else {
        Ok(())
    }
}

/// Why the engine has refused a call of `synctest::net`.
#[derive(Clone, Copy, Debug)]
pub enum Misuse {
    /// The caller is in no bubble.
    Outside,
    /// The host is of another bubble than the caller's.
    OtherBubble,
    /// The caller is not in the bubble's first process.
    Child,
    /// The process has no descriptor to spare.
    NoDescriptors,
    /// The bubble has a host with that name.
    NameTaken,
    /// It has this many hosts.
    TooManyHosts(u32),
    /// The caller is on the host that it would crash.
    OwnHost,
}
