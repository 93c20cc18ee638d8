//! Connections that outlive a bubble that shares its process. A plain thread relays for them, on real
//! time, until the last has been closed.

use super::Relay;
use crate::sys::kernel;
use crate::sys::next::next;

impl Relay {
    fn has_wires(&self) -> bool {
        self.wires.iter().any(|wire| wire.slot.is_some())
    }

    /// Called when the bubble has ended.
    pub fn outlive(mut self) {
        if self.process != kernel::process_id() {
            return;
        }
        self.make_all_public(true);
        self.advance(self.network.now());
        self.pump();
        if !self.has_wires() {
            return;
        }
        let (relay, mut thread) = (Box::into_raw(Box::new(self)), 0 as libc::pthread_t);
        let mask = kernel::swap_mask(Some(!0));
        // SAFETY: the new thread takes the box over, if there is one. Nothing else refers to the relay.
        unsafe {
            match next!(pthread_create(&raw mut thread, 0, run as *const (), relay) -> i32) {
                0 => _ = next!(pthread_detach(thread) -> i32),
                _ => drop(Box::from_raw(relay)),
            }
        }
        kernel::swap_mask(Some(mask));
    }
}

/// # Safety
/// `relay` is a box that nothing else refers to.
unsafe extern "C" fn run(relay: *mut Relay) -> usize {
    // SAFETY: the caller's promise.
    let mut relay = unsafe { Box::from_raw(relay) };
    let (began, start) = (kernel::real_now(), relay.network.now());
    let now = || start + (kernel::real_now() - began);
    while relay.has_wires() {
        let wait = relay.network.next_deadline().saturating_sub(now());
        kernel::poll_one(relay.descriptor(), libc::POLLIN, wait);
        relay.advance(now());
        relay.pump();
        relay.network.events.truncate(0);
    }
    0
}
