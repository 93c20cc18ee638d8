//! Finds out whether a thread that makes no calls is in a spin.
//!
//! A probe first steps through the loop, which settles a short one at once. A longer one is sampled
//! until the same registers come round with the same memory. Where the CPU cannot step and other
//! tests share the memory, a long run of samples with nothing new in it has to do.

mod fingerprint;
mod parking;
mod shuffle;

use super::busy::cpu_time;
use super::state::Engine;
use crate::heap::List;
use crate::model::{Id, LongLoop, MILLISECOND, ROOT, Recheck, ShortLoop, Spin, Verdict};
use crate::sys::actions::POKE;
use crate::sys::arch::{CAN_STEP, Interrupted};
use crate::sys::breakpoint::Breakpoint;
use crate::sys::objects::Objects;
use crate::sys::{kernel, memory, traps};
use fingerprint::{Parked, fingerprint, memory_digest};
use std::sync::atomic::Ordering::Relaxed;

/// A loop with more states than this is not a short one. The first holds where there is another way.
const STATES_BEFORE_SAMPLING: u32 = 80;
const MOST_STATES: u32 = 1_500;
/// Stepping gives up after this many steps, if it cannot get out of libc.
const MOST_STEPS: u32 = 8_000;
/// To get out of libc it is cheaper to wait for the next poke than to step further than this.
const MOST_STEPS_OUT: u32 = 20;
/// A thread that was found working is probed again after this much more CPU time, and then four
/// times as much, so that probes cost a computation little.
const GAPS: std::ops::RangeInclusive<u64> = 4 * MILLISECOND..=1000 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    /// Only to get out of libc, where a thread cannot be preempted.
    StepOut,
    Step,
    SampleWithMemory,
    Sample,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Prove,
    /// To end a slice of a shuffle at the next sample.
    Shuffle,
    /// To park a lone spin at the next sample, so that it does not always stop with a lock held.
    Drift(Recheck),
}

#[derive(Clone, Copy)]
struct Probing {
    thread: Id,
    method: Method,
    purpose: Purpose,
    steps: u32,
    /// The CPU time at its start.
    began: u64,
    /// The turns and the progress at its start. A call ends it.
    calls: (u64, u64),
    /// The spin that the thread was last parked in, if it has not been out of sight since.
    parked_in: Option<Spin>,
    /// The spin that a sample has found it in, and where.
    found: Option<(Spin, usize)>,
}

#[derive(Default)]
pub struct Probe {
    probing: Option<Probing>,
    short: ShortLoop,
    long: LongLoop,
    scratch: memory::Scratch,
    parked: List<Parked>,
    shuffle: shuffle::Shuffle,
    /// The calls that have been left to the kernel, where a loop may keep its count, and the
    /// program's signal handlers that have run.
    pub real_calls: u64,
    is_traced: Option<bool>,
    /// Takes the samples at one place, where they repeat far sooner, and whether it has taken one
    /// since the last poke.
    breakpoint: Option<(Breakpoint, bool)>,
    lacks_breakpoints: bool,
}

/// When a thread is next to be probed.
#[derive(Clone, Copy, Default)]
pub struct NextProbe {
    /// The CPU time still to pass, the gap that it was, and the jumps when that began.
    left: u64,
    gap: u64,
    jumps: u64,
}

impl Probe {
    /// Ends the probe. That must come before the carrier may block `SIGTRAP`.
    pub fn disarm(&mut self) {
        (self.probing, self.breakpoint) = (None, None);
    }

    pub fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    pub fn release(&mut self) {
        if self.is_traced.is_some() {
            *self = Self::default();
        }
    }
}

impl Engine {
    /// A debugger would stop at each step and each `SIGSEGV`, and valgrind ignores the trap flag.
    fn is_traced(&mut self) -> bool {
        *self.probe.is_traced.get_or_insert_with(|| {
            let mut buffer = [0; 512];
            *traps::UNDER_VALGRIND
                || !kernel::read_proc(format_args!("thread-self/status"), &mut buffer)
                    .contains("TracerPid:\t0\n")
        })
    }

    fn can_step(&mut self) -> bool {
        CAN_STEP && !self.is_traced()
    }

