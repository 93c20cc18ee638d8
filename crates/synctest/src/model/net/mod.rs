//! The bubble's own network as plain data: hosts, links, ports, TCP and UDP.
//!
//! The engine tells it what programs do and what time it is. It answers with [`Notice`]s, and with
//! the next time at which it has something to do.

mod address;
mod chance;
mod datagrams;
mod hosts;
mod links;
mod options;
mod packets;
mod ports;
mod queue;
mod retune;
mod streams;
#[cfg(test)]
mod tests;
mod timeouts;

pub use address::Addr;
pub use datagrams::DatagramId;
pub use hosts::MOST_HOSTS;
pub use options::{Opt, Options};
pub use ports::{Binding, BindingId, Transport};
pub use queue::Queue;
pub use retune::Earlier;
pub use streams::{EndId, Fault, Phase};

use super::time::nanoseconds;
use super::timers::Timers;
use crate::config::Latency;
use crate::event::{HostNumber, Message, NetAct, NetEvent};
use crate::heap::{List, Map, Slab};
use chance::Chance;

/// Something that the engine must pass on to a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Data, room, the end of the stream or a new phase has come to this end.
    Changed(EndId),
    /// This end has finished its handshake, and waits to be accepted from that listener.
    Incoming(EndId, BindingId),
    /// This datagram has come to that socket. The engine must take it.
    Datagram(DatagramId, BindingId),
    /// A datagram from this connected socket has found nobody at its port.
    Refused(BindingId),
}

pub struct Network {
    now: u64,
    pub chance: Chance,
    hosts: List<hosts::Host>,
    names: Map<HostNumber>,
    links: links::Links,
    bindings: Slab<Binding>,
    /// By host, transport and port: the newest binding there.
    ports: Map<BindingId>,
    /// The ports from which connections have been dialled, each with its destination.
    dialled: Map<()>,
    /// The two ends of a connection are neighbours, and the one that dialled is even.
    ends: List<streams::End>,
    free_ends: List<EndId>,
    datagrams: Slab<datagrams::Datagram>,
    end_timers: Timers,
    datagram_timers: Timers,
    /// Counts the connections and the packets.
    serial: u32,
    pub notices: Queue<Notice>,
    /// What has happened on each host, for the timeline.
    pub events: Queue<(HostNumber, NetEvent)>,
}

crate::heap::pack_fields! {
    Network {
        now, chance, hosts, names, links, bindings, ports, dialled, ends, free_ends, datagrams,
        end_timers, datagram_timers, serial, notices, events,
    }
}

impl Network {
    /// `latency` is that of every link until it is changed.
    pub fn new(seed: u64, latency: Latency) -> Self {
        Self {
            now: 0,
            chance: Chance::new(seed),
            hosts: [hosts::Host::new(List::new())].into_iter().collect(),
            names: Map::default(),
            links: links::Links::new(nanoseconds(latency.least), nanoseconds(latency.most)),
            bindings: Slab::default(),
            ports: Map::default(),
            dialled: Map::default(),
            ends: List::new(),
            free_ends: List::new(),
            datagrams: Slab::default(),
            end_timers: Timers::default(),
            datagram_timers: Timers::default(),
            serial: 0,
            notices: Queue::default(),
            events: Queue::default(),
        }
    }

    /// Whether the program has asked for hosts or for latency. Only then is traffic in the timeline.
    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        self.hosts.len() > 1 || self.links.has_default_latency()
    }

    pub fn has_default_latency(&self) -> bool {
        self.links.has_default_latency()
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.now
    }

    /// What is due by then is left for [`Self::advance`].
    #[inline(always)]
    pub fn set_time(&mut self, now: u64) {
        self.now = now;
    }

    /// When [`Self::advance`] next has something to do.
    #[inline(always)]
    pub fn next_deadline(&self) -> u64 {
        let (ends, datagrams) = (self.end_timers.earliest(), self.datagram_timers.earliest());
        if ends < datagrams { ends } else { datagrams }
    }

    /// Does all that is due by `now`, each thing at its own time.
    pub fn advance(&mut self, now: u64) {
        loop {
            let next = self.next_deadline();
            if next > now {
                break;
            }
            if next > self.now {
                self.now = next;
            }
            if self.end_timers.earliest() == next {
                let id = self.end_timers.pop();
                self.step(id);
            } else {
                let id = self.datagram_timers.pop();
                self.land_datagram(id);
            }
        }
        self.now = now;
    }

    #[inline(always)]
    fn next_serial(&mut self) -> u32 {
        self.serial = if self.serial == u32::MAX { 1 } else { self.serial + 1 };
        self.serial
    }

    /// Records what has become of a packet between `host` and `other`.
    #[inline(always)]
    fn record(&mut self, [host, other]: [HostNumber; 2], act: NetAct, packet: Label) {
        if self.is_in_use() {
            let Label { message, bytes, number } = packet;
            self.events.push((host, NetEvent { act, other, message, bytes, number }));
        }
    }
}

/// What a timeline says about a packet.
#[derive(Clone, Copy, Debug, Default)]
struct Label {
    message: Message,
    bytes: u32,
    number: u32,
}
