//! Hosts: their names and addresses, crashes and restarts.

use super::address::Addr;
use super::{Label, Network, Phase};
use crate::event::{HOME, HostNumber, Message, NetAct, host_address, host_address_v6};
use crate::heap::{List, key};

/// As many as there are addresses for.
pub const MOST_HOSTS: u32 = 64_000;

pub(super) struct Host {
    name: List<u8>,
    pub is_down: bool,
    /// How many ports it has chosen for programs.
    pub ports_chosen: u32,
}

crate::heap::pack_fields!(Host { name, is_down, ports_chosen });

impl Host {
    pub fn new(name: List<u8>) -> Self {
        Self { name, is_down: false, ports_chosen: 0 }
    }
}

impl Network {
    /// What stands for a name in a look-up. As in DNS, case and a final dot make no difference.
    pub fn name_key(name: &[u8]) -> u64 {
        let name = name.strip_suffix(b".").unwrap_or(name);
        key(&*name.iter().map(u8::to_ascii_lowercase).collect::<List<u8>>())
    }

    pub fn host_named(&self, key: u64) -> Option<HostNumber> {
        self.names.get(key)
    }

    /// How many hosts the program has made.
    pub fn host_count(&self) -> u32 {
        self.hosts.len() - 1
    }

    /// The name must be new, and there must be room for another host.
    pub fn add_host(&mut self, name: &[u8]) -> HostNumber {
        let host = self.hosts.len() as HostNumber;
        self.hosts.push(Host::new(name.iter().copied().collect()));
        self.names.insert(Self::name_key(name), host);
        host
    }

    pub fn host_name(&self, host: HostNumber) -> &[u8] {
        &self.hosts[host.into()].name
    }

    #[inline(always)]
    pub fn is_down(&self, host: HostNumber) -> bool {
        self.hosts[host as u32].is_down
    }

    pub fn host_at(&self, address: Addr) -> Option<HostNumber> {
        address.host().filter(|&host| u32::from(host) < self.hosts.len())
    }

    /// A host's socket that is bound to its loopback address cannot send to another host.
    pub fn can_reach(&self, host: HostNumber, bound: Addr, to: Addr) -> bool {
        let is_local = host != HOME && bound.is_loopback() && self.host_at(bound).is_none();
        !is_local || self.host_at(to).is_none_or(|other| other == host)
    }

    /// Where packets to `to` come from, for a socket of `host` that is bound to `bound`.
    pub fn source(&self, host: HostNumber, bound: Addr, to_host: HostNumber, to: Addr) -> Addr {
        let ip = match (to.is_v4(), self.host_at(to)) {
            _ if !bound.is_wildcard() => bound.ip,
            (_, None) if host == to_host && !to.is_loopback() => to.ip,
            (is_v4, None) if host == to_host => Addr::loopback(is_v4, 0).ip,
            (is_v4, _) if host == HOME => Addr::loopback(is_v4, 0).ip,
            (true, _) => host_address(host).to_ipv6_mapped(),
            (false, _) => host_address_v6(host),
        };
        Addr { ip, port: bound.port }
    }

    /// Its sockets fall silent and its ports are free. Packets that have left it still arrive.
    pub fn crash(&mut self, host: HostNumber) {
        self.hosts[host.into()].is_down = true;
        self.record([host; 2], NetAct::Crashed, Label::default());
        for id in 0..self.ends.len() {
            if self.ends[id].serial != 0 && self.ends[id].host == host {
                self.silence(id);
            }
        }
        for &id in self.bindings.indices().iter() {
            if self.bindings[id].host == host {
                self.unbind(id);
            }
        }
        self.refresh(|from, to| from == host || to == host);
    }

    /// Brings a host back if it has crashed, and resets the connections that it had.
    pub fn restart(&mut self, host: HostNumber) {
        if !std::mem::take(&mut self.hosts[host.into()].is_down) {
            return;
        }
        self.record([host; 2], NetAct::Restarted, Label::default());
        for id in 0..self.ends.len() {
            let end = &self.ends[id];
            if end.serial != 0 && end.host == host && end.phase == Phase::Crashed {
                self.answer_with_reset(id, Message::Data);
            }
        }
        self.refresh(|from, to| from == host || to == host);
    }
}
