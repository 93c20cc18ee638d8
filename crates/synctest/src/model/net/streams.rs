//! TCP as a program sees it: the two ends of a connection, and what can be done with one.

use super::packets::Packet;
use super::timeouts::Silence;
use super::{Addr, BindingId, Network, Notice, Options, Queue};
use crate::event::{HostNumber, Message};
use crate::heap::key;
use crate::model::NEVER;

/// The other end of a connection is `id ^ 1`.
pub type EndId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Phase {
    /// No request to connect has reached it.
    Unborn,
    /// The request waits for room in its listener's backlog.
    Waiting,
    /// It has sent the request, or else the reply.
    Dialling,
    Greeting,
    Open,
    /// It has been reset, has timed out, or has been closed and has sent all that it had.
    Gone,
    /// Its host has crashed since it was made.
    Crashed,
}

/// Why a call or a connection has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Fault {
    Refused,
    Reset,
    /// It was reset after the other end had finished sending.
    Broken,
    TimedOut,
    AddressInUse,
    NoSuchAddress,
}

pub struct End {
    /// Tells apart the connections that have had this id. Zero while none has.
    pub serial: u32,
    pub host: HostNumber,
    pub address: Addr,
    pub phase: Phase,
    /// Why it has gone, until the program has been told.
    pub fault: Option<Fault>,
    pub options: Options,
    /// Whether the other end has finished sending, and all of that has arrived.
    pub has_end_of_stream: bool,
    /// Whether a program has it, or may yet accept it.
    pub is_held: bool,
    /// The listener in whose backlog it is, or for which it waits.
    pub listener: Option<BindingId>,
    pub(super) has_notice: bool,
    /// The place of the link that it sends on.
    pub(super) link: u32,
    /// What it has written and the other end has not consumed: first what has arrived, then what is
    /// in packets, and last what is unsent.
    pub(super) bytes: Queue<u8>,
    pub(super) arrived: u32,
    pub(super) unsent: u32,
    /// The index in `bytes` of a byte that was sent with `MSG_OOB`.
    pub(super) urgent: Option<u32>,
    pub(super) packets: Queue<Packet>,
    /// When its last packet will have left, on a link of limited bandwidth.
    pub(super) ready_at: u64,
    /// Whether the program has finished writing, and whether a packet says so.
    pub is_finished: bool,
    pub(super) has_sent_finish: bool,
    /// Whether the engine waits for room.
    pub wants_room: bool,
    pub(super) silence: Silence,
    /// When its timer is due.
    pub(super) timer: u64,
}

crate::heap::pack_fields! {
    End {
        serial, host, address, phase, fault, options, has_end_of_stream, is_held, listener,
        has_notice, link, bytes, arrived, unsent, urgent, packets, ready_at, is_finished,
        has_sent_finish, wants_room, silence, timer,
    }
}

impl End {
    fn new(serial: u32, host: HostNumber, address: Addr, link: u32, now: u64) -> Self {
        Self {
            serial,
            host,
            address,
            phase: Phase::Unborn,
            fault: None,
            options: Options::default(),
            has_end_of_stream: false,
            is_held: false,
            listener: None,
            has_notice: false,
            link,
            bytes: Queue::default(),
            arrived: 0,
            unsent: 0,
            urgent: None,
            packets: Queue::default(),
            ready_at: 0,
            is_finished: false,
            has_sent_finish: false,
            wants_room: false,
            silence: Silence::since(now),
            timer: NEVER,
        }
    }

    #[inline(always)]
    pub(super) fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Unborn | Phase::Gone | Phase::Crashed)
    }

    fn is_idle(&self) -> bool {
        !self.is_held && self.is_over() && self.packets.is_empty()
    }
}

impl Network {
    #[inline(always)]
    pub fn end(&self, id: EndId) -> &End {
        &self.ends[id]
    }

    /// Takes the notice that this end has changed, after which it may get another.
    #[inline(always)]
    pub fn take_notice(&mut self, id: EndId) {
        self.ends[id].has_notice = false;
    }

