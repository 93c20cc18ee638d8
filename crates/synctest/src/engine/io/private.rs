//! Reads and writes on a private end of a connection, which need no system call.
//!
//! Data that arrives stays in the model. Its reader is woken directly, and an edge-triggered epoll event
//! is made up. A copy reaches the kernel only before the program could ask it about that socket.

use super::descriptors::{Descriptors, EndpointId};
use super::kind::Kind;
use crate::engine::Part;
use crate::event::Waker;
use crate::model::net::EndId;
use crate::model::{Key, Model};
use libc::{EPOLLET, EPOLLIN, EPOLLONESHOT, EPOLLOUT, epoll_event};

impl Descriptors {
    /// The endpoint's end in the model, if that is private.
    #[inline(always)]
    pub fn private_end(&self, id: EndpointId) -> Option<EndId> {
        match (self.connection(id), &self.net.relay) {
            (Some(connection), Some(relay)) if relay.is_private(connection.token) => {
                Some(connection.token.end)
            }
            _ => None,
        }
    }

    /// Whether every epoll instance that has the endpoint can be given a made-up event.
    #[inline(always)]
    fn may_withhold(&self, id: EndpointId) -> bool {
        let epolls = &self.endpoints[id].epolls;
        if epolls.len() != 1 {
            return epolls.is_empty();
        }
        let (epoll, _, Some(event)) = epolls[0] else { return false };
        let instance = &self.endpoints[epoll];
        event.events as i32 & (EPOLLIN | EPOLLET | EPOLLONESHOT) == EPOLLIN | EPOLLET
            && instance.epolls.is_empty()
            && !instance.is_outside
    }

    /// Keeps the data of a private end from the kernel if it may, and else copies it there.
    fn withhold(&mut self, id: EndpointId, end: EndId) -> bool {
        let may_withhold = self.may_withhold(id);
        let Some(relay) = &mut self.net.relay else { return false };
        if !may_withhold || !relay.has_hidden_data(end) {
            relay.push(end);
            self.watcher.changes += 1;
            return false;
        }
        if !relay.set_withheld(end, true) {
            self.net.withheld.push(end);
        }
        true
    }

    /// Called before the program asks the kernel which descriptors are ready, or changes an epoll instance.
    #[inline(always)]
    pub fn before_poll(&mut self) {
        self.look_again();
        if !self.net.withheld.is_empty() {
            self.flush_withheld();
        }
    }

    /// Copies all that has been withheld to the kernel, which then makes the events itself.
    #[cold]
    fn flush_withheld(&mut self) {
        for &end in std::mem::take(&mut self.net.withheld).iter() {
            let Some(relay) = &mut self.net.relay else { return };
            if !relay.set_withheld(end, false) || !relay.has_hidden_data(end) {
                continue;
            }
            let push = |all: &mut Self| all.net.relay.iter_mut().for_each(|relay| relay.push(end));
            match relay.endpoint(end).map(|id| &self.endpoints[id]) {
                Some(endpoint) if !endpoint.is_owed && endpoint.epolls.len() == 1 => {
                    self.without_second_event(endpoint.epolls[0].0, push);
                }
                _ => push(self),
            }
        }
    }

    /// Data has arrived for a private end.
    pub(super) fn announce(&mut self, model: &mut Model, end: EndId) {
        let Some(relay) = &self.net.relay else { return };
        let Some(id) = relay.endpoint(end) else { return };
        let is_ready = relay.has_reached_low_water(end);
        let is_withheld = self.withhold(id, end);
        // A blocked read counts for itself towards the low-water mark.
        if is_withheld || !is_ready {
            self.wake_readers(model, id);
        }
        let endpoint = &mut self.endpoints[id];
        if is_withheld && is_ready && !endpoint.epolls.is_empty() {
            let epoll = endpoint.epolls[0].0;
            if !endpoint.is_owed {
                endpoint.is_owed = true;
                self.endpoints[epoll].owed.push(id);
            }
            self.wake_readers(model, epoll);
        }
    }

