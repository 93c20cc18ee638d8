//! The relay, which joins real descriptors to the model of the network.
//!
//! A program's end of one of the bubble's own TCP connections is a Unix socket, and the relay has the
//! other end of that pair. It takes in what the program writes, by whatever route, and hands on what
//! the model delivers. Listeners and UDP sockets stay what they are, so the outside can reach them.
//!
//! There is one relay, in the bubble's first process. Other processes send it [`Request`]s.

mod bindings;
mod bridges;
mod door;
mod exec;
mod kept;
mod name;
mod outliving;
mod requests;
mod stand_ins;
mod wires;

pub use door::{knock, take_answer};
pub use name::{Name, Token};
pub use requests::{Answer, Bind, Dial, Request, Status, Taking};
pub use stand_ins::may_be_stand_in;

use crate::config::Latency;
use crate::heap::{List, Map};
use crate::model::net::{BindingId, EndId, Network, Notice, Queue};
use crate::sys::net::Owned;
use crate::sys::{io, kernel};
use kept::{Kept, Slot};
use std::mem::MaybeUninit;

/// Holds any datagram.
const BUFFER: u32 = 1 << 16;

/// What an event of the relay's epoll instance is about. The rest of its data is a number.
#[derive(Clone, Copy)]
enum Source {
    Wire,
    StandIn,
    Door,
    Caller,
}

pub struct Relay {
    pub network: Network,
    /// Known only to the bubble's processes.
    pub secret: u64,
    process: i32,
    kept: Kept,
    epoll: Slot,
    /// By [`EndId`].
    wires: List<wires::Wire>,
    /// The ends that wait to be accepted, by the addresses of their bridges.
    bridges: Map<EndId>,
    /// The ends that something outside has accepted or been sent.
    taken: List<EndId>,
    bindings: bindings::Bindings,
    stand_ins: stand_ins::StandIns,
    door: Option<Slot>,
    buffer: List<u8>,
    /// Whether something that is not in the bubble may use this process's descriptors.
    is_exposed: bool,
    /// The private ends for which data has arrived.
    pub arrivals: Queue<EndId>,
    /// The endpoints whose other end has turned out to be outside.
    pub gone_outside: List<u32>,
    /// The ends and the bindings that the program has closed, until the model has been told.
    closed_ends: Queue<Token>,
    closed_bindings: Queue<u64>,
    /// Whether it has made a system call that may have made a descriptor ready.
    pub has_acted: bool,
    /// Whether it has sent a packet through the kernel's loopback interface.
    pub needs_fence: bool,
    /// Whether the kernel has chosen among sockets that share a port.
    pub has_left_choice: bool,
}

crate::heap::pack_fields! {
    Relay {
        network, secret, process, kept, epoll, wires, bridges, taken, bindings, stand_ins, door,
        buffer, is_exposed, arrivals, gone_outside, closed_ends, closed_bindings, has_acted,
        needs_fence, has_left_choice,
    }
}

impl Relay {
    /// `None` if there is no descriptor to spare.
    pub fn new(secret: u64, seed: u64, latency: Latency) -> Option<Self> {
        let mut kept = Kept::default();
        let epoll = kept.keep(Owned(io::new_epoll()))?;
        let bindings = bindings::Bindings::new(kept.keep(Owned(io::new_epoll()))?);
        Some(Self {
            network: Network::new(seed, latency),
            secret,
            process: kernel::process_id(),
            kept,
            epoll,
            wires: List::new(),
            bridges: Map::default(),
            taken: List::new(),
            bindings,
            stand_ins: stand_ins::StandIns::default(),
            door: None,
            buffer: List::zeroed(BUFFER),
            is_exposed: false,
            arrivals: Queue::default(),
            gone_outside: List::new(),
            closed_ends: Queue::default(),
            closed_bindings: Queue::default(),
            has_acted: false,
            needs_fence: false,
            has_left_choice: false,
        })
    }

    /// The descriptor that is ready when [`Self::pump`] has something to do.
    pub fn descriptor(&self) -> i32 {
        self.kept.fd(self.epoll)
    }

    pub fn kept(&mut self) -> &mut Kept {
        &mut self.kept
    }

    pub fn keeps(&self, fd: i32) -> bool {
        self.kept.has(fd)
    }