    #[inline(always)]
    pub fn notify(&mut self, id: EndId) {
        let end = &mut self.ends[id];
        if end.is_held && !end.has_notice {
            end.has_notice = true;
            self.notices.push(Notice::Changed(id));
        }
    }

    fn add_connection(&mut self, hosts @ [a, b]: [HostNumber; 2], [from, to]: [Addr; 2]) -> EndId {
        let serial = self.next_serial();
        let client = End::new(serial, a, from, self.links.find(hosts), self.now);
        let server = End::new(serial, b, to, self.links.find([b, a]), self.now);
        let Some(id) = self.free_ends.pop() else {
            self.ends.push(client);
            self.ends.push(server);
            return self.ends.len() - 2;
        };
        (self.ends[id], self.ends[id + 1]) = (client, server);
        id
    }

    /// Starts a connection between these hosts, from a socket that is bound to `bound`.
    pub fn dial(
        &mut self,
        hosts @ [host, to_host]: [HostNumber; 2],
        [bound, to]: [Addr; 2],
        options: Options,
    ) -> Result<EndId, Fault> {
        let from = self.take_dialling_port(host, self.source(host, bound, to_host, to), to)?;
        let (id, is_down) = (self.add_connection(hosts, [from, to]), self.is_down(host));
        let end = &mut self.ends[id];
        end.phase = if is_down { Phase::Crashed } else { Phase::Dialling };
        (end.is_held, end.options) = (true, options);
        if !is_down {
            self.emit(id, Message::Connect, 0);
            self.settle(id);
        }
        Ok(id)
    }

    /// Adds a connection whose handshake has been made elsewhere, and gives the end that dialled.
    pub fn adopt(
        &mut self,
        hosts: [HostNumber; 2],
        addresses: [Addr; 2],
        options: [Options; 2],
    ) -> EndId {
        let id = self.add_connection(hosts, addresses);
        for (id, options) in [id, id + 1].into_iter().zip(options) {
            let end = &mut self.ends[id];
            (end.phase, end.is_held, end.options) = (Phase::Open, true, options);
        }
        id
    }

    /// A program has accepted this end, which makes room in the backlog.
    pub fn accept(&mut self, id: EndId) {
        if let Some(listener) = self.ends[id].listener.take() {
            self.bindings[listener].admitted -= 1;
            self.admit_waiting(listener);
        }
    }

    /// Whether a handshake may yet give a listener a connection that its client already has.
    pub fn has_greeting(&self) -> bool {
        self.ends.iter().any(|end| end.phase == Phase::Greeting)
    }

    pub fn is_in_backlog(&self, id: EndId) -> bool {
        self.ends[id].listener.is_some()
    }

    pub fn configure(&mut self, id: EndId, options: Options) {
        self.ends[id].options = options;
        for id in [id, id ^ 1] {
            self.notify(id);
            self.settle(id);
        }
    }

    pub fn take_fault(&mut self, id: EndId) -> Option<Fault> {
        self.ends[id].fault.take()
    }

    /// How much of what it has written is not yet in the other end's buffer.
    #[inline(always)]
    pub fn outstanding(&self, id: EndId) -> u32 {
        let (end, fits) = (&self.ends[id], self.ends[id ^ 1].options.receive_buffer());
        end.bytes.len() - if end.arrived < fits { end.arrived } else { fits }
    }

    /// How much it may write. As in Linux, a buffer that has been full has no room until a third of
    /// it is free. The end then gets a notice.
    #[inline(always)]
    pub fn room(&mut self, id: EndId) -> u32 {
        let (used, end) = (self.outstanding(id), &mut self.ends[id]);
        let size = end.options.send_buffer();
        end.wants_room = used >= size || (end.wants_room && size - used < size / 3);
        if end.wants_room { 0 } else { size - used }
    }

    /// Adds to what the end is to send. [`Self::send`] must follow.
    #[inline(always)]
    pub fn write(&mut self, id: EndId, bytes: &[u8]) {
        let end = &mut self.ends[id];
        end.bytes.extend(bytes);
        end.unsent += bytes.len() as u32;
    }

