//! UDP. Each datagram crosses its link on its own, so jitter can change their order.

use super::links::Fate;
use super::{Addr, BindingId, Label, Network, Notice, Transport};
use crate::event::{HostNumber, Message, NetAct};
use crate::heap::List;
use crate::model::Deadline;

/// A link of limited bandwidth drops datagrams while this many bytes wait to leave: Linux's default
/// queue of 1,000 packets, of 1,500 bytes each.
const LONGEST_QUEUE: u128 = 1_500_000;

pub type DatagramId = u32;

pub struct Datagram {
    pub hosts: [HostNumber; 2],
    pub from: Addr,
    pub to: Addr,
    pub bytes: List<u8>,
    label: Label,
}

crate::heap::pack_fields!(Datagram { hosts, from, to, bytes, label });

impl Network {
    pub fn send_datagram(&mut self, sender: BindingId, to_host: HostNumber, to: Addr, data: &[u8]) {
        let (host, bound) = (self.bindings[sender].host, self.bindings[sender].address);
        let mut bytes = List::zeroed(data.len() as u32);
        bytes.copy_from_slice(data);
        let label = Label { message: Message::Datagram, bytes: bytes.len(), number: 0 };
        let from = self.source(host, bound, to_host, to);
        self.launch_datagram(Datagram { hosts: [host, to_host], from, to, bytes, label });
    }

    fn launch_datagram(&mut self, mut datagram: Datagram) {
        datagram.label.number = self.next_serial();
        let (Datagram { hosts, label, .. }, link) = (&datagram, self.links.find(datagram.hosts));
        let (hosts, label) = (*hosts, *label);
        if self.links.at(link).backlog(self.now) < LONGEST_QUEUE
            && let Fate::Arrives(at) = self.cross(link, label.bytes, self.now)
        {
            self.record(hosts, NetAct::Sent, label);
            let id = self.datagrams.insert(datagram);
            self.datagram_timers.set(id, Deadline::at(at));
        } else {
            self.record(hosts, NetAct::Lost, label);
        }
    }

    pub(super) fn land_datagram(&mut self, id: DatagramId) {
        let Datagram { hosts: [a, b], from, to, label, .. } = self.datagrams[id];
        if self.is_down(b) {
            self.datagrams.remove(id);
            return self.record([a, b], NetAct::Lost, label);
        }
        self.record([b, a], NetAct::Arrived, label);
        let receiver = self.receiver(b, Transport::Udp, to, Some(from));
        if let (Message::Datagram, Some(receiver)) = (label.message, receiver) {
            return self.notices.push(Notice::Datagram(id, receiver));
        }
        self.datagrams.remove(id);
        // Only a connected socket hears of a refusal: udp(7).
        let is_connected = |id: &BindingId| self.bindings[*id].peer.is_some();
        if label.message == Message::Refusal {
            receiver
                .filter(is_connected)
                .into_iter()
                .for_each(|id| self.notices.push(Notice::Refused(id)));
        } else if self.receiver(a, Transport::Udp, from, Some(to)).filter(is_connected).is_some() {
            let (label, bytes) =
                (Label { message: Message::Refusal, ..Label::default() }, List::new());
            self.launch_datagram(Datagram { hosts: [b, a], from: to, to: from, bytes, label });
        }
    }

    pub fn take_datagram(&mut self, id: DatagramId) -> Datagram {
        self.datagrams.remove(id)
    }

    /// The engine has taken every datagram that has landed, so all that are left are on a link.
    pub(super) fn drop_cut_datagrams(&mut self) {
        for &id in self.datagrams.indices().iter() {
            if self.links.at(self.links.find(self.datagrams[id].hosts)).is_cut {
                self.datagram_timers.cancel(id);
                let Datagram { hosts, label, .. } = self.datagrams.remove(id);
                self.record(hosts, NetAct::Lost, label);
            }
        }
    }
}
