//! Gives threads that all spin a chance at each other's locks.
//!
//! A spin may take and release a spin lock on every round, and be parked while it holds it. Another
//! thread that wants the lock then looks blocked too. So before several spins let the clock move,
//! they are *shuffled*: their threads run in many short slices, each of which ends at a random place.

use super::Probing;
use crate::engine::state::Engine;
use crate::event::{Hold, Wait};
use crate::heap::key;
use crate::model::State;

/// The slices for each thread, the first time that these threads spin together and after that.
const FIRST_SLICES: u32 = 500;
const LATER_SLICES: u32 = 100;

#[derive(Default)]
pub struct Shuffle {
    pub slices_left: u32,
    /// Counts the times that a thread has been found out of the spin that it was in.
    pub departures: u64,
    /// Which threads were in the last shuffle, and what had happened by then.
    spinners: u64,
    history: u64,
}

impl Engine {
    /// Starts a shuffle if the current thread is the last of several to settle in its spin, and
    /// something has happened since the last one. That the same threads have waited for each other's
    /// mutexes is nothing: the shuffle itself makes them.
    pub(super) fn start_shuffle_if_due(&mut self) -> bool {
        let (model, probe) = (&mut self.model, &mut self.probe);
        let is_blocked = |id| model.threads[id].state == State::Blocked;
        if model.is_stirred() || !probe.parked.iter().all(|parked| is_blocked(parked.thread)) {
            return false;
        }
        let (mut spinners, mut waits) = (0, 0);
        for (id, thread) in model.threads.iter() {
            if id == model.current || (is_blocked(id) && thread.wait == Wait::Spin) {
                spinners ^= key(thread.number);
            } else {
                waits ^= key((thread.number, thread.waits));
            }
        }
        let calls = self.pace.turns - model.hand_offs() + probe.real_calls;
        let shuffle = &mut probe.shuffle;
        let history = key((spinners, waits, calls, model.jumps, shuffle.departures));
        let is_due = std::mem::replace(&mut shuffle.history, history) != history;
        if is_due {
            let is_first = std::mem::replace(&mut shuffle.spinners, spinners) != spinners;
            shuffle.slices_left =
                (probe.parked.len() + 1) * if is_first { FIRST_SLICES } else { LATER_SLICES };
            model.recheck();
        }
        is_due
    }

    pub(super) fn end_slice(&mut self, probing: Probing) {
        self.probe.shuffle.slices_left = self.probe.shuffle.slices_left.saturating_sub(1);
        self.while_away(Self::step_aside);
        if self.calls() != probing.calls {
            self.real_time.unrepeatable.get_or_insert(Hold::BusyLoop);
            self.probe.shuffle.slices_left = 0;
        }
    }
}
