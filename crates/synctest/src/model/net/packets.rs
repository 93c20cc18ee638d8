//! TCP on the wire: handshakes, data, resets, loss and retransmission.
//!
//! The packets of one end arrive in order, so a lost one holds up those behind it. There are no
//! acknowledgements. A sender simply knows what has arrived, unless the way back is blocked.

use super::links::Fate;
use super::timeouts::Silence;
use super::{BindingId, EndId, Fault, Label, Network, Notice, Phase, Transport};
use crate::event::{HostNumber, Message, NetAct};
use crate::model::{Deadline, MILLISECOND, NEVER, SECOND};

/// `TCP_TIMEOUT_INIT`, `TCP_RTO_MIN` and `TCP_RTO_MAX` of Linux's `include/net/tcp.h`.
const FIRST_HANDSHAKE_RETRY: u64 = SECOND;
const FIRST_RETRY: u64 = 200 * MILLISECOND;
pub(super) const LONGEST_RETRY: u64 = 120 * SECOND;

#[derive(Clone, Copy)]
pub(super) struct Packet {
    label: Label,
    pub first_sent: u64,
    /// When it arrives or, if it has been lost, is sent again. `NEVER` while a partition holds it.
    at: u64,
    is_lost: bool,
    losses: u8,
}

impl Network {
    #[inline(always)]
    pub(super) fn hosts_of(&self, id: EndId) -> [HostNumber; 2] {
        [self.ends[id].host, self.ends[id ^ 1].host]
    }

    /// Sends a new packet.
    pub(super) fn emit(&mut self, id: EndId, message: Message, bytes: u32) {
        let label = Label { message, bytes, number: 0 };
        let packet = Packet { label, first_sent: self.now, at: 0, is_lost: false, losses: 0 };
        let packet = self.launch(id, packet, self.now);
        self.ends[id].packets.push(packet);
    }

    /// Puts a packet on the end's link at time `at`.
    fn launch(&mut self, id: EndId, mut packet: Packet, at: u64) -> Packet {
        (packet.label.number, packet.is_lost) = (self.next_serial(), false);
        let act = match self.cross(self.ends[id].link, packet.label.bytes, at) {
            Fate::Arrives(at) => {
                packet.at = at;
                NetAct::Sent
            }
            Fate::Cut => {
                packet.at = NEVER;
                NetAct::Held
            }
            Fate::Lost => {
                packet = self.lose(id, packet, at);
                NetAct::Lost
            }
        };
        self.record(self.hosts_of(id), act, packet.label);
        packet
    }

    /// The wait before the packet is sent again doubles with each loss, as RFC 6298 has it.
    fn lose(&self, id: EndId, packet: Packet, at: u64) -> Packet {
        let delay = |id| self.links.at(self.ends[id].link).longest_delay();
        let first = match packet.label.message {
            Message::Connect | Message::Accept => FIRST_HANDSHAKE_RETRY,
            _ => FIRST_RETRY.saturating_add(delay(id)).saturating_add(delay(id ^ 1)),
        };
        let wait = first.saturating_mul(1 << packet.losses).min(LONGEST_RETRY);
        Packet { at: at + wait, is_lost: true, losses: (packet.losses + 1).min(16), ..packet }
    }

    /// Called when the end's timer is due.
    pub(super) fn step(&mut self, id: EndId) {
        self.ends[id].timer = NEVER;
        while !self.ends[id].packets.is_empty() {
            let first = self.ends[id].packets.get(0);
            if first.at > self.now {
                break;
            }
            let hosts @ [from, to] = self.hosts_of(id);
            if first.is_lost {
                let again = self.launch(id, first, first.at);
                self.ends[id].packets.set(0, again);
            } else if self.is_down(to) {
                self.record(hosts, NetAct::Lost, first.label);
                let lost = self.lose(id, first, self.now);
                self.ends[id].packets.set(0, lost);
            } else {
                self.ends[id].packets.skip(1);
                self.record([to, from], NetAct::Arrived, first.label);
                self.note_arrival(id, first.first_sent);
                self.receive(id ^ 1, first.label);
                self.settle(id ^ 1);
            }
            if matches!(self.ends[id].phase, Phase::Crashed) && self.is_down(from) {
                self.silence(id);
            }
        }
        self.check_timeouts(id);
        self.settle(id);
    }

