//! The relay's descriptor for each end of a connection, and the bytes that go through it.
//!
//! An end is *private* while only calls that this process's engine serves can touch it. Those read
//! and write the model directly. Its Unix socket only has to be ready at the right times, so it gets
//! copies of what has arrived. On any other end, all bytes really pass through the socket.

use super::kept::Slot;
use super::name::{Name, Token};
use super::{Relay, Source};
use crate::heap::List;
use crate::model::net::{EndId, Opt, Phase};
use crate::sys::kernel::{self, error};
use crate::sys::net::{self, Owned};
use libc::{EAGAIN, POLLHUP, POLLOUT, SO_SNDBUF, SOL_SOCKET};

/// What the relay's descriptor leads to.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Far {
    /// A program's Unix socket.
    #[default]
    Program,
    /// A real listener's backlog. The bridge has this key.
    Backlog(u64),
    /// Something outside, which has accepted the bridge.
    Outside,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Wire {
    pub slot: Option<Slot>,
    pub far: Far,
    /// The program's endpoint and a descriptor of it, if it is in this process.
    pub local: Option<(u32, i32)>,
    pub is_private: bool,
    /// How many of the bytes that the model has for this end have been copied to the kernel.
    pub copied: u32,
    /// How many bytes of filler keep the program's socket from being writable.
    plug: u32,
    /// Whether the program may have written more than has been taken in.
    pub has_input: bool,
    /// Whether the program has been given the end of the stream.
    pub has_given_end: bool,
    /// Whether the program has been stopped from writing, because the connection has gone.
    has_failed: bool,
    /// Whether the program is known to have closed it with data unread.
    has_unread: bool,
    /// Whether it is among those whose data is being kept from the kernel.
    pub is_withheld: bool,
    /// Whether the data in the socket has been sent again in one piece, and none has followed.
    is_packed: bool,
}

impl Wire {
    pub fn to(slot: Option<Slot>, far: Far) -> Self {
        Self { slot, far, ..Self::default() }
    }
}

fn has_hung_up(fd: i32) -> bool {
    kernel::poll_one(fd, 0, 0) & POLLHUP != 0
}

impl Relay {
    pub(super) fn wire(&mut self, id: EndId) -> &mut Wire {
        while self.wires.len() <= id | 1 {
            self.wires.push(Wire::default());
        }
        &mut self.wires[id]
    }

    pub fn is_live(&self, token: Token) -> bool {
        token.end < self.wires.len()
            && self.network.end(token.end).serial == token.serial
            && self.network.end(token.end).is_held
    }

    #[inline(always)]
    pub fn is_private(&self, token: Token) -> bool {
        self.wires[token.end].is_private && {
            let end = self.network.end(token.end);
            end.serial == token.serial && matches!(end.phase, Phase::Open)
        }
    }

    #[inline(always)]
    pub fn endpoint(&self, id: EndId) -> Option<u32> {
        if let Some((endpoint, _)) = self.wires[id].local { Some(endpoint) } else { None }
    }

    /// Makes the pair of sockets for an end, and gives the program's. The end is private until it is
    /// known where that goes.
    pub(super) fn connect_wire(&mut self, id: EndId, is_v6: bool) -> Result<Owned, i32> {
        let [program, own] = Owned::pair()?;
        let (end, peer) = (self.network.end(id), self.network.end(id ^ 1).address);
        let token = Token { end: id, serial: end.serial };
        Name::new(self.secret, token, is_v6, [end.address, peer]).address().bind(program.0);
        let slot = self.watch(own, Source::Wire, id).ok_or(libc::EMFILE)?;
        *self.wire(id) = Wire { is_private: true, ..Wire::to(Some(slot), Far::Program) };
        self.size_buffers(id, Some(program.0));
        if self.network.end(id).phase != Phase::Open {
            self.plug(id, program.0);
        }
        Ok(program)
    }

    /// The Unix sockets hold data too, so they are no larger than the program has asked for.
    pub(super) fn size_buffers(&mut self, id: EndId, program: Option<i32>) {
        let (options, wire) = (&self.network.end(id).options, &self.wires[id]);
        let own = wire.slot.map(|slot| self.kept.fd(slot));
        let program = program.filter(|_| wire.plug == 0);
        for (fd, size) in [(program, Opt::SendBuffer), (own, Opt::ReceiveBuffer)] {
            if let (Some(fd), size @ 1..) = (fd, options[size]) {
                net::set_option(fd, SOL_SOCKET, SO_SNDBUF, &[size / 2]);
            }
        }
    }

