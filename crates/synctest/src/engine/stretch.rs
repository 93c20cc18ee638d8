//! Stretches with no calls, as the watchdog's pokes find them: spins and computations.

use super::busy::cpu_time;
use super::state::Engine;
use super::watchdog::UNSEEN_LIMIT;
use crate::config::Clock;
use crate::event::{EventKind, Hold, Wait};
use crate::model::{Block, Deadline, Id, Key, MILLISECOND, NEVER, Probe, Recheck, SECOND, Verdict};
use crate::sys::arch::{CAN_STEP, Interrupted, RED_ZONE};
use crate::sys::objects::Objects;
use crate::sys::{kernel, traps};
use std::sync::atomic::Ordering::Relaxed;

/// How much of a thread's stack counts as its state.
const STACK_WINDOW: usize = 768;
/// A probe gives up after this many looks, if it cannot get out of libc.
const MOST_LOOKS: u32 = 4_000;
/// Once one preemption has cost the run its replay, threads take turns of this length.
const SHORT_SLICE: u64 = 10 * MILLISECOND;

/// A thread that has used less CPU than this since its last call has only been descheduled.
const SHORTEST_STRETCH: u64 = 200_000;

/// Pokes at one place that are closer together than this have found the same call.
const UNSEEN_GAP: u64 = 100 * MILLISECOND;

#[derive(Default)]
pub struct Stretch {
    /// The CPU time, progress and turns at the last poke.
    last: (u64, u64, u64),
    /// The CPU time used since the last call or switch.
    slice: u64,
    has_preempted: bool,
    probing: Option<Probing>,
    probe: Probe,
    can_step: Option<bool>,
}

#[derive(Clone, Copy)]
struct Probing {
    thread: Id,
    looks: u32,
    /// The spin that the thread was last parked in, if it has not been out of sight since.
    parked_in: Option<u64>,
    wants_preemption: bool,
}

impl Engine {
    /// Accounts for the CPU time since the last poke, and moves the clock if the thread has had its
    /// allowance. Returns whether another thread should now run.
    pub(super) fn is_preemption_due(&mut self) -> bool {
        let now = (cpu_time(), self.carrier.progress.load(Relaxed), self.pace.turns);
        let before = std::mem::replace(&mut self.stretch.last, now);
        let used = if now.1 == before.1 && before.0 != 0 { now.0 - before.0 } else { 0 };
        self.stretch.slice =
            if (now.1, now.2) == (before.1, before.2) { self.stretch.slice + used } else { 0 };
        let (is_looping, must_replay) = (self.model.is_looping(), self.must_replay());
        let thread = &mut self.model.threads[self.model.current];
        thread.computed += used;
        let (first_slice, allowance) = match self.model.clock {
            // A loop whose turns are so slow that counting them would never end it.
            Clock::Exact if is_looping => (500 * MILLISECOND, SECOND),
            Clock::Exact => (500 * MILLISECOND, 5 * SECOND),
            Clock::Ticking if !must_replay => (SHORT_SLICE, 20 * MILLISECOND),
            Clock::Ticking => (50 * MILLISECOND, 250 * MILLISECOND),
            Clock::Real => (SHORT_SLICE, 0),
        };
        let is_overlong = thread.computed > allowance;
        if now.2 == before.2 || is_overlong {
            self.real_time.charge(Hold::Computation, used);
        }
        let slice = if self.stretch.has_preempted { SHORT_SLICE } else { first_slice };
        let is_due = self.model.headroom() == 0;
        if self.is_evicting() || !(is_overlong || is_due || self.stretch.slice >= slice) {
            return false;
        }
        self.await_deliveries();
        self.advance(0, None);
        self.model.recheck();
        let counts_as_blocked = is_overlong || self.model.stopped;
        if counts_as_blocked && !self.model.release_idlers() && is_overlong {
            self.real_time.unrepeatable.get_or_insert(Hold::Computation);
            match self.model.clock {
                Clock::Real => self.catch_up(),
                // Whoever sleeps is due at about the real time that it asked for.
                Clock::Ticking if !self.model.has_blocked_on(Wait::Sleep) => {
                    self.advance(self.side_by_side(used), Some(EventKind::RealTime))
                }
                _ => self.advance(used, Some(EventKind::RealTime)),
            }
        }
        self.model.has_runnable()
    }

    pub(super) fn preempt(&mut self) {
        self.real_time.unrepeatable.get_or_insert(Hold::Computation);
        (self.stretch.has_preempted, self.stretch.slice) = (true, 0);
        self.model.threads[self.model.current].preempted_after = Some(self.model.jumps);
        self.model.record(EventKind::Preempted);
        self.step_aside();
        // The switches are not the thread's own progress, so its time until the next poke counts.
        self.stretch.last = (cpu_time(), self.carrier.progress.load(Relaxed), self.pace.turns);
    }

    /// The watchdog found the current thread running, with no progress for a while.
    pub fn poked(&mut self, interrupted: &mut Interrupted<'_>) {
        let thread = self.model.current;
        let made_calls = self.stretch.last.2 != self.pace.turns;
        let wants_preemption = self.is_preemption_due();
        if !Objects::get().is_system_code(interrupted.pc()) {
            self.notice_if_overdue(Hold::Computation);
        }
        match &mut self.stretch.probing {
            Some(probing) if probing.thread == thread && !made_calls => {
                probing.wants_preemption |= wants_preemption;
            }
            _ if (made_calls || self.stretch.slice < SHORTEST_STRETCH) && !wants_preemption => {
                return self.stop_probing(interrupted);
            }
            _ => {
                self.start_probing(Probing { thread, looks: 0, parked_in: None, wants_preemption })
            }
        }
        self.look(interrupted);
    }