    fn receive(&mut self, id: EndId, Label { message, bytes, .. }: Label) {
        let end = &mut self.ends[id];
        match (message, end.phase) {
            (Message::Data, Phase::Open) if end.is_held => {
                let sender = &mut self.ends[id ^ 1];
                sender.arrived += bytes;
                if sender.wants_room {
                    self.notify(id ^ 1);
                }
                self.notify(id);
            }
            (Message::Connect, Phase::Unborn) => self.greet(id),
            (Message::Accept, Phase::Dialling) => {
                end.phase = Phase::Open;
                self.emit(id, Message::Confirm, 0);
                self.notify(id);
            }
            (Message::Confirm, Phase::Greeting) => {
                (end.phase, end.is_held) = (Phase::Open, true);
                let listener = end.listener.expect("a greeting has a place in a backlog");
                self.notices.push(Notice::Incoming(id, listener));
            }
            (Message::Finish, Phase::Open) => {
                end.has_end_of_stream = true;
                self.notify(id);
            }
            (Message::Reset, Phase::Dialling) => self.give_up(id, Fault::Refused),
            (Message::Reset, _) => {
                let fault = if end.has_end_of_stream { Fault::Broken } else { Fault::Reset };
                self.give_up(id, fault);
            }
            (_, Phase::Open) => self.abort(id, Fault::Reset),
            _ => self.answer_with_reset(id, message),
        }
    }

    /// An end that is over has got this message. Only the last of an orderly close needs no answer.
    pub(super) fn answer_with_reset(&mut self, id: EndId, message: Message) {
        let (end, last) = (&self.ends[id], self.ends[id].packets.len().checked_sub(1));
        let has_answered =
            last.is_some_and(|at| end.packets.get(at).label.message == Message::Reset);
        let is_orderly = message == Message::Finish && end.has_sent_finish;
        if !has_answered && !is_orderly && !self.ends[id ^ 1].is_over() {
            self.emit(id, Message::Reset, 0);
        }
    }

    /// A request to connect has come to this end's host.
    pub(super) fn greet(&mut self, id: EndId) {
        let (end, from) = (&self.ends[id], self.ends[id ^ 1].address);
        let Some(listener) = self.receiver(end.host, Transport::Tcp, end.address, Some(from))
        else {
            self.ends[id].phase = Phase::Gone;
            return self.emit(id, Message::Reset, 0);
        };
        (self.ends[id].phase, self.ends[id].listener) = (Phase::Waiting, Some(listener));
        self.bindings[listener].waiting.push(id);
        self.admit_waiting(listener);
    }

    /// Linux admits one connection more than the backlog. It drops the rest, for their clients to
    /// try again. Here they are admitted as soon as there is room.
    pub(super) fn admit_waiting(&mut self, listener: BindingId) {
        loop {
            let binding = &mut self.bindings[listener];
            if binding.waiting.is_empty() || binding.backlog.is_none_or(|n| binding.admitted > n) {
                return;
            }
            binding.admitted += 1;
            let id = binding.waiting.remove(0);
            (self.ends[id].phase, self.ends[id].options) = (Phase::Greeting, binding.options);
            self.ends[id].silence = Silence::since(self.now);
            self.emit(id, Message::Accept, 0);
            self.settle(id);
        }
    }

    /// Keeps only the end's first `count` packets, and nothing that is unsent.
    fn keep_packets(&mut self, id: EndId, count: u32) {
        let end = &mut self.ends[id];
        end.packets.truncate(count);
        let bytes = (0..end.packets.len()).map(|index| end.packets.get(index).label.bytes);
        end.bytes.truncate(end.arrived + bytes.sum::<u32>());
        (end.unsent, end.urgent) = (0, end.urgent.filter(|&index| index < end.bytes.len()));
    }

    /// Ends it in this phase. A handshake that has not finished gives up its place.
    fn leave(&mut self, id: EndId, phase: Phase) {
        match (std::mem::replace(&mut self.ends[id].phase, phase), self.ends[id].listener) {
            (Phase::Waiting, Some(listener)) => {
                self.ends[id].listener = None;
                self.bindings[listener].waiting.retain(|&other| other != id);
            }
            (Phase::Greeting, _) if phase == Phase::Gone => self.accept(id),
            (Phase::Dialling, _) if self.ends[id ^ 1].phase == Phase::Waiting => {
                self.leave(id ^ 1, Phase::Gone);
            }
            _ => {}
        }
        self.notify(id);
    }

