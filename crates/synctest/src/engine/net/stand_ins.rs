//! UDP across the model's links.
//!
//! A program's UDP socket stays real. For each address that it exchanges datagrams with, the relay has
//! a real socket, the *stand-in*. A datagram really goes to the stand-in of its destination, crosses the
//! model, and really arrives from the stand-in of its source. Programs see only the model's addresses.

use super::kept::Slot;
use super::requests::Answer;
use super::{Relay, Source};
use crate::event::{HOME, HostNumber};
use crate::heap::{List, Map, Slab, key};
use crate::model::net::{Addr, BindingId, DatagramId, Transport};
use crate::sys::net::{self, Address, Owned};
use std::net::Ipv4Addr;

/// Past this many, the ones that have been used least lately are closed.
const MOST: u32 = 4096;
/// The second byte of the addresses of stand-ins for IPv4. The last two count up.
const BLOCK: u8 = 254;

#[derive(Clone, Copy)]
struct StandIn {
    slot: Slot,
    host: HostNumber,
    address: Addr,
    real: Addr,
    used_at: u64,
}

#[derive(Default)]
pub(super) struct StandIns {
    all: Slab<StandIn>,
    /// By host, address and whether it is really for IPv4.
    by_address: Map<u32>,
    /// What each real address stands for. A datagram may be read after its stand-in has been closed.
    meanings: Map<Addr>,
    made: u16,
    uses: u64,
}

crate::heap::pack_fields!(StandIns { all, by_address, meanings, made, uses });

impl StandIns {
    pub fn is_in_use(&self) -> bool {
        self.all.len() != 0
    }
}

/// Whether a datagram from this address may have come through the relay.
pub fn may_be_stand_in(from: Addr) -> bool {
    from.ip.to_ipv4_mapped().map_or(from.is_loopback(), |ip| ip.octets()[..2] == [127, BLOCK])
}

/// IPv6 has one loopback address, so there the port tells stand-ins apart.
fn meaning_key(real: Addr) -> u64 {
    real.ip.to_ipv4_mapped().map_or(real.port.into(), |ip| ip.to_bits().into())
}

impl Relay {
    fn stand_in(&mut self, host: HostNumber, address: Addr, is_v4: bool) -> Option<u32> {
        let name = key((host, address, is_v4));
        let id = self.stand_ins.by_address.get(name).or_else(|| {
            if self.stand_ins.all.len() >= MOST {
                self.close_idle_stand_ins();
            }
            self.stand_ins.made = self.stand_ins.made.wrapping_add(1);
            let [high, low] = self.stand_ins.made.to_be_bytes();
            let own = Addr { ip: Ipv4Addr::new(127, BLOCK, high, low).to_ipv6_mapped(), port: 0 };
            let socket = Owned::internet(!is_v4, libc::SOCK_DGRAM);
            if Address::of(if is_v4 { own } else { Addr::loopback(false, 0) }, !is_v4)
                .bind(socket.0)
                != 0
            {
                return None;
            }
            let (real, id) = (net::local_address(socket.0), self.stand_ins.all.next_index());
            let slot = self.watch(socket, Source::StandIn, id)?;
            self.stand_ins.by_address.insert(name, id);
            self.stand_ins.meanings.insert(meaning_key(real), address);
            Some(self.stand_ins.all.insert(StandIn { slot, host, address, real, used_at: 0 }))
        })?;
        self.stand_ins.uses += 1;
        self.stand_ins.all[id].used_at = self.stand_ins.uses;
        Some(id)
    }

    fn close_idle_stand_ins(&mut self) {
        let all = &mut self.stand_ins;
        self.bindings.stand_ins().for_each(|id| all.all[id].used_at = all.uses);
        let is_idle = |stand_in: &StandIn| stand_in.used_at + u64::from(MOST / 2) < all.uses;
        let idle: List<u32> =
            all.all.iter().filter(|(_, one)| is_idle(one)).map(|(id, _)| id).collect();
        for &id in idle.iter() {
            let StandIn { slot, host, address, real, .. } = all.all.remove(id);
            all.by_address.remove(key((host, address, real.is_v4())));
            if !real.is_v4() {
                all.meanings.remove(meaning_key(real));
            }
            self.kept.close(slot);
        }
    }