    /// The current thread has spent a tick in a call that the bubble cannot take over, and will make
    /// it again. Another thread may be about to end it, so the others run, and the clock follows
    /// real time. Returns whether that has gone on too long.
    pub fn sit_out_unseen_call(&mut self, pc: usize) -> bool {
        let now = kernel::real_now();
        let unseen = &mut self.threads.hosts[self.model.current].unseen_call;
        let (since, last) = match *unseen {
            Some((same, since, last)) if same == pc && now - last < UNSEEN_GAP => (since, last),
            _ => (now, now),
        };
        *unseen = Some((pc, since, now));
        self.await_deliveries();
        if self.model.stopped {
            self.model.release_idlers();
        }
        self.real_time.unrepeatable.get_or_insert(Hold::Computation);
        self.advance(now - last, Some(EventKind::RealTime));
        if self.model.has_runnable()
            || self.model.headroom() != NEVER
            || self.world.descriptors.waiting != 0
        {
            self.carrier.wants_pokes.store(true, Relaxed);
        }
        self.step_aside();
        now - since >= UNSEEN_LIMIT
    }

    fn start_probing(&mut self, probing: Probing) {
        self.stretch.probing = Some(probing);
        self.stretch.probe.restart();
    }

    pub fn stop_probing(&mut self, interrupted: &mut Interrupted<'_>) {
        self.stretch.probing = None;
        self.carrier.sampling.store(false, Relaxed);
        interrupted.set_stepping(false);
    }

    /// A debugger would take each step for a breakpoint, and valgrind ignores the flag.
    fn can_step(&mut self) -> bool {
        *self.stretch.can_step.get_or_insert_with(|| {
            let mut buffer = [0; 512];
            let status = kernel::read_proc(format_args!("thread-self/status"), &mut buffer);
            CAN_STEP && !*traps::UNDER_VALGRIND && status.contains("TracerPid:\t0\n")
        })
    }

    /// Takes one look at the thread under a probe, and arranges the next.
    pub fn look(&mut self, interrupted: &mut Interrupted<'_>) {
        let stepping = self.can_step();
        let current = self.model.current;
        let Some(probing) =
            self.stretch.probing.as_mut().filter(|probing| probing.thread == current)
        else {
            return self.stop_probing(interrupted);
        };
        probing.looks += 1;
        let probing = *probing;
        let may_switch = !Objects::get().is_system_code(interrupted.pc());
        if may_switch && probing.wants_preemption {
            self.stop_probing(interrupted);
            return self.preempt();
        }
        let verdict = self.stretch.probe.observe(
            fingerprint(interrupted),
            interrupted.condition_flags(),
            stepping,
        );
        // A system call might block `SIGTRAP`, and the kernel would then kill the process.
        if interrupted.is_at_syscall() || probing.looks > MOST_LOOKS {
            return self.give_up_probing(interrupted);
        }
        match verdict {
            Verdict::Working if !probing.wants_preemption => {
                return self.give_up_probing(interrupted);
            }
            Verdict::Spinning(spin) if may_switch => {
                self.stop_probing(interrupted);
                self.park(
                    probing.parked_in.is_some_and(|last| last == spin || !stepping),
                    stepping,
                );
                if self.is_evicting() {
                    return;
                }
                self.stretch.last.2 = self.pace.turns;
                self.start_probing(Probing { looks: 0, parked_in: Some(spin), ..probing });
            }
            _ => {}
        }
        interrupted.set_stepping(stepping);
        self.carrier.sampling.store(!stepping, Relaxed);
    }

    fn give_up_probing(&mut self, interrupted: &mut Interrupted<'_>) {
        self.model.stir();
        self.stop_probing(interrupted);
    }

    /// Blocks a spinning thread until something else has run.
    fn park(&mut self, is_unchanged: bool, stepping: bool) {
        self.notice_if_overdue(Hold::BusyLoop);
        // Samples cannot show whether two spinning threads hand work to each other.
        if !stepping && self.model.has_blocked_on(Wait::Spin) {
            self.model.recheck();
            return self.step_aside();
        }
        let recheck = if is_unchanged { Recheck::Again } else { Recheck::Yes };
        self.block(&Block { recheck, ..Block::new(Wait::Spin, Key::NONE, Deadline::NONE) });
    }
}

/// A hash of the thread's registers and the top of its stack.
fn fingerprint(interrupted: &Interrupted<'_>) -> u64 {
    let pointer = interrupted.stack_pointer() & !7;
    let page_end = (pointer | 0xFFF) + 1;
    let mut end = pointer + STACK_WINDOW;
    if end > page_end && !kernel::is_readable(page_end) {
        end = page_end;
    }
    // SAFETY: the red zone is mapped, since a signal frame lies below it, and so is the rest.
    let stack = unsafe {
        std::slice::from_raw_parts(
            (pointer - RED_ZONE) as *const u64,
            (end - pointer + RED_ZONE) / 8,
        )
    };
    let mut hash = 0_u64;
    let [general, floating] = interrupted.registers();
    for words in [general, floating, stack] {
        let mut index = 0;
        while index < words.len() {
            let mixed = (hash ^ words[index]) as u128 * 0x9E37_79B9_7F4A_7C15;
            hash = mixed as u64 ^ (mixed >> 64) as u64 ^ index as u64;
            index += 1;
        }
    }
    hash
}