    /// Ends it and says nothing to the other end.
    pub(super) fn give_up(&mut self, id: EndId, fault: Fault) {
        self.keep_packets(id, 0);
        if !self.ends[id].is_over() {
            self.ends[id].fault = Some(fault);
            self.leave(id, Phase::Gone);
        }
    }

    /// Ends it, and sends a reset behind the packets that have left.
    pub(super) fn abort(&mut self, id: EndId, fault: Fault) {
        if self.ends[id].is_over() {
            return self.notify(id);
        }
        self.keep_packets(id, u32::MAX);
        self.ends[id].fault = Some(fault);
        self.leave(id, Phase::Gone);
        self.emit(id, Message::Reset, 0);
        self.settle(id);
    }

    /// The end's host has crashed, so nobody is left to send a packet again.
    pub(super) fn silence(&mut self, id: EndId) {
        let packets = &self.ends[id].packets;
        let is_flying =
            |&index: &u32| packets.get(index).at != NEVER && !packets.get(index).is_lost;
        let flying = (0..packets.len()).take_while(is_flying).count();
        self.keep_packets(id, flying as u32);
        if !self.ends[id].is_over() {
            self.leave(id, Phase::Crashed);
        }
    }

    /// Brings up to date the ends whose hosts are chosen, after a change to their link or host.
    pub(super) fn refresh(&mut self, is_chosen: impl Fn(HostNumber, HostNumber) -> bool) {
        let chosen = |all: &Self, id: EndId| {
            all.ends[id].serial != 0 && is_chosen(all.ends[id].host, all.ends[id ^ 1].host)
        };
        for id in 0..self.ends.len() {
            if chosen(self, id) {
                self.ends[id].link = self.links.find(self.hosts_of(id));
            }
        }
        for id in 0..self.ends.len() {
            if !chosen(self, id) {
                continue;
            }
            let link = *self.links.at(self.ends[id].link);
            self.ends[id].ready_at = self.ends[id].ready_at.min(link.busy_until);
            for index in 0..self.ends[id].packets.len() {
                let packet = self.ends[id].packets.get(index);
                if link.is_cut != (packet.at == NEVER) {
                    let packet = self.launch(id, packet, self.now);
                    self.ends[id].packets.set(index, packet);
                }
            }
            if self.is_down(self.ends[id].host) {
                self.silence(id);
            }
            self.note_way_back(id);
            self.settle(id);
        }
    }

    /// Sends what can be sent now. Behind a partition or a loss, data waits in the buffer.
    fn transmit(&mut self, id: EndId) {
        loop {
            let (end, link) = (&self.ends[id], self.links.at(self.ends[id].link));
            let is_stuck = !end.packets.is_empty() && {
                let first = end.packets.get(0);
                first.at == NEVER || first.losses > 1
            };
            if end.unsent == 0 || end.ready_at > self.now || is_stuck {
                break;
            }
            let bytes = if end.unsent < link.segment() { end.unsent } else { link.segment() };
            self.emit(id, Message::Data, bytes);
            let end = &mut self.ends[id];
            (end.unsent, end.ready_at) = (end.unsent - bytes, self.links.at(end.link).busy_until);
        }
        let end = &mut self.ends[id];
        if end.is_finished && end.unsent == 0 && !std::mem::replace(&mut end.has_sent_finish, true)
        {
            self.emit(id, Message::Finish, 0);
        }
    }

    /// Called after any change to an end. Sends what it can, and sets its timer or frees it.
    pub(super) fn settle(&mut self, id: EndId) {
        let end = &self.ends[id];
        if matches!(end.phase, Phase::Open) && (end.unsent != 0 || end.is_finished) {
            self.transmit(id);
            let end = &mut self.ends[id];
            if !end.is_held && end.has_sent_finish && end.packets.is_empty() {
                end.phase = Phase::Gone;
            }
        }
        self.set_timer(id);
        if self.ends[id].is_over() {
            self.set_timer(id ^ 1);
            self.free_if_idle(id);
        }
    }

    fn set_timer(&mut self, id: EndId) {
        let mut at = self.next_timeout(id);
        let end = &mut self.ends[id];
        if !end.packets.is_empty() && end.packets.get(0).at < at {
            at = end.packets.get(0).at;
        }
        if end.unsent != 0 && end.ready_at > self.now && end.ready_at < at {
            at = end.ready_at;
        }
        if at != end.timer {
            end.timer = at;
            self.end_timers.cancel(id);
            if at != NEVER {
                self.end_timers.set(id, Deadline::at(at));
            }
        }
    }
}