    /// The program's end is this endpoint of this process.
    pub fn attach(&mut self, token: Token, local: (u32, i32), may_be_private: bool) {
        if self.is_live(token) {
            self.wires[token.end].local = Some(local);
            if !may_be_private || self.is_exposed {
                self.make_public(token.end);
            }
            self.update(token.end);
        }
    }

    /// The program that had the endpoints has gone. Every end must be public.
    pub(super) fn forget_endpoints(&mut self) {
        self.arrivals.truncate(0);
        self.gone_outside.clear();
        for id in 0..self.wires.len() {
            self.wires[id].is_withheld = false;
            if self.wires[id].local.take().is_some() {
                self.wires[id].has_input = true;
                self.network.notify(id);
            }
        }
        self.serve_notices();
    }

    /// The endpoint has another descriptor now.
    pub fn renumber(&mut self, token: Token, fd: i32) {
        if self.is_live(token)
            && let Some((_, own)) = &mut self.wires[token.end].local
        {
            *own = fd;
        }
    }

    /// Fills the program's socket until it is not writable.
    pub fn plug(&mut self, id: EndId, program: i32) {
        while self.wires[id].plug == 0 || kernel::poll_one(program, POLLOUT, 0) == POLLOUT {
            match net::send(program, &(*self.buffer)[..1 << 14], 0) {
                sent @ 1.. => self.wires[id].plug += sent as u32,
                _ => return,
            }
        }
    }

    #[inline(always)]
    pub fn is_plugged(&self, id: EndId) -> bool {
        self.wires[id].plug != 0
    }

    /// Reads and drops `count` bytes.
    fn discard(&mut self, fd: i32, mut count: u32) {
        while count != 0 {
            let most = count.min(self.buffer.len()) as usize;
            let read @ 1.. = net::receive(fd, &mut (*self.buffer)[..most]) else { break };
            count -= read as u32;
        }
        self.has_acted = true;
    }

    /// From now on, every byte passes through the end's socket.
    pub fn make_public(&mut self, id: EndId) {
        let wire = &mut self.wires[id];
        if std::mem::take(&mut wire.is_private) {
            self.network.consume(id, std::mem::take(&mut wire.copied));
            wire.has_input = true;
            self.push(id);
        }
    }

    /// Something outside may use any descriptor that this process has now, or with `is_lasting`, ever.
    pub fn make_all_public(&mut self, is_lasting: bool) {
        if self.is_exposed {
            return;
        }
        self.is_exposed = is_lasting;
        self.bindings.share_all();
        for id in 0..self.wires.len() {
            self.make_public(id);
            if is_lasting && matches!(self.wires[id].far, Far::Backlog(_)) {
                self.network.notify(id);
            }
        }
    }

    /// The program has taken this many bytes from the model, for a private end.
    #[inline(always)]
    pub fn consume(&mut self, id: EndId, count: u32, program: i32) {
        let copied = self.wires[id].copied;
        if copied != 0 {
            self.discard(program, copied.min(count));
            self.wires[id].copied = copied.saturating_sub(count);
        }
        self.network.consume(id, count);
    }

    /// Whether a private end has data, and its socket shows none of it.
    #[inline(always)]
    pub fn has_hidden_data(&self, id: EndId) -> bool {
        let wire = &self.wires[id];
        wire.is_private && wire.copied == 0 && self.network.readable(id) != 0
    }

    #[inline(always)]
    pub fn has_reached_low_water(&self, id: EndId) -> bool {
        self.network.readable(id) >= self.network.end(id).options[Opt::LowWater] as u32
    }

    /// Returns what the flag was.
    #[inline(always)]
    pub fn set_withheld(&mut self, id: EndId, is_withheld: bool) -> bool {
        let was_withheld = self.wires[id].is_withheld;
        self.wires[id].is_withheld = is_withheld;
        was_withheld
    }

