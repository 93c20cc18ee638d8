//! Connections that outlive their bubble. A plain thread or process relays for them, on real time,
//! until the last has been closed.

use super::Relay;
use crate::heap::{self, List};
use crate::model::net::Phase;
use crate::sys::next::next;
use crate::sys::{kernel, processes, tasks};

impl Relay {
    fn has_connections(&self) -> bool {
        self.wires.iter().any(|wire| wire.slot.is_some()) || self.network.has_greeting()
    }

    /// Takes in all that programs have done, and returns whether a connection is still open.
    fn is_needed(&mut self) -> bool {
        if self.process != kernel::process_id() {
            return false;
        }
        self.make_all_public(true);
        // The threads of a crashed host will never close theirs.
        for id in 0..self.wires.len() {
            if self.wires[id].slot.is_some() && self.network.end(id).phase == Phase::Crashed {
                self.release(id, false);
            }
        }
        self.advance(self.network.now());
        self.pump();
        self.has_connections()
    }

    fn run_on_real_time(&mut self) {
        let (began, start) = (kernel::real_now(), self.network.now());
        let now = || start + (kernel::real_now() - began);
        while self.has_connections() {
            let wait = self.network.next_deadline().saturating_sub(now());
            kernel::poll_one(self.descriptor(), libc::POLLIN, wait);
            self.advance(now());
            self.pump();
            self.network.events.truncate(0);
        }
    }

    /// Called when the bubble has ended, and its process goes on.
    pub fn outlive_bubble(mut self) {
        if !self.is_needed() {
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

    /// Called when the process is about to exit, and its children go on.
    pub fn outlive_process(mut self) {
        if !self.is_needed() {
            return;
        }
        let mask = kernel::swap_mask(Some(!0));
        // SAFETY: the child uses only the private heap and raw system calls, and then exits.
        unsafe {
            if processes::fork_quietly() == 0 {
                heap::recover_after_fork();
                // The program's own descriptors must close as it exits.
                let all: List<i32> = tasks::list(format_args!("self/fd")).unwrap_or_default();
                all.iter().filter(|&&fd| !self.keeps(fd)).for_each(|&fd| kernel::close(fd));
                if !all.is_empty() {
                    self.forget_endpoints();
                    self.run_on_real_time();
                }
                kernel::exit(0);
            }
        }
        kernel::swap_mask(Some(mask));
    }
}

/// # Safety
/// `relay` is a box that nothing else refers to.
unsafe extern "C" fn run(relay: *mut Relay) -> usize {
    // SAFETY: the caller's promise.
    unsafe { Box::from_raw(relay) }.run_on_real_time();
    0
}
