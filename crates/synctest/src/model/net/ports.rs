//! Which socket has which port on each host: bind(2), listen(2).

use super::address::{ANY_V4, Addr};
use super::{EndId, Fault, Network, Options, Phase};
use crate::event::{HOME, HostNumber};
use crate::heap::{List, key};
use std::net::Ipv6Addr;

/// Linux's default `ip_local_port_range`.
const FIRST_PORT: u32 = 32_768;
const PORTS: u32 = 61_000 - FIRST_PORT;

pub type BindingId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Transport {
    Tcp,
    Udp,
}

/// A socket's claim on a port.
pub struct Binding {
    pub host: HostNumber,
    pub transport: Transport,
    pub address: Addr,
    pub is_v6_only: bool,
    pub reuses_address: bool,
    pub reuses_port: bool,
    /// Where a UDP socket is connected to.
    pub peer: Option<Addr>,
    /// A listener's backlog, and the options that its connections start with.
    pub(super) backlog: Option<u32>,
    pub(super) options: Options,
    /// How many connections it has admitted that nobody has accepted.
    pub(super) admitted: u32,
    /// The handshakes that a full backlog has put off.
    pub(super) waiting: List<EndId>,
    /// The next binding with the same host, transport and port.
    older: Option<BindingId>,
}

crate::heap::pack_fields! {
    Binding {
        host, transport, address, is_v6_only, reuses_address, reuses_port, peer, backlog, options,
        admitted, waiting, older,
    }
}

impl Binding {
    pub fn new(host: HostNumber, transport: Transport, address: Addr) -> Self {
        Self {
            host,
            transport,
            address,
            is_v6_only: false,
            reuses_address: false,
            reuses_port: false,
            peer: None,
            backlog: None,
            options: Options::default(),
            admitted: 0,
            waiting: List::new(),
            older: None,
        }
    }

    fn covers(&self, to: Addr) -> bool {
        match self.address.ip {
            ANY_V4 => to.is_v4(),
            Ipv6Addr::UNSPECIFIED => !(self.is_v6_only && to.is_v4()),
            ip => ip == to.ip,
        }
    }

    /// `listens` is whether this one listens or is about to.
    fn conflicts_with(&self, other: &Self, listens: bool) -> bool {
        let may_share = (self.reuses_port && other.reuses_port)
            || (self.reuses_address && other.reuses_address && other.backlog.is_none() && !listens);
        (self.covers(other.address) || other.covers(self.address)) && !may_share
    }
}

fn port_key(host: HostNumber, transport: Transport, port: u16) -> u64 {
    u64::from(host) << 24 | (transport as u64) << 16 | u64::from(port)
}

impl Network {
    pub fn binding(&mut self, id: BindingId) -> &mut Binding {
        &mut self.bindings[id]
    }

    pub fn has_binding(&self, id: BindingId) -> bool {
        self.bindings.get(id).is_some()
    }

    /// The bindings of a port, the newest first.
    pub fn at_port(
        &self,
        host: HostNumber,
        transport: Transport,
        port: u16,
    ) -> impl Iterator<Item = BindingId> + Clone {
        let newest = self.ports.get(port_key(host, transport, port));
        std::iter::successors(newest, |&id| self.bindings[id].older)
    }

    /// The next port in turn that is not bound and that `is_free` accepts.
    fn choose_port(
        &mut self,
        host: HostNumber,
        transport: Transport,
        is_free: impl Fn(&Self, u16) -> bool,
    ) -> Option<u16> {
        (0..PORTS).find_map(|_| {
            let count = &mut self.hosts[host.into()].ports_chosen;
            let port = (FIRST_PORT + *count) as u16;
            *count = (*count + 1) % PORTS;
            let is_unbound = self.ports.get(port_key(host, transport, port)).is_none();
            (is_unbound && is_free(self, port)).then_some(port)
        })
    }

    /// Gives `from` a port, unless it has one, and keeps that for a connection to `to`.
    pub(super) fn take_dialling_port(
        &mut self,
        host: HostNumber,
        mut from: Addr,
        to: Addr,
    ) -> Result<Addr, Fault> {
        let is_free = |all: &Self, port| all.dialled.get(key((host, port, to))).is_none();
        from.port = match from.port {
            0 => self.choose_port(host, Transport::Tcp, is_free).ok_or(Fault::NoSuchAddress)?,
            port => port,
        };
        self.dialled.insert(key((host, from.port, to)), ());
        Ok(from)
    }

