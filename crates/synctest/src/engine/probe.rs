//! Finds out whether a thread that makes no calls is in a spin, and blocks it if so.
//!
//! A probe first steps through the loop, which settles a short one at once. A longer one is sampled
//! until the same registers come round with the same memory. Where the CPU cannot step and other
//! tests share the memory, a long run of samples with nothing new in it has to do.

use super::state::Engine;
use super::watchdog;
use crate::event::{Hold, Wait};
use crate::heap::{self, List};
use crate::model::{Block, Deadline, Id, Key, LongLoop, MILLISECOND, Recheck, ShortLoop, Verdict};
use crate::sys::actions::POKE;
use crate::sys::arch::{self, CAN_STEP, Interrupted, RED_ZONE};
use crate::sys::objects::Objects;
use crate::sys::{kernel, memory, traps};
use std::sync::atomic::Ordering::Relaxed;

/// How much of a thread's stack counts among its registers.
const STACK_WINDOW: usize = 768;
/// How far below the stack pointer signal handlers may have written.
const HANDLERS_ROOM: usize = 64 << 10;
/// Stepping gives up after this many steps, if it cannot get out of libc.
const MOST_STEPS: u32 = 4_000;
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

#[derive(Clone, Copy)]
struct Probing {
    thread: Id,
    method: Method,
    steps: u32,
    /// The turns and the progress at its start. A call ends it.
    calls: (u64, u64),
    /// The spin that the thread was last parked in, if it has not been out of sight since.
    parked_in: Option<u64>,
    /// The spin that a sample has found it in, and where.
    found: Option<(u64, usize)>,
}

#[derive(Default)]
pub struct Probe {
    probing: Option<Probing>,
    short: ShortLoop,
    long: LongLoop,
    scratch: memory::Scratch,
    is_traced: Option<bool>,
}

