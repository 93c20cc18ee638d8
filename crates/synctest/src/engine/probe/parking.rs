//! What becomes of a thread once it has been found in a spin.

use super::fingerprint::{Parked, dead_stack};
use super::{Method, NextProbe, Probing, Purpose};
use crate::engine::state::Engine;
use crate::engine::watchdog;
use crate::event::{Hold, Wait};
use crate::model::{Block, Deadline, Key, Recheck, Spin};
use crate::sys::actions::POKE;
use crate::sys::arch::Interrupted;

impl Engine {
    /// A sample's handler cannot switch threads. A poke lands before the next instruction, and on the
    /// thread's own stack, where its frames must not change what the loop's own have left there.
    pub(super) fn park_by_poke(
        &mut self,
        probing: Probing,
        spin: Spin,
        interrupted: &mut Interrupted<'_>,
    ) {
        if !interrupted.blocks(POKE) {
            self.probe.probing = Some(Probing { found: Some((spin, interrupted.pc())), ..probing });
            interrupted.lower_stack();
            watchdog::send(self.carrier, POKE);
        }
    }

    /// Lets the other threads run while this one spins, and then watches what it does.
    pub(super) fn park(&mut self, probing: Probing, spin: Spin, interrupted: &mut Interrupted<'_>) {
        self.stop_probing(interrupted);
        match probing.purpose {
            Purpose::Shuffle => self.end_slice(probing),
            Purpose::Drift(recheck) => self.block_in_spin(spin, recheck, interrupted),
            Purpose::Prove => {
                let (recheck, method) = (self.note_spin(probing, spin), probing.method);
                match method {
                    // Samples alone cannot show whether two spinning threads hand work to each other.
                    Method::Sample if self.model.has_blocked_on(Wait::Spin) => {
                        self.model.recheck();
                        self.step_aside();
                    }
                    Method::Sample => self.block_in_spin(spin, recheck, interrupted),
                    _ if !self.probe.has_parked() => {
                        return self.start_probing(
                            method,
                            Some(spin),
                            Purpose::Drift(recheck),
                            interrupted,
                        );
                    }
                    _ if recheck == Recheck::Again && self.start_shuffle_if_due() => {}
                    _ => self.block_in_spin(spin, recheck, interrupted),
                }
            }
        }
        self.resume_spin(probing.method, spin, interrupted);
    }

    /// Accounts for a spin that has been proved. The result says whether anything has changed.
    fn note_spin(&mut self, probing: Probing, spin: Spin) -> Recheck {
        self.notice_if_overdue(Hold::BusyLoop);
        self.threads.hosts[probing.thread].next_probe = NextProbe::default();
        self.probe.shuffle.slices_left = 0;
        match probing.parked_in {
            Some(last) if last == spin || probing.method == Method::Sample => {
                return Recheck::Again;
            }
            Some(last) if last.state != spin.state => self.probe.shuffle.departures += 1,
            _ => {}
        }
        // Threads that keep rousing each other from their spins are a computation like any other.
        self.account_for_stretch();
        Recheck::Yes
    }

    fn block_in_spin(&mut self, spin: Spin, recheck: Recheck, interrupted: &Interrupted<'_>) {
        let (thread, dead_stack) = (self.model.current, dead_stack(interrupted));
        let block = Block { recheck, ..Block::new(Wait::Spin, Key::NONE, Deadline::NONE) };
        self.probe.parked.push(Parked { thread, state: spin.state, dead_stack });
        self.while_away(|engine| _ = engine.block(&block));
        self.probe.parked.retain(|parked| parked.thread != thread);
    }

    /// Lets a thread that `method` found in a spin go on, for a slice or to be probed again.
    fn resume_spin(&mut self, method: Method, spin: Spin, interrupted: &mut Interrupted<'_>) {
        let purpose =
            if self.probe.shuffle.slices_left == 0 { Purpose::Prove } else { Purpose::Shuffle };
        if !self.is_evicting() {
            self.start_probing(method, Some(spin), purpose, interrupted);
        }
    }

    /// Called when the current thread has woken another. If it was parked in a spin, it may have been
    /// holding a lock there, and would take it again before the other could.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn give_way_after_spin(&mut self) {
        if matches!(self.probe.probing, Some(Probing { parked_in: Some(_), .. })) {
            self.leave_spin();
        }
    }

    #[cold]
    fn leave_spin(&mut self) {
        if self.probing().is_some() {
            self.probe.disarm();
            self.while_away(Self::step_aside);
        }
    }
}