    /// Makes the last byte that was written urgent.
    pub fn mark_urgent(&mut self, id: EndId) {
        let end = &mut self.ends[id];
        end.urgent = end.bytes.len().checked_sub(1);
    }

    #[inline(always)]
    pub fn send(&mut self, id: EndId) {
        self.settle(id);
    }

    /// How many bytes have arrived for it that it has not consumed.
    #[inline(always)]
    pub fn readable(&self, id: EndId) -> u32 {
        self.ends[id ^ 1].arrived
    }

    /// Those bytes from index `from` on, as far as they lie together.
    #[inline(always)]
    pub fn peek(&self, id: EndId, from: u32) -> &[u8] {
        let sender = &self.ends[id ^ 1];
        sender.bytes.piece(from, sender.arrived)
    }

    /// The index of the urgent byte among those.
    pub fn urgent(&self, id: EndId) -> Option<u32> {
        self.ends[id ^ 1].urgent
    }

    pub fn consume(&mut self, id: EndId, count: u32) {
        if count == 0 {
            return;
        }
        let sender = &mut self.ends[id ^ 1];
        sender.bytes.skip(count);
        sender.arrived -= count;
        if let Some(index) = sender.urgent {
            sender.urgent = index.checked_sub(count);
        }
        if sender.wants_room {
            self.notify(id ^ 1);
        } else {
            sender.bytes.shrink();
        }
        if self.ends[id ^ 1].silence.stalled_at != NEVER {
            self.ends[id ^ 1].silence.stalled_at = NEVER;
            self.settle(id ^ 1);
        }
    }

    /// Undoes [`Self::consume`] for the last bytes that it has taken.
    pub fn put_back(&mut self, id: EndId, bytes: &[u8]) {
        let (sender, count) = (&mut self.ends[id ^ 1], bytes.len() as u32);
        sender.bytes.prepend(bytes);
        sender.arrived += count;
        sender.urgent = sender.urgent.map(|index| index + count);
    }

    /// The program will write no more.
    pub fn finish(&mut self, id: EndId) {
        self.ends[id].is_finished = true;
        self.settle(id);
    }

    /// The program has closed the end. As RFC 2525 asks, data that it has not read causes a reset.
    pub fn close(&mut self, id: EndId, has_unread: bool) {
        let has_unread = has_unread || self.readable(id) != 0;
        let end = &mut self.ends[id];
        (end.is_held, end.is_finished) = (false, true);
        match end.phase {
            Phase::Dialling => self.give_up(id, Fault::Reset),
            Phase::Open if has_unread || end.options.aborts() => self.abort(id, Fault::Reset),
            _ => {}
        }
        self.accept(id);
        self.settle(id);
    }

    /// Resets the connections between two hosts, as a box in the middle would. Both ends learn of it
    /// at once.
    pub fn reset_between(&mut self, [a, b]: [HostNumber; 2], is_one_way: bool) {
        for id in (0..self.ends.len()).step_by(2) {
            let hosts = [self.ends[id].host, self.ends[id + 1].host];
            if self.ends[id].serial != 0 && (hosts == [a, b] || (!is_one_way && hosts == [b, a])) {
                self.record(hosts, crate::event::NetAct::Reset, super::Label::default());
                self.give_up(id, Fault::Reset);
                self.give_up(id + 1, Fault::Reset);
                self.settle(id);
            }
        }
    }

    /// Frees a connection that nobody has and that has nothing on its way.
    pub(super) fn free_if_idle(&mut self, id: EndId) {
        let id = id & !1;
        let (client, server) = (&self.ends[id], &self.ends[id + 1]);
        if client.serial != 0 && client.is_idle() && server.is_idle() {
            self.dialled.remove(key((client.host, client.address.port, server.address)));
            for id in [id, id + 1] {
                self.end_timers.cancel(id);
                self.ends[id] = End::new(0, 0, Addr::NONE, 0, 0);
            }
            self.free_ends.push(id);
        }
    }
}
