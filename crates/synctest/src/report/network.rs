//! What a report says about hosts and their packets.

use super::Timeline;
use super::words::{Plain, count};
use crate::event::{HOME, HostNumber, Message, NetAct, NetEvent, ThreadNumber, host_address};
use std::collections::BTreeMap;
use std::fmt::Write;

/// How many hosts, and how many partitions, a report lists.
const LISTED: usize = 12;

/// The bubble's network as it stood at the end.
#[derive(Clone, Debug, Default)]
pub struct Hosts {
    /// From host 1 on: its name, and whether it is down.
    pub all: Vec<(String, bool)>,
    /// Those of earlier tests in the same bubble, in order.
    pub ended: Vec<HostNumber>,
    /// The pairs of hosts that a partition keeps apart.
    pub cuts: Vec<[HostNumber; 2]>,
    /// The host of each thread that is known to have one.
    pub threads: BTreeMap<ThreadNumber, HostNumber>,
}

impl Hosts {
    fn name(&self, host: HostNumber) -> String {
        let known = self.all.get(usize::from(host).wrapping_sub(1));
        format!("\"{}\"", Plain(known.map_or("?", |(name, _)| name)))
    }

    pub(super) fn label(&self, host: HostNumber) -> String {
        if host == HOME { "the test's host".into() } else { format!("host {}", self.name(host)) }
    }

    /// What follows a thread's label, to say where it is.
    pub(super) fn suffix(&self, thread: ThreadNumber, name: Option<&str>) -> String {
        let is_named_so =
            |host: HostNumber| self.all.get(usize::from(host) - 1).map(|(name, _)| &**name) == name;
        match self.threads.get(&thread) {
            Some(&host) if !is_named_so(host) => format!(" on {}", self.name(host)),
            _ => String::new(),
        }
    }

    /// A heading and a line for each host and partition, or nothing if there are no hosts.
    pub(super) fn summary(&self) -> String {
        let mut hosts: Vec<_> = (1..).zip(&self.all).collect();
        hosts.retain(|(host, _)| self.ended.binary_search(host).is_err());
        let total = hosts.len();
        if total == 0 {
            return String::new();
        }
        // Those that are down are the news.
        if hosts.len() > LISTED {
            hosts.sort_by_key(|(_, (_, is_down))| !is_down);
        }
        let mut text = String::from("Hosts:");
        for (host, (_, is_down)) in hosts.into_iter().take(LISTED) {
            let state = if *is_down { " has crashed" } else { "" };
            let _ = write!(text, "\n  {} ({}){state}", self.name(host), host_address(host));
        }
        if total > LISTED {
            let _ = write!(text, "\n  and {}", count((total - LISTED) as u64, "more host"));
        }
        for &[a, b] in self.cuts.iter().take(LISTED) {
            let _ = write!(text, "\n  a partition keeps {} from {}", self.name(a), self.name(b));
        }
        if self.cuts.len() > LISTED {
            let _ = write!(
                text,
                "\n  and {} cut",
                count((self.cuts.len() - LISTED) as u64, "more link")
            );
        }
        text
    }
}

fn packet(event: NetEvent) -> String {
    let bytes = count(event.bytes.into(), "byte");
    match event.message {
        Message::Data => bytes,
        Message::Datagram => format!("a datagram of {bytes}"),
        Message::Connect => "a request to connect".into(),
        Message::Accept => "the reply to a connect".into(),
        Message::Confirm => "the end of a handshake".into(),
        Message::Finish => "the end of a stream".into(),
        Message::Reset => "a reset".into(),
        Message::Refusal => "the refusal of a datagram".into(),
    }
}

impl Timeline {
    /// Completes a sentence that starts with the event's host.
    pub(super) fn describe_net(&self, event: NetEvent) -> String {
        let (packet, other) = (packet(event), self.hosts.label(event.other));
        match event.act {
            NetAct::Sent => format!("sends {packet} to {other}"),
            NetAct::Arrived => format!("gets {packet} from {other}"),
            NetAct::Lost => format!("loses {packet} on the way to {other}"),
            NetAct::Held => format!("has {packet} for {other} held by a partition"),
            NetAct::TimedOut => format!("gives up on a connection with {other}"),
            NetAct::Reset => format!("has its connection to {other} reset"),
            NetAct::Cut => format!("is cut off from {other}"),
            NetAct::Healed => format!("can reach {other} again"),
            NetAct::Crashed => "crashes".into(),
            NetAct::Restarted => "restarts".into(),
        }
    }
}