    /// Where a socket is really to send a datagram for `to`, or else for where it is connected.
    pub(super) fn route(&mut self, sender: BindingId, to: Option<Addr>, connects: bool) -> Answer {
        if connects {
            self.network.binding(sender).peer = to;
            self.bindings.get(sender).stand_in = None;
        }
        let binding = self.network.binding(sender);
        let (host, bound, is_to_peer) = (binding.host, binding.address, to.is_none() || connects);
        let Some(to) = to.or(binding.peer) else { return Answer::Outside };
        if is_to_peer && self.bindings.get(sender).stand_in.is_some() {
            return Answer::Relayed(None);
        }
        let Some(to_host) =
            self.network.locate(host, Transport::Udp, to, || net::is_this_machine(to))
        else {
            return Answer::Outside;
        };
        if [host, to_host] == [HOME; 2] && !self.network.has_default_latency() {
            let receiver = self.network.receiver(HOME, Transport::Udp, to, None);
            let is_given_away = receiver.is_some_and(|id| self.bindings.get(id).is_given_away);
            return if is_given_away { Answer::Outside } else { Answer::Direct };
        }
        if !self.network.can_reach(host, bound, to) {
            return Answer::Failed(libc::EINVAL);
        }
        let is_v4 = if host == HOME { to.is_v4() } else { self.bindings.real(sender).is_v4() };
        let Some(id) = self.stand_in(to_host, to, is_v4) else {
            return Answer::Failed(libc::ENOBUFS);
        };
        if is_to_peer {
            self.bindings.get(sender).stand_in = Some(id);
        }
        Answer::Relayed(Some(self.stand_ins.all[id].real))
    }

    /// The source of a datagram that a socket has really received from `real`.
    pub(super) fn source(&mut self, receiver: BindingId, real: Addr, is_empty: bool) -> Answer {
        match self.stand_ins.meanings.get(meaning_key(real)) {
            Some(_) if is_empty && std::mem::take(&mut self.bindings.get(receiver).is_refused) => {
                Answer::Failed(libc::ECONNREFUSED)
            }
            Some(address) => Answer::Address(address),
            None => Answer::Outside,
        }
    }

    /// Puts what has been sent to a stand-in on its way.
    pub(super) fn take_datagrams(&mut self, id: u32) {
        let Some(&StandIn { slot, host, address, .. }) = self.stand_ins.all.get(id) else { return };
        while let Some((length, from)) = net::receive_from(self.kept.fd(slot), &mut self.buffer) {
            let from = from.internet().unwrap_or(Addr::NONE);
            let at_home = || self.network.receiver(HOME, Transport::Udp, from, None);
            if let Some(sender) = self.bindings.at_real(from).or_else(at_home) {
                self.network.send_datagram(sender, host, address, &(*self.buffer)[..length]);
            }
        }
    }

    pub(super) fn take_all_datagrams(&mut self) {
        self.stand_ins.all.indices().iter().for_each(|&id| self.take_datagrams(id));
    }

    fn send_from(&mut self, stand_in: u32, bytes: &[u8], to: Addr) {
        let fd = self.kept.fd(self.stand_ins.all[stand_in].slot);
        net::send_to(fd, bytes, &Address::of(to, !to.is_v4()));
        (self.has_acted, self.needs_fence) = (true, true);
    }

    pub(super) fn deliver(&mut self, id: DatagramId, receiver: BindingId) {
        let datagram = self.network.take_datagram(id);
        if !self.network.has_binding(receiver) {
            return;
        }
        let to = if datagram.hosts[1] == HOME { datagram.to } else { self.bindings.real(receiver) };
        let connected = self.bindings.get(receiver).stand_in;
        if let Some(from) =
            connected.or_else(|| self.stand_in(datagram.hosts[0], datagram.from, to.is_v4()))
        {
            self.send_from(from, &datagram.bytes, to);
        }
    }

    pub(super) fn deliver_refusal(&mut self, sender: BindingId) {
        if self.network.has_binding(sender)
            && let Some(from) = self.bindings.get(sender).stand_in
            && !std::mem::replace(&mut self.bindings.get(sender).is_refused, true)
        {
            let own = self.bindings.real(sender);
            let is_v4 = self.stand_ins.all[from].real.is_v4();
            self.send_from(
                from,
                &[],
                if own.is_v4() == is_v4 { own } else { Addr::loopback(is_v4, own.port) },
            );
        }
    }
}