    /// The kernel has the ports of the test's own host, so a binding there is only noted.
    pub fn bind(&mut self, mut binding: Binding) -> Result<BindingId, Fault> {
        let Binding { host, transport, address, .. } = binding;
        if host != HOME {
            let is_own = match self.host_at(address) {
                Some(owner) => owner == host,
                None => address.is_wildcard() || address.is_loopback(),
            };
            if !is_own {
                return Err(Fault::NoSuchAddress);
            }
            let conflicts = |other| binding.conflicts_with(&self.bindings[other], false);
            if self.at_port(host, transport, address.port).any(conflicts) {
                return Err(Fault::AddressInUse);
            }
            if address.port == 0 {
                binding.address.port =
                    self.choose_port(host, transport, |_, _| true).ok_or(Fault::AddressInUse)?;
            }
        }
        let key = port_key(host, transport, binding.address.port);
        binding.older = self.ports.get(key);
        let id = self.bindings.insert(binding);
        self.ports.insert(key, id);
        Ok(id)
    }

    /// Starts to listen, or changes a listener's options and, if one is given, its backlog.
    pub fn listen(
        &mut self,
        id: BindingId,
        backlog: Option<u32>,
        options: Options,
    ) -> Result<(), Fault> {
        let own = &self.bindings[id];
        let conflicts = |other| {
            let listener: &Binding = &self.bindings[other];
            other != id && listener.backlog.is_some() && own.conflicts_with(listener, true)
        };
        if own.host != HOME
            && backlog.is_some()
            && self.at_port(own.host, own.transport, own.address.port).any(conflicts)
        {
            return Err(Fault::AddressInUse);
        }
        let binding = &mut self.bindings[id];
        (binding.backlog, binding.options) = (backlog.or(binding.backlog), options);
        self.admit_waiting(id);
        Ok(())
    }

    /// Resets the connections that wait to be accepted, and turns away those that wait for room.
    pub fn stop_listening(&mut self, id: BindingId) {
        let binding = &mut self.bindings[id];
        let waiting = std::mem::take(&mut binding.waiting);
        waiting.iter().for_each(|&end| self.ends[end].listener = None);
        if binding.backlog.take().is_some() && std::mem::take(&mut binding.admitted) != 0 {
            for end in 0..self.ends.len() {
                if self.ends[end].listener.take_if(|listener| *listener == id).is_some() {
                    self.abort(end, Fault::Reset);
                }
            }
        }
        for &end in waiting.iter() {
            self.ends[end].phase = Phase::Unborn;
            self.greet(end);
            self.settle(end);
        }
    }

    pub fn unbind(&mut self, id: BindingId) {
        self.stop_listening(id);
        let Binding { host, transport, address, older, .. } = self.bindings[id];
        let key = port_key(host, transport, address.port);
        let is_newer = |&other: &BindingId| self.bindings[other].older == Some(id);
        let newer = self.at_port(host, transport, address.port).find(is_newer);
        match (newer, older) {
            (Some(newer), _) => self.bindings[newer].older = older,
            (None, Some(older)) => self.ports.insert(key, older),
            (None, None) => _ = self.ports.remove(key),
        }
        self.bindings.remove(id);
    }

    /// The socket of `host` that takes packets for `to`. With `from`, a connected one must agree.
    pub fn receiver(
        &self,
        host: HostNumber,
        transport: Transport,
        to: Addr,
        from: Option<Addr>,
    ) -> Option<BindingId> {
        let rank = |id: BindingId| {
            let binding = &self.bindings[id];
            let takes = binding.covers(to)
                && (transport == Transport::Udp || binding.backlog.is_some())
                && binding.peer.zip(from).is_none_or(|(peer, from)| peer == from);
            let is_exact = !binding.address.is_wildcard();
            takes.then_some((binding.peer.is_some(), is_exact, binding.address.is_v4()))
        };
        let all = self.at_port(host, transport, to.port);
        let best = all.clone().filter_map(rank).max()?;
        let mut equals = all.filter(|&id| rank(id) == Some(best));
        // Sockets that share a port with `SO_REUSEPORT` share its clients.
        let sharers = equals.clone().take_while(|&id| self.bindings[id].reuses_port).count();
        equals.nth(usize::from(from.map_or(0, |from| from.port)) % sharers.max(1))
    }

    /// The host to which `host` sends packets for `to`, or `None` if that is outside. A host's
    /// loopback address leads to its own socket there, or else to the test's.
    pub fn locate(
        &self,
        host: HostNumber,
        transport: Transport,
        to: Addr,
        is_this_machine: impl FnOnce() -> bool,
    ) -> Option<HostNumber> {
        self.host_at(to).or_else(|| {
            let has_socket =
                |&host: &HostNumber| self.receiver(host, transport, to, None).is_some();
            let first = if to.is_loopback() { host } else { HOME };
            let found = [first, HOME].into_iter().find(has_socket)?;
            (to.is_loopback() || is_this_machine()).then_some(found)
        })
    }
}