    /// Makes the socket of an end that is not private show all that has arrived, as far as it can.
    /// `program` is that socket.
    pub(super) fn reveal(&mut self, id: EndId, program: i32) {
        self.push_all(id);
        let Wire { slot: Some(slot), is_packed: false, has_given_end: false, .. } = self.wires[id]
        else {
            return;
        };
        if kernel::poll_one(self.kept.fd(slot), POLLOUT, 0) != 0 {
            return;
        }
        // A few hundred short messages fill a Unix socket, so they are taken out and sent again as one.
        // A peek stops short at an urgent byte, which must keep its place.
        let mut unread = List::zeroed(net::unread(program) as u32);
        if net::peek(program, &mut unread) == unread.len() as isize {
            let count = net::receive(program, &mut unread).max(0) as usize;
            self.network.put_back(id, &(*unread)[..count]);
            self.push_all(id);
            self.wires[id].is_packed = true;
        }
    }

    /// A Unix socket is readable with any data in it, so less than the low-water mark is kept back.
    fn must_look_empty(&self, id: EndId) -> bool {
        let (wire, end) = (&self.wires[id], self.network.end(id));
        self.network.readable(id) != 0
            && (wire.far, end.phase) == (Far::Program, Phase::Open)
            && !end.has_end_of_stream
            && self.network.urgent(id).is_none()
            && wire.slot.is_some_and(|slot| net::is_drained(self.kept.fd(slot)))
    }

    /// Hands what has arrived for an end to the kernel, if that is to make it readable.
    pub fn push(&mut self, id: EndId) {
        if self.has_reached_low_water(id)
            || !(self.wires[id].is_private || self.must_look_empty(id))
        {
            self.push_all(id);
        }
    }

    /// Hands over as much as there is room for.
    fn push_all(&mut self, id: EndId) {
        let Wire { slot: Some(slot), far, is_private, .. } = self.wires[id] else { return };
        let (fd, only_copies) = (self.kept.fd(slot), is_private || matches!(far, Far::Backlog(_)));
        loop {
            let from = self.wires[id].copied;
            let (bytes, flags) = match (self.network.peek(id, from), self.network.urgent(id)) {
                ([], _) => break,
                (bytes, Some(at)) if at == from => (&bytes[..1], libc::MSG_OOB),
                (bytes, Some(at)) if at > from => {
                    (&bytes[..bytes.len().min((at - from) as usize)], 0)
                }
                (bytes, _) => (bytes, 0),
            };
            self.has_acted = true;
            let count = match net::send(fd, bytes, flags) {
                count @ 1.. => count as u32,
                failure if failure == error(EAGAIN) || only_copies => return,
                // The program has shut down its reading, or the kernel has no urgent data.
                _ if !has_hung_up(fd) => bytes.len() as u32,
                _ => return self.release(id, true),
            };
            match only_copies {
                true => self.wires[id].copied += count,
                false => self.network.consume(id, count),
            }
            self.wires[id].is_packed = false;
        }
        let wire = &mut self.wires[id];
        if self.network.end(id).has_end_of_stream
            && !std::mem::replace(&mut wire.has_given_end, true)
        {
            net::shut_down(fd, libc::SHUT_WR);
            self.has_acted = true;
        }
    }

    /// Takes in what the program has written, as far as there is room.
    fn pull(&mut self, id: EndId, fd: i32) {
        while self.wires[id].has_input {
            let most = self.network.room(id).min(self.buffer.len()) as usize;
            if most == 0 {
                break;
            }
            self.has_acted = true;
            match net::receive(fd, &mut (*self.buffer)[..most]) {
                count @ 1.. => self.network.write(id, &(*self.buffer)[..count as usize]),
                0 if self.wires[id].local.is_none() && has_hung_up(fd) => {
                    return self.release(id, false);
                }
                0 => {
                    self.wires[id].has_input = false;
                    self.network.finish(id);
                }
                failure if failure == error(EAGAIN) => self.wires[id].has_input = false,
                // A Unix socket that is closed with data unread resets its peer, as TCP does.
                _ => return self.release(id, true),
            }
        }
        self.network.send(id);
    }

    /// The program has used the end's socket, or may have.
    pub fn note_use(&mut self, token: Token, has_written: bool) {
        if self.is_live(token) {
            self.wires[token.end].has_input |= has_written;
            self.update(token.end);
        }
    }

    /// The relay's descriptor has these events.
    pub(super) fn look_at(&mut self, id: EndId, events: u32) {
        let Wire { slot: Some(slot), is_private, plug, .. } = self.wires[id] else { return };
        let (fd, has_input) = (self.kept.fd(slot), events & !(libc::EPOLLOUT as u32) != 0);
        if is_private && has_input {
            // Unless the event is only for a plug, something has used the socket unseen.
            let is_shut = kernel::poll_one(fd, libc::POLLRDHUP, 0) != 0;
            if is_shut || net::unread(fd) as u32 > plug {
                self.make_public(id);
            }
        }
        self.wires[id].has_input |= has_input;
        if !self.wires[id].is_private {
            self.update(id);
        }
    }

