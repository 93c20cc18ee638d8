//! How a process's descriptors meet the [relay](crate::engine::net).

use super::descriptors::{Descriptors, EndpointId};
use crate::config::{Config, Latency};
use crate::engine::Part;
use crate::engine::net::{Answer, Relay, Request};
use crate::event::{EventKind, Hold, host_lane};
use crate::heap::List;
use crate::model::Model;
use crate::model::net::{Earlier, EndId};
use crate::sys::net::Owned;
use crate::sys::{kernel, processes};

#[derive(Default)]
pub(super) struct Net {
    /// Only the bubble's first process has one, from when it first needs it.
    pub relay: Option<Relay>,
    /// The private ends whose data has yet to be copied to the kernel.
    pub withheld: List<EndId>,
    /// Zero until it is needed.
    pub secret: u64,
    /// Whether the bubble sees the system calls that are made with no help from libc.
    pub sees_inline_calls: bool,
    seed: u64,
    latency: Latency,
    /// Whether the relay is in another process.
    is_remote: bool,
    /// While a bubble that serves several tests is in one, what the network was like before it.
    before_test: Option<Earlier>,
    /// When the model's timer for the network is due.
    timer: Option<u64>,
    /// The file that is to take the relay across the exec that is being made.
    exec_file: Option<i32>,
}

impl Descriptors {
    /// Called when a bubble starts, after [`Self::restart`].
    #[inline(always)]
    pub fn configure_network(&mut self, config: &Config) {
        self.net.sees_inline_calls = self.watcher.sees_all_writes;
        let salt = config.entropy.unwrap_or(0);
        (self.net.seed, self.net.latency) = (config.seed ^ salt, config.latency);
    }

    /// Takes the seed and the latency of the next test, or of the program between tests. What a test has
    /// done to the network ends with it, so that the next can use the same names.
    pub fn retune_network(&mut self, model: &mut Model, config: &Config, is_test: bool) {
        let sees_inline_calls = self.net.sees_inline_calls;
        self.configure_network(config);
        self.net.sees_inline_calls = sees_inline_calls;
        let present = self.relay().filter(|_| is_test).map(|relay| relay.network.remember());
        let present = is_test.then(|| present.unwrap_or_default());
        let earlier = std::mem::replace(&mut self.net.before_test, present);
        let (seed, latency) = (self.net.seed, self.net.latency);
        self.on_relay(model, |relay| {
            earlier.inspect(|earlier| relay.network.restore(earlier));
            relay.network.retune(seed, latency);
        });
    }

    /// This process is one of several in a bubble. They share `secret`, which is not zero.
    pub fn join_network(&mut self, secret: u64, is_first: bool) {
        self.is_used = true;
        self.net.is_remote = !is_first;
        self.net.secret = secret;
        if self.start_relay()
            && let Some(relay) = &mut self.net.relay
        {
            relay.open_door();
        }
        self.endpoints.indices().iter().for_each(|&id| self.share_name(id));
    }

    /// What the processes of the bubble are to [share](Self::join_network).
    pub fn network_secret(&mut self) -> u64 {
        if self.net.secret == 0 {
            (self.net.secret, self.is_used) = (kernel::random() | 1, true);
        }
        self.net.secret
    }

    /// The secret with which to ask the relay, if that is in another process.
    #[inline(always)]
    pub fn remote_relay(&self) -> Option<u64> {
        if self.net.is_remote { Some(self.net.secret) } else { None }
    }

    pub fn relay(&self) -> Option<&Relay> {
        self.net.relay.as_ref()
    }

    /// Starts the relay if need be. Returns false if it cannot be in this process.
    fn start_relay(&mut self) -> bool {
        if self.net.relay.is_none() && !self.net.is_remote {
            let relay = Relay::new(self.network_secret(), self.net.seed, self.net.latency);
            self.net.relay = relay.filter(|relay| self.watch_relay(relay.descriptor()));
        }
        self.net.relay.is_some()
    }

    /// Another process is about to get copies of the descriptors.
    pub(super) fn share_network(&mut self) {
        if let Some(relay) = &mut self.net.relay {
            relay.make_all_public(false);
        }
    }

    /// Something that the bubble does not see may use its descriptors from now on.
    pub fn expose_network(&mut self) {
        if let Some(relay) = &mut self.net.relay {
            relay.make_all_public(true);
        }
    }

    /// The process is about to exec a program that stays in the bubble. Gives the descriptor from which
    /// that is to [resume](Part::resume_network) the network, if there is one.
    pub fn prepare_for_exec(&mut self) -> Option<i32> {
        self.net.relay.as_ref()?;
        let file = Owned(processes::new_memory(0));
        self.net.exec_file = Some(self.hide_copy(file.0)).filter(|&copy| copy >= 0);
        self.net.exec_file
    }