    pub fn limit(&self) -> u32 {
        self.kept.limit()
    }

    /// Keeps a descriptor, and has its events come to [`Self::pump`].
    fn watch(&mut self, fd: Owned, source: Source, number: u32) -> Option<Slot> {
        let slot = self.kept.keep(fd)?;
        let number = if matches!(source, Source::Caller) { slot } else { number };
        let output = if matches!(source, Source::Wire) { libc::EPOLLOUT } else { 0 };
        let events = (libc::EPOLLIN | libc::EPOLLRDHUP | libc::EPOLLET | output) as u32;
        let event = libc::epoll_event { events, u64: (source as u64) << 32 | u64::from(number) };
        if io::control_epoll(self.descriptor(), libc::EPOLL_CTL_ADD, self.kept.fd(slot), event)
            .is_err()
        {
            self.kept.close(slot);
            return None;
        }
        Some(slot)
    }

    /// A forked child may have a copy of the descriptor, so a close alone might not end its events.
    fn unwatch(&mut self, slot: Slot) {
        let none = libc::epoll_event { events: 0, u64: 0 };
        let _ = io::control_epoll(self.descriptor(), libc::EPOLL_CTL_DEL, self.kept.fd(slot), none);
        self.kept.close(slot);
    }

    #[inline(always)]
    fn has_closes(&self) -> bool {
        !self.closed_ends.is_empty() || !self.closed_bindings.is_empty()
    }

    /// Whether something has happened since the last [`Self::advance`] that it would act on.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.has_acted || !self.network.notices.is_empty() || self.has_closes()
    }

    /// Tells the model the time, where nothing is overdue: the clock stops at its deadlines.
    #[inline(always)]
    pub fn advance_to(&mut self, now: u64) {
        self.network.set_time(now);
    }

    /// Brings the model to the time `now`, and passes on all that has happened by then.
    pub fn advance(&mut self, now: u64) {
        if self.bindings.has_shared() && self.network.next_deadline() <= now {
            self.sweep();
        }
        self.network.advance(now);
        if self.has_closes() {
            self.act_on_closes();
        }
        self.serve_notices();
    }

    fn act_on_closes(&mut self) {
        while let Some(token) = self.closed_ends.pop() {
            self.finish_close(token);
        }
        if !self.closed_bindings.is_empty() && self.stand_ins.is_in_use() {
            // The last datagrams of those sockets need their senders.
            self.pump();
        }
        while let Some(inode) = self.closed_bindings.pop() {
            self.bindings.find(inode).into_iter().for_each(|id| self.unbind(id));
        }
    }

    /// Passes on what the model has to say, and all that follows from that with no time passing.
    pub fn serve_notices(&mut self) {
        loop {
            self.network.advance(self.network.now());
            if self.network.notices.is_empty() {
                return;
            }
            while let Some(notice) = self.network.notices.pop() {
                match notice {
                    Notice::Changed(id) => {
                        self.network.take_notice(id);
                        self.update(id);
                    }
                    Notice::Incoming(id, listener) => self.build_bridge(id, listener),
                    Notice::Datagram(id, receiver) => self.deliver(id, receiver),
                    Notice::Refused(sender) => self.deliver_refusal(sender),
                }
            }
        }
    }

    /// Takes in what programs have written, read, closed or asked for.
    pub fn pump(&mut self) {
        let mut buffer = [const { MaybeUninit::uninit() }; 64];
        loop {
            let events = io::epoll_events(self.descriptor(), &mut buffer);
            if events.is_empty() {
                return;
            }
            for event in events {
                let number = event.u64 as u32;
                let sources = [Source::Wire, Source::StandIn, Source::Door, Source::Caller];
                match sources[(event.u64 >> 32) as usize] {
                    Source::Wire => self.look_at(number, event.events),
                    Source::StandIn => self.take_datagrams(number),
                    Source::Door => self.answer_door(),
                    Source::Caller => self.answer_caller(number),
                }
                self.serve_notices();
            }
        }
    }

    /// The host has crashed. The engine has stopped its threads.
    pub fn crash(&mut self, host: crate::event::HostNumber) {
        self.network.crash(host);
        let gone: List<BindingId> =
            self.bindings.ids().filter(|&id| !self.network.has_binding(id)).collect();
        gone.iter().for_each(|&id| self.bindings.forget(id));
    }
}