    /// Makes an end's socket agree with the model.
    pub(super) fn update(&mut self, id: EndId) {
        let wire = *self.wire(id);
        let Some(slot) = wire.slot else { return };
        let (end, fd) = (self.network.end(id), self.kept.fd(slot));
        if matches!(wire.far, Far::Backlog(_)) {
            return self.update_bridge(id, fd);
        }
        match end.phase {
            Phase::Open => {}
            Phase::Gone => return self.fail(id, fd),
            _ if has_hung_up(fd) => return self.release(id, false),
            _ => return,
        }
        if wire.is_private && (end.has_end_of_stream || self.network.urgent(id).is_some()) {
            self.make_public(id);
        }
        if wire.plug != 0 && self.network.room(id) != 0 {
            self.discard(fd, wire.plug);
            (self.wires[id].plug, self.wires[id].has_input) = (0, true);
        }
        if self.wires[id].is_private {
            if self.network.readable(id) > wire.copied {
                self.arrivals.push(id);
            }
            return;
        }
        self.push(id);
        if self.wires[id].slot.is_some() && self.wires[id].plug == 0 {
            self.pull(id, fd);
        }
    }

    /// The connection has gone. The program can write no more, and can read what had arrived.
    fn fail(&mut self, id: EndId, fd: i32) {
        self.make_public(id);
        let wire = self.wires[id];
        if wire.slot.is_none() {
            return;
        }
        if !std::mem::replace(&mut self.wires[id].has_failed, true) && wire.far == Far::Program {
            // With a byte unread, the close below gives the program's socket an error to show.
            let is_it = |fd| {
                Name::of(fd).is_some_and(|name| name.token.end == id && name.is_of(self.secret))
            };
            if let Some((_, program)) = wire.local.filter(|&(_, fd)| is_it(fd)) {
                net::send(program, &[0], 0);
            }
            net::shut_down(fd, libc::SHUT_RD);
        }
        self.has_acted = true;
        self.push(id);
        if self.wires[id].slot.is_none() || self.network.readable(id) != 0 {
            return;
        }
        if wire.far == Far::Outside {
            net::reset_on_close(fd);
            return self.release(id, false);
        }
        // The end stays in the model until the program has been told why it has gone.
        self.drop_wire(id);
        if self.network.end(id).fault.is_none() && wire.local.is_none() {
            self.release(id, false);
        }
    }

    pub(super) fn drop_wire(&mut self, id: EndId) {
        let Some(slot) = self.wires[id].slot.take() else { return };
        match self.wires[id].far {
            // A forked child may have a copy, so a close alone might not be seen.
            Far::Program => net::shut_down(self.kept.fd(slot), libc::SHUT_RDWR),
            Far::Backlog(key) => {
                self.bridges.remove(key);
                net::reset_on_close(self.kept.fd(slot));
            }
            Far::Outside => {}
        }
        self.taken.retain(|&other| other != id);
        self.kept.close(slot);
        self.has_acted = true;
    }

    /// Nobody can use the end any more.
    pub(super) fn release(&mut self, id: EndId, has_unread: bool) {
        self.drop_wire(id);
        let wire = std::mem::take(&mut self.wires[id]);
        self.network.close(id, has_unread || wire.has_unread);
    }

    /// This process is closing its last descriptor of an end. If nobody else can have one, that is
    /// `program`, unless it has been closed already.
    pub fn note_close(&mut self, token: Token, program: Option<i32>) {
        if !self.is_live(token) {
            return;
        }
        let wire = &mut self.wires[token.end];
        wire.local = None;
        if let (false, Some(program)) = (wire.is_private, program) {
            // Another test's child has a copy of every descriptor until it execs.
            wire.has_unread = net::unread(program) != 0;
            net::shut_down(program, libc::SHUT_RDWR);
        }
        self.closed_ends.push(token);
    }

    pub(super) fn finish_close(&mut self, token: Token) {
        if !self.is_live(token) {
            return;
        }
        match self.wires[token.end] {
            Wire { is_private: true, .. } | Wire { slot: None, .. } => {
                self.release(token.end, false)
            }
            _ => self.note_use(token, true),
        }
    }
}
