//! Proof that the kernel has delivered the loopback packets that no socket keeps count of.
//!
//! On a loaded machine the kernel may put off its receive work. The *fence* is a datagram that goes
//! through the same queue, so what was sent before it has arrived once it has.

use super::descriptors::Descriptors;
use super::kind::Protocol;
use crate::model::SECOND;
use crate::sys::{kernel, net};

/// A fence that has not arrived by now has been lost.
const PATIENCE: u64 = 30 * SECOND;

#[derive(Default)]
pub(super) struct Fence {
    /// A UDP socket that is connected to itself.
    pub fd: Option<i32>,
    /// Whether a packet has been sent since the last fence.
    pub is_needed: bool,
    /// When, in real time, a fence was sent that has yet to arrive.
    pub sent_at: Option<u64>,
}

impl Descriptors {
    /// Makes the socket, which is best done before the program can run out of descriptors.
    pub(super) fn prepare_fence(&mut self) {
        if self.traffic.fence.fd.is_none() {
            let socket = net::socket_to_itself();
            self.traffic.fence.fd = Some(self.hide_copy(socket.0)).filter(|&copy| copy >= 0);
        }
    }

    /// Returns whether no such packet is on its way. If the fence cannot show that, the bubble's
    /// network sockets become outside.
    pub(super) fn pass_fence(&mut self) -> bool {
        if self.traffic.fence.is_needed {
            self.prepare_fence();
        }
        loop {
            let fence = &mut self.traffic.fence;
            let fd = fence.fd.unwrap_or(-1);
            let has_arrived = || net::receive(fd, &mut [0]) == 1;
            match fence.sent_at {
                Some(_) if has_arrived() => fence.sent_at = None,
                Some(at) if kernel::real_now() - at < PATIENCE => return false,
                Some(_) => break,
                None if !std::mem::take(&mut fence.is_needed) => return true,
                None if net::send(fd, &[0], 0) != 1 => break,
                None if has_arrived() => return true,
                None => fence.sent_at = Some(kernel::real_now()),
            }
        }
        (self.traffic.fence.sent_at, self.traffic.fence.is_needed) = (None, false);
        for &id in self.endpoints.indices().iter() {
            let is_network = |protocol| matches!(protocol, Protocol::Tcp | Protocol::Udp);
            if self.socket_of(id).is_some_and(|socket| is_network(socket.protocol)) {
                self.set_outside(id, true);
            }
        }
        true
    }
}