    /// Runs `exec`, which returns only if it fails.
    pub fn across_exec<T>(&mut self, exec: impl FnOnce() -> T) -> T {
        let (Some(file), Some(relay)) = (self.net.exec_file.take(), &mut self.net.relay) else {
            return exec();
        };
        relay.pack_into(file);
        let failure = exec();
        relay.stay();
        self.hidden.retain(|&other| other != file);
        drop(Owned(file));
        failure
    }

    /// The process is about to exit, and leaves others behind that may have connections.
    pub fn leave_network_behind(&mut self) {
        if let Some(relay) = self.net.relay.take() {
            self.unwatch_relay(relay.descriptor());
            relay.outlive_process();
        }
    }

    /// Whether [`Self::run_network`] has anything to do although no call has asked for it.
    #[inline(always)]
    pub(super) fn has_network_work(&self, model: &Model) -> bool {
        match &self.net.relay {
            Some(relay) => model.is_network_due || relay.has_work(),
            None => false,
        }
    }

    /// Brings the network up to the present, and acts on all that the relay has done.
    pub(super) fn run_network(&mut self, model: &mut Model) {
        let Some(relay) = &mut self.net.relay else { return };
        relay.advance(model.now());
        while let Some((host, event)) = relay.network.events.pop() {
            model.log.record(model.now(), host_lane(host), EventKind::Net(event));
        }
        model.has_chosen |= relay.network.chance.has_drawn;
        let next = relay.network.next_deadline();
        if model.is_network_due || !matches!(self.net.timer, Some(timer) if timer == next) {
            self.net.timer = Some(next);
            model.set_network_timer(next);
        }
        while let Some(relay) = &mut self.net.relay {
            if let Some(end) = relay.arrivals.pop() {
                self.announce(model, end);
            } else if let Some(id) = relay.gone_outside.pop() {
                self.set_outside(id, true);
            } else {
                if relay.has_acted {
                    relay.has_acted = false;
                    self.traffic.fence.is_needed |= std::mem::take(&mut relay.needs_fence);
                    if relay.has_left_choice {
                        model.note_unrepeatable(Hold::Traffic);
                    }
                    self.watcher.changes += 1;
                }
                return;
            }
        }
    }

    /// Runs `action` on the relay, at the present time.
    pub(super) fn on_relay<T>(
        &mut self,
        model: &mut Model,
        action: impl FnOnce(&mut Relay) -> T,
    ) -> Option<T> {
        let Some(relay) = &mut self.net.relay else { return None };
        relay.advance(model.now());
        let result = action(relay);
        self.run_network(model);
        Some(result)
    }

    /// Adds the socket on which an answer will come from another process.
    pub fn add_caller(&mut self, socket: Owned) -> EndpointId {
        let fd = match self.hide_copy(socket.0) {
            ..0 => {
                self.hidden.push(socket.0);
                socket.release()
            }
            copy => copy,
        };
        let mut kind = super::Socket::of(super::Protocol::Unix, true);
        kind.is_pair = true;
        let id = self.add_hidden(fd, super::Kind::Socket(kind));
        self.expect_unseen_writes();
        id
    }
}

impl Part<'_, Descriptors> {
    /// Runs `action` on the relay once it has taken in all that programs have done, and starts the relay
    /// if need be. `None` if it is in another process, or if there is no descriptor to spare.
    pub fn with_relay<T>(&mut self, action: impl FnOnce(&mut Relay) -> T) -> Option<T> {
        self.state.start_relay();
        self.state.on_relay(self.model, |relay| {
            relay.pump();
            action(relay)
        })
    }

    /// Takes over the relay that the process had before its last exec.
    ///
    /// # Safety
    /// `file` is what [`Descriptors::prepare_for_exec`] gave then.
    pub unsafe fn resume_network(&mut self, file: i32) {
        // SAFETY: the caller's promise.
        let Some(relay) = (unsafe { Relay::unpack_from(file) }) else { return };
        let all = &mut *self.state;
        if all.watch_relay(relay.descriptor()) {
            (0..relay.network.host_count()).for_each(|_| self.model.add_host());
            (all.net.secret, all.is_used) = (relay.secret, true);
            all.net.relay = Some(relay);
            all.expect_unseen_writes();
            all.run_network(self.model);
        }
    }

    /// Answers a request from this process, which must be the first.
    pub fn answer(&mut self, request: &Request, fd: i32) -> (Answer, Option<Owned>) {
        if matches!(request, Request::Bind(_)) && self.state.start_relay() {
            self.state.prepare_fence();
        }
        let answer = self.state.on_relay(self.model, |relay| relay.answer(request, fd, true));
        answer.unwrap_or((Answer::Outside, None))
    }

    /// A datagram has been sent to a stand-in.
    pub fn note_relayed(&mut self) {
        self.state.on_relay(self.model, Relay::pump);
    }

    /// Called before `fd` is closed or replaced, with whether a child that shares descriptors lives.
    pub fn before_close(&mut self, fd: i32, has_sharers: bool) {
        self.state.before_close(fd, has_sharers);
        if self.state.has_network_work(self.model) {
            self.state.run_network(self.model);
        }
    }
}
