//! The network of a bubble that serves several tests. What a test does to it ends with the test.

use super::Network;
use super::chance::Chance;
use super::links::Link;
use crate::config::Latency;
use crate::event::{HOME, HostNumber};
use crate::heap::List;
use crate::model::time::nanoseconds;

/// What the network was like before a test. The default is a network that had not been used.
#[derive(Default)]
pub struct Earlier {
    host_count: u32,
    /// By their places.
    links: List<Link>,
}

impl Network {
    /// Draws from a new seed, and gives a new latency to the links that have none of their own.
    pub fn retune(&mut self, seed: u64, latency: Latency) {
        self.chance = Chance::new(seed);
        self.hosts[HOME.into()].ports_chosen = 0;
        for &place in self.links.all.indices().iter() {
            let link = &mut self.links.all[place];
            if !link.has_own_latency {
                (link.least, link.most) = (nanoseconds(latency.least), nanoseconds(latency.most));
            }
        }
    }

    pub fn remember(&self) -> Earlier {
        let links = self.links.all.iter().map(|(_, link)| *link).collect();
        Earlier { host_count: self.host_count(), links }
    }

    /// Puts the links back, and ends the newer hosts.
    pub fn restore(&mut self, earlier: &Earlier) {
        (earlier.host_count..self.host_count())
            .for_each(|count| self.end_host(count as HostNumber + 1));
        let default = self.links.all[0];
        for place in 1..self.links.all.len() {
            let mut old = if place < earlier.links.len() { earlier.links[place] } else { default };
            old.ends = self.links.all[place].ends;
            self.links.all[place] = old;
        }
        if self.links.all.len() > 1 {
            self.refresh(|_, _| true);
        }
    }

    /// Frees the host's name. Its number stays taken, since threads and sockets may be left there.
    pub fn end_host(&mut self, host: HostNumber) {
        if !self.has_ended(host) {
            self.names.remove(Self::name_key(self.host_name(host)));
        }
    }

    pub fn has_ended(&self, host: HostNumber) -> bool {
        self.host_named(Self::name_key(self.host_name(host))) != Some(host)
    }

    /// Whether any host has not ended.
    pub fn has_hosts(&self) -> bool {
        self.names.entries().next().is_some()
    }
}