    fn can_see_memory(&mut self) -> bool {
        !self.world.sharing.is_shared && !self.is_traced()
    }

    fn calls(&self) -> (u64, u64) {
        (self.pace.turns + self.probe.real_calls, self.carrier.progress.load(Relaxed))
    }

    /// The probe of the current thread, unless it has made a call since that began.
    fn probing(&self) -> Option<Probing> {
        self.probe
            .probing
            .filter(|probing| probing.thread == self.model.current && probing.calls == self.calls())
    }

    pub(super) fn has_probe(&self) -> bool {
        self.probing().is_some()
    }

    /// Starts a probe if the current thread, which has used that much more CPU time, is due one.
    pub(super) fn probe_if_due(&mut self, used: u64, interrupted: &mut Interrupted<'_>) -> bool {
        let next = &mut self.threads.hosts[self.model.current].next_probe;
        if std::mem::replace(&mut next.jumps, self.model.jumps) != self.model.jumps {
            (next.left, next.gap) = (0, 0);
        }
        next.left = next.left.saturating_sub(used);
        if next.left != 0 {
            return false;
        }
        next.gap = (4 * next.gap).clamp(*GAPS.start(), *GAPS.end());
        next.left = next.gap;
        // Steps stop at the engine's gate, as for a mutex, which is not a call that counts.
        let has_tried_steps = self.probing().is_some() && self.can_see_memory();
        let method = match () {
            () if self.can_step() && !has_tried_steps => Method::Step,
            () if self.can_see_memory() => Method::SampleWithMemory,
            () => Method::Sample,
        };
        self.start_probing(method, None, Purpose::Prove, interrupted);
        true
    }

    /// Preempts the current thread as soon as it is out of libc.
    pub(super) fn preempt_soon(&mut self, interrupted: &mut Interrupted<'_>) {
        if !Objects::get().is_system_code(interrupted.pc()) {
            self.stop_probing(interrupted);
            self.preempt();
        } else if self.can_step() {
            self.start_probing(Method::StepOut, None, Purpose::Prove, interrupted);
        }
    }

    fn start_probing(
        &mut self,
        method: Method,
        parked_in: Option<Spin>,
        purpose: Purpose,
        interrupted: &mut Interrupted<'_>,
    ) {
        let (thread, calls) = (self.model.current, self.calls());
        self.probe.probing = Some(Probing {
            thread,
            method,
            steps: 0,
            began: cpu_time(),
            calls,
            parked_in,
            found: None,
            purpose,
        });
        let most_states = if self.can_see_memory() { STATES_BEFORE_SAMPLING } else { MOST_STATES };
        let wanted = parked_in.map(|spin| spin.state);
        self.probe.short.restart(most_states, wanted);
        self.probe.long.restart(wanted);
        // Samples are taken on the alternate stack, so that they leave nothing on the thread's own.
        let signal = match method {
            _ if purpose != Purpose::Prove => libc::SIGSEGV,
            Method::StepOut | Method::Step => 0,
            Method::SampleWithMemory => libc::SIGSEGV,
            Method::Sample => POKE,
        };
        self.carrier.sampling_signal.store(signal, Relaxed);
        // A system call might block `SIGTRAP`, and the kernel would then kill the process.
        interrupted.set_stepping(signal == 0 && !interrupted.is_at_syscall());
        self.probe.breakpoint = None;
        if (method, purpose) == (Method::SampleWithMemory, Purpose::Prove) {
            self.set_breakpoint(parked_in.map_or(interrupted.pc(), |spin| spin.place));
        }
    }

    fn set_breakpoint(&mut self, pc: usize) {
        let probe = &mut self.probe;
        if probe.breakpoint.is_none()
            && !probe.lacks_breakpoints
            && !Objects::get().is_system_code(pc)
        {
            probe.breakpoint = Breakpoint::at(pc).map(|breakpoint| (breakpoint, true));
            probe.lacks_breakpoints = probe.breakpoint.is_none();
            if probe.breakpoint.is_some() {
                probe.long.narrow();
                self.carrier.sampling_signal.store(0, Relaxed);
            }
        }
    }

