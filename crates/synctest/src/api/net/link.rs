//! The links between hosts, and partitions.

use super::{Host, checked};
use crate::engine::hosts;
use crate::event::{HostNumber, LinkChange};
use std::borrow::Borrow;
use std::time::Duration;

/// The link between two hosts, in both directions. At first it has the bubble's
/// [`latency`](crate::Bubble::latency), and nothing else is wrong with it.
///
/// # Panics
///
/// Outside the bubble of either host.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use synctest::net::{self, Host};
///
/// synctest::run(|| {
///     let (phone, cloud) = (Host::new("phone"), Host::new("cloud"));
///     net::link(&phone, &cloud).latency(Duration::from_millis(40)).loss(0.01);
///     net::link(&phone, &cloud).one_way().bandwidth(125_000);
/// });
/// ```
#[track_caller]
pub fn link(a: &Host, b: &Host) -> Link {
    for host in [a, b] {
        checked(hosts::check(host.bubble), "link()", host.name());
    }
    Link { from: *a, to: b.number, is_one_way: false }
}

/// What [`link`] gives. Each method takes effect at once, for the packets that have yet to leave, and
/// panics outside the bubble of the hosts.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    from: Host,
    to: HostNumber,
    is_one_way: bool,
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Link {
    /// Has the methods that follow affect only the way from the first host to the second.
    #[must_use = "this affects only the methods that follow it"]
    pub fn one_way(self) -> Self {
        Self { is_one_way: true, ..self }
    }

    #[track_caller]
    fn change(self, function: &str, change: LinkChange) -> Self {
        let Self { from, to, is_one_way } = self;
        checked(
            hosts::change_link(from.bubble, [from.number, to], is_one_way, change),
            function,
            from.name(),
        );
        self
    }

    /// Sets the time that a packet takes, one way. A connect takes twice that.
    #[track_caller]
    pub fn latency(self, time: Duration) -> Self {
        self.change("Link::latency()", LinkChange::Latency(nanoseconds(time)))
    }

    /// Adds up to `time` to each packet's latency, as the seed draws. Datagrams may then pass each
    /// other, and a stream stays in order.
    #[track_caller]
    pub fn jitter(self, time: Duration) -> Self {
        self.change("Link::jitter()", LinkChange::Jitter(nanoseconds(time)))
    }

    /// Sets the share of packets that are lost. A datagram is gone for good, and a stream is delayed
    /// until its packet has been sent again.
    ///
    /// # Panics
    ///
    /// Unless `share` is from 0 to 1.
    #[track_caller]
    pub fn loss(self, share: f64) -> Self {
        assert!(
            (0.0..=1.0).contains(&share),
            "synctest::net: invalid loss({share}): expected a share from 0 to 1, such as 0.05 for 5%"
        );
        self.change("Link::loss()", LinkChange::Loss(share))
    }

    /// Limits the data that the link carries each way. Its connections and datagrams share that.
    /// `u64::MAX` lifts the limit.
    ///
    /// # Panics
    ///
    /// If `bytes_per_second` is zero.
    #[track_caller]
    pub fn bandwidth(self, bytes_per_second: u64) -> Self {
        assert!(
            bytes_per_second != 0,
            "synctest::net: invalid bandwidth(0): expected at least 1 byte a second, or use partition()"
        );
        let rate = if bytes_per_second == u64::MAX { 0 } else { bytes_per_second };
        self.change("Link::bandwidth()", LinkChange::Bandwidth(rate))
    }

    /// Resets the link's open connections at both ends. After [`one_way`](Self::one_way), those are
    /// the ones that the first host has made to the second.
    #[track_caller]
    pub fn reset(self) -> Self {
        let Self { from, to, is_one_way } = self;
        checked(
            hosts::reset(from.bubble, [from.number, to], is_one_way),
            "Link::reset()",
            from.name(),
        );
        self
    }
}

/// Cuts the links between each host of one side and each of the other, until [`heal`].
///
/// Datagrams are dropped. Streams and handshakes are held, and arrive one latency after the heal unless
/// their connection has timed out. Partitions add up.
///
/// # Panics
///
/// Outside the bubble of any of the hosts, or if a host is on both sides.
#[track_caller]
pub fn partition(
    one: impl IntoIterator<Item: Borrow<Host>>,
    other: impl IntoIterator<Item: Borrow<Host>>,
) {
    let one: Vec<Host> = one.into_iter().map(|host| *host.borrow()).collect();
    let other: Vec<Host> = other.into_iter().map(|host| *host.borrow()).collect();
    for host in one.iter().chain(&other) {
        checked(hosts::check(host.bubble), "partition()", host.name());
    }
    if let Some(host) = one.iter().find(|host| other.contains(host)) {
        panic!("synctest::net::partition(): host {:?} is on both sides", host.name());
    }
    let [one, other] =
        [one, other].map(|side| side.iter().map(|host| host.number).collect::<Vec<_>>());
    checked(hosts::partition(&one, &other), "partition()", "");
}

/// Ends every [`partition`]. Links keep their other settings.
///
/// # Panics
///
/// Outside a bubble.
#[track_caller]
pub fn heal() {
    checked(hosts::heal(), "heal()", "");
}