/// When a thread is next to be probed.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    /// The CPU time still to pass, the gap that it was, and the jumps when that began.
    left: u64,
    gap: u64,
    jumps: u64,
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
        (self.pace.turns, self.carrier.progress.load(Relaxed))
    }

    /// The probe of the current thread, unless it has made a call since that began.
    fn probing(&self) -> Option<Probing> {
        self.probe
            .probing
            .filter(|probing| probing.thread == self.model.current && probing.calls == self.calls())
    }

    /// Starts a probe if the current thread, which has used that much more CPU time, is due one.
    pub(super) fn probe_if_due(&mut self, used: u64, interrupted: &mut Interrupted<'_>) -> bool {
        let schedule = &mut self.threads.hosts[self.model.current].probes;
        if std::mem::replace(&mut schedule.jumps, self.model.jumps) != self.model.jumps {
            (schedule.left, schedule.gap) = (0, 0);
        }
        schedule.left = schedule.left.saturating_sub(used);
        if schedule.left != 0 {
            return false;
        }
        let method = match () {
            () if self.can_step() => Method::Step,
            () if self.can_see_memory() => Method::SampleWithMemory,
            () => Method::Sample,
        };
        self.start_probing(method, None, interrupted);
        true
    }

    /// Preempts the current thread as soon as it is out of libc.
    pub(super) fn preempt_soon(&mut self, interrupted: &mut Interrupted<'_>) {
        if !Objects::get().is_system_code(interrupted.pc()) {
            self.stop_probing(interrupted);
            self.preempt();
        } else if self.can_step() {
            self.start_probing(Method::StepOut, None, interrupted);
        }
    }

    fn start_probing(
        &mut self,
        method: Method,
        parked_in: Option<u64>,
        interrupted: &mut Interrupted<'_>,
    ) {
        let (thread, calls) = (self.model.current, self.calls());
        self.probe.probing =
            Some(Probing { thread, method, steps: 0, calls, parked_in, found: None });
        self.probe.short.restart();
        let resumed = parked_in.filter(|_| method == Method::SampleWithMemory);
        let resumed = resumed
            .and_then(|state| Some((state, memory_digest(&mut self.probe.scratch, interrupted)?)));
        self.probe.long.restart(resumed);
        // Samples are taken on the alternate stack, so that they leave nothing on the thread's own.
        let signal = match method {
            Method::StepOut | Method::Step => 0,
            Method::SampleWithMemory => libc::SIGSEGV,
            Method::Sample => POKE,
        };
        self.carrier.sampling_signal.store(signal, Relaxed);
        // A system call might block `SIGTRAP`, and the kernel would then kill the process.
        interrupted.set_stepping(signal == 0 && !interrupted.is_at_syscall());
    }

    pub fn stop_probing(&mut self, interrupted: &mut Interrupted<'_>) {
        self.probe.probing = None;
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
        if let Some((spin, _)) = probing.found.take().filter(|&(_, at)| at == pc) {
            return self.park(probing, spin, interrupted);
        }
        let Probe { short, long, scratch, .. } = &mut self.probe;
        let verdict = match method {
            Method::StepOut if may_switch => return self.preempt_soon(interrupted),
            _ if probing.steps > MOST_STEPS
                || interrupted.is_at_syscall()
                || interrupted.is_past_syscall() =>
            {
                Verdict::Working
            }
            Method::StepOut => Verdict::Unsure,
            Method::Step | Method::Sample => short.observe(
                fingerprint(interrupted),
                interrupted.condition_flags(),
                method == Method::Step,
            ),
            Method::SampleWithMemory => long
                .observe(may_switch.then(|| fingerprint(interrupted)), || {
                    memory_digest(scratch, interrupted)
                }),
        };
        probing.steps += 1;
        match verdict {
            Verdict::Working if method == Method::Step && self.can_see_memory() => {
                self.model.stir();
                self.start_probing(Method::SampleWithMemory, None, interrupted);
            }
            Verdict::Working => self.give_up_probing(method, interrupted),
            // A poke lands before the next instruction, and on the thread's own stack.
            Verdict::Spinning(spin) if method == Method::SampleWithMemory => {
                self.probe.probing = Some(Probing { found: Some((spin, pc)), ..probing });
                watchdog::send(self.carrier, POKE);
            }
            Verdict::Spinning(spin) if may_switch => self.park(probing, spin, interrupted),
            _ => self.probe.probing = Some(probing),
        }
    }

    /// Whether the current thread is still being stepped or sampled.
    pub(super) fn is_being_probed(&self, interrupted: &Interrupted<'_>) -> bool {
        self.probing().is_some()
            && (interrupted.is_stepping() || self.carrier.sampling_signal.load(Relaxed) != 0)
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

    fn give_up_probing(&mut self, method: Method, interrupted: &mut Interrupted<'_>) {
        if method != Method::StepOut {
            let schedule = &mut self.threads.hosts[self.model.current].probes;
            schedule.gap = (4 * schedule.gap).clamp(*GAPS.start(), *GAPS.end());
            schedule.left = schedule.gap;
        }
        self.model.stir();
        self.stop_probing(interrupted);
    }

    /// Blocks a spinning thread until something else has run, and then watches what it does.
    fn park(&mut self, probing: Probing, spin: u64, interrupted: &mut Interrupted<'_>) {
        self.stop_probing(interrupted);
        self.notice_if_overdue(Hold::BusyLoop);
        self.threads.hosts[probing.thread].probes = Schedule::default();
        let is_unchanged = probing.parked_in.is_some_and(|last| match probing.method {
            Method::SampleWithMemory => self.probe.long.is_as_resumed(),
            method => last == spin || method == Method::Sample,
        });
        if probing.method == Method::Sample && self.model.has_blocked_on(Wait::Spin) {
            // Samples alone cannot show whether two spinning threads hand work to each other.
            self.model.recheck();
            self.step_aside();
        } else {
            let recheck = if is_unchanged { Recheck::Again } else { Recheck::Yes };
            let block = Block { recheck, ..Block::new(Wait::Spin, Key::NONE, Deadline::NONE) };
            self.while_away(|engine| _ = engine.block(&block));
        }
        if !self.is_evicting() {
            self.start_probing(probing.method, Some(spin), interrupted);
        }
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
    let [general, floating] = interrupted.registers().map(|words| words.as_ptr_range());
    let parts = [
        general.start as usize..general.end as usize,
        floating.start as usize..floating.end as usize,
        pointer - RED_ZONE..end,
    ];
    // SAFETY: the red zone is mapped, since a signal frame has lain below it, and so is the rest.
    parts.into_iter().fold(0, |hash, words| unsafe { arch::mix(hash, words) })
}

/// A digest of the program's memory, without what synctest itself keeps changing.
fn memory_digest(scratch: &mut memory::Scratch, interrupted: &Interrupted<'_>) -> Option<u64> {
    let dead = (interrupted.stack_pointer() & !7) - RED_ZONE;
    let mut excluded: List<_> =
        heap::ranges().chain([dead - HANDLERS_ROOM..dead, watchdog::stack()]).collect();
    excluded.sort_unstable_by_key(|range| range.start);
    // SAFETY: the bubble has the process to itself, and its other threads are stopped.
    unsafe { memory::digest(scratch, &excluded) }
}