    pub fn stop_probing(&mut self, interrupted: &mut Interrupted<'_>) {
        self.probe.disarm();
        self.carrier.sampling_signal.store(0, Relaxed);
        interrupted.set_stepping(false);
    }

    /// Takes one look at a thread that is being stepped or sampled.
    pub fn look(&mut self, interrupted: &mut Interrupted<'_>) {
        let Some(mut probing) = self.probing() else {
            return self.stop_probing(interrupted);
        };
        let (pc, method) = (interrupted.pc(), probing.method);
        let may_switch = !Objects::get().is_system_code(pc);
        // One more sample may get in ahead of the poke that is to park the thread.
        if probing.found.is_some() && !self.may_switch() {
            return;
        }
        if let Some((spin, _)) = probing.found.take().filter(|&(_, at)| at == pc) {
            return self.park(probing, spin, interrupted);
        }
        if let (Purpose::Shuffle | Purpose::Drift(_), Some(spin)) =
            (probing.purpose, probing.parked_in)
        {
            if may_switch {
                self.park_by_poke(probing, spin, interrupted);
            }
            return;
        }
        if method == Method::SampleWithMemory {
            self.set_breakpoint(pc);
        }
        let Probe { short, long, scratch, breakpoint, parked, .. } = &mut self.probe;
        breakpoint.iter_mut().for_each(|(_, is_live)| *is_live = true);
        let verdict = match method {
            Method::StepOut if may_switch => return self.preempt_soon(interrupted),
            Method::StepOut if probing.steps > MOST_STEPS_OUT => {
                return self.give_up_probing(interrupted);
            }
            _ if (probing.steps > MOST_STEPS && method != Method::SampleWithMemory)
                || interrupted.is_at_syscall()
                || interrupted.is_past_syscall() =>
            {
                return self.give_up_probing(interrupted);
            }
            Method::StepOut => Verdict::Unsure,
            Method::Step | Method::Sample => short.observe(
                pc,
                fingerprint(interrupted),
                interrupted.condition_flags(),
                method == Method::Step,
            ),
            Method::SampleWithMemory => {
                long.observe(pc, may_switch.then(|| fingerprint(interrupted)), || {
                    memory_digest(
                        scratch,
                        parked,
                        self.threads.hosts[ROOT].context.thread_pointer,
                        interrupted,
                    )
                })
            }
        };
        probing.steps += 1;
        match verdict {
            Verdict::Working if method == Method::Step && self.can_see_memory() => {
                self.model.stir();
                self.probe.shuffle.departures += u64::from(probing.parked_in.is_some());
                self.start_probing(Method::SampleWithMemory, None, Purpose::Prove, interrupted);
            }
            Verdict::Working => self.give_up_probing(interrupted),
            Verdict::Spinning(spin) if !self.may_switch() && !self.is_evicting() => {
                self.park_by_poke(probing, spin, interrupted)
            }
            Verdict::Spinning(spin) if may_switch => self.park(probing, spin, interrupted),
            _ => self.probe.probing = Some(probing),
        }
    }

    /// Whether the current thread is still being stepped or sampled.
    pub(super) fn is_being_probed(&mut self, interrupted: &Interrupted<'_>) -> bool {
        let is_live =
            self.probe.breakpoint.as_mut().is_some_and(|(_, is_live)| std::mem::take(is_live));
        self.probing().is_some()
            && (is_live
                || interrupted.is_stepping()
                || self.carrier.sampling_signal.load(Relaxed) != 0)
    }

    pub fn follow_sample(&mut self, interrupted: &mut Interrupted<'_>) {
        if self.is_sampling() {
            self.look(interrupted);
        }
    }

    /// Whether a poke is a sample, or follows one, and so is no reason to preempt.
    pub(super) fn is_sampling(&self) -> bool {
        self.probing()
            .is_some_and(|probing| probing.method == Method::Sample || probing.found.is_some())
    }

    fn give_up_probing(&mut self, interrupted: &mut Interrupted<'_>) {
        if let Some(probing) = self.probing() {
            // However long that took, the thread gets longer to itself.
            self.threads.hosts[probing.thread].next_probe.left += 3 * (cpu_time() - probing.began);
        }
        self.probe.shuffle.departures += 1;
        self.model.stir();
        self.stop_probing(interrupted);
    }
}