    #[inline(always)]
    fn wake_readers(&self, model: &mut Model, id: EndpointId) {
        let endpoint = &self.endpoints[id];
        if endpoint.waiters != 0 {
            model.wake(Key::endpoint(id), EPOLLIN as u32, u32::MAX, Waker::Io);
        }
        if endpoint.pollers != 0 {
            model.wake(Key::POLLERS, !0, u32::MAX, Waker::Io);
        }
    }

    /// The next event that withheld data owes to this epoll instance.
    #[inline(always)]
    pub fn take_owed(&mut self, epoll: EndpointId) -> Option<epoll_event> {
        while let Some(id) = self.endpoints[epoll].owed.pop() {
            // The endpoint may have been closed since, or its data read or copied to the kernel.
            if !matches!(self.endpoints.get(id), Some(endpoint) if endpoint.is_owed) {
                continue;
            }
            self.endpoints[id].is_owed = false;
            let epolls = &self.endpoints[id].epolls;
            if let (Some(end), Some(relay), 1) =
                (self.private_end(id), &self.net.relay, epolls.len())
                && let (instance, _, Some(event)) = epolls[0]
                && instance == epoll
                && relay.has_hidden_data(end)
            {
                let ready = if relay.is_plugged(end) { EPOLLIN } else { EPOLLIN | EPOLLOUT };
                return Some(epoll_event { events: event.events & ready as u32, u64: event.u64 });
            }
        }
        None
    }

    /// How many bytes a private end has to read.
    pub fn count_unread(&self, id: EndpointId) -> Option<u32> {
        Some(self.net.relay.as_ref()?.network.readable(self.private_end(id)?))
    }
}

impl Part<'_, Descriptors> {
    /// Offers what has arrived to `take`, piece by piece, until it takes less than it is offered. It
    /// gets the count so far. Returns how much it has taken, which is consumed unless `is_peek`.
    #[inline(always)]
    pub fn read_private(
        &mut self,
        (id, end): (EndpointId, EndId),
        is_peek: bool,
        mut take: impl FnMut(usize, &[u8]) -> usize,
    ) -> usize {
        let all = &mut *self.state;
        let (Some(relay), mut done) = (&mut all.net.relay, 0) else { return 0 };
        let readable = relay.network.readable(end) as usize;
        while done < readable {
            let piece = relay.network.peek(end, done as u32);
            let taken = take(done, piece);
            done += taken;
            if taken < piece.len() {
                break;
            }
        }
        if done != 0 && !is_peek {
            relay.advance_to(self.model.now());
            relay.consume(end, done as u32, all.endpoints[id].fd);
            if relay.has_hidden_data(end) {
                all.withhold(id, end);
            }
            if all.has_network_work(self.model) {
                all.run_network(self.model);
            }
        }
        done
    }

    /// Sends as much as there is room for. `piece` gets the count so far, and gives the bytes that
    /// follow, or none.
    #[inline(always)]
    pub fn write_private<'a>(
        &mut self,
        (id, end): (EndpointId, EndId),
        piece: impl Fn(usize) -> &'a [u8],
    ) -> usize {
        let all = &mut *self.state;
        let (Some(relay), mut done) = (&mut all.net.relay, 0) else { return 0 };
        if relay.is_plugged(end) {
            return 0;
        }
        relay.advance_to(self.model.now());
        let room = relay.network.room(end) as usize;
        while let bytes @ [_, ..] = piece(done)
            && done < room
        {
            let count = if bytes.len() < room - done { bytes.len() } else { room - done };
            relay.network.write(end, &bytes[..count]);
            done += count;
        }
        if relay.network.room(end) == 0 {
            relay.plug(end, all.endpoints[id].fd);
        }
        relay.network.send(end);
        all.run_network(self.model);
        done
    }

    /// The program has used the socket of an end that is not private.
    pub fn note_use(&mut self, id: EndpointId, has_written: bool) {
        if let Kind::Socket(super::Socket { connection: Some(connection), .. }) =
            self.state.endpoints[id].kind
        {
            self.state.on_relay(self.model, |relay| relay.note_use(connection.token, has_written));
        }
    }
}
