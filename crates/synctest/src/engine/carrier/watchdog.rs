//! The one thread that notices a carrier which has stopped making progress, and pokes it.
//!
//! A carrier that makes no progress is either working, or waiting in a system call that passed no
//! symbol and no trap. `/proc` tells which, and which call.

use super::Carrier;
use super::pokes::Blocked;
use crate::model::{MILLISECOND, NEVER, SECOND};
use crate::sys::actions::{self, POKE};
use crate::sys::arch::SystemCall;
use crate::sys::observing::{Activity, CpuTimer, activity_of, cpu_time_of};
use crate::sys::{kernel, lender, traps};
use std::io::Write;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

pub const OVERDUE: u64 = 10 * SECOND;

const TICK: u64 = MILLISECOND;
/// A busy machine makes ticks late. One that takes longer than this means that the process was stopped.
const LONGEST_TICK: u64 = 100 * MILLISECOND;
/// The most ticks between two pokes of a carrier that works.
const LONGEST_GAP: u64 = 16;
/// The ticks between two pokes of a call that the bubble could not take over, if no thread needs a turn.
const UNSEEN_GAP: u64 = 500;
/// How long a carrier may stay in calls that the bubble cannot take over.
pub const UNSEEN_LIMIT: u64 = 3 * SECOND;
/// How long the engine itself may wait for a lock, which a slow thread outside may be holding.
pub const LOCK_LIMIT: u64 = 30 * SECOND;
/// Without `/proc`, the program is taken to be waiting once it has used no CPU for this long.
const STILL_LIMIT: u64 = SECOND;
const TICKS_BEFORE_SLEEP: u32 = 50;

const ABSENT: u32 = 0;
const AWAKE: u32 = 1;
const ASLEEP: u32 = 2;
const ENDING: u32 = 3;

pub(super) static STATE: AtomicU32 = AtomicU32::new(ABSENT);
pub(super) static PTHREAD: AtomicU64 = AtomicU64::new(0);
static THREAD_ID: AtomicU32 = AtomicU32::new(0);

/// Its kernel thread, once that has started.
pub fn thread_id() -> i32 {
    THREAD_ID.load(SeqCst) as i32
}

/// The watchdog's notes on one carrier. A stall is counted in ticks, so that a process that a debugger
/// has stopped uses none.
#[derive(Default)]
pub struct Watch {
    generation: u64,
    /// The real time that its bubble has had, and when that was last brought up to date.
    age: u64,
    aged_at: u64,
    progress: u64,
    stall: Stall,
    /// The timer that pokes it, and the kernel thread which that was made for.
    timer: Option<(CpuTimer, i32)>,
}

/// What has happened since the carrier last made progress.
#[derive(Default)]
struct Stall {
    ticks: u64,
    /// The tick at which to poke it next, if it is working.
    next_poke: u64,
    /// The time that it has spent waiting, and where it was last poked in a wait.
    waited: u64,
    poked_at: Option<(usize, usize)>,
    /// The CPU time that it had used at the last look.
    cpu: u64,
    /// How long it has gone on with a poke pending.
    deaf: u64,
    /// How long it has used no CPU.
    still: u64,
}

/// Called after a carrier has become active.
#[inline(always)]
pub fn rouse() {
    if STATE.load(SeqCst) != AWAKE {
        match STATE.swap(AWAKE, SeqCst) {
            ABSENT => start(),
            _ => kernel::futex_wake(&STATE),
        }
    }
    // While it starts, it has copies of the program's descriptors. One could keep a pipe from ending.
    while THREAD_ID.load(SeqCst) == 0 {
        kernel::futex_wait(&THREAD_ID, 0, NEVER);
    }
}

fn start() {
    // SAFETY: null attributes are the defaults.
    match unsafe { lender::start_quiet(std::ptr::null(), watch_all, 0) } {
        Ok(pthread) => PTHREAD.store(pthread, SeqCst),
        Err(errno) => {
            let error = std::io::Error::from_raw_os_error(errno);
            panic!("synctest cannot start its watchdog: {error}")
        }
    }
}

/// Ends its thread, until it is next roused. The caller's bubble must be the process's only one.
pub fn stop() {
    if STATE.swap(ENDING, SeqCst) != ABSENT {
        kernel::futex_wake(&STATE);
        // SAFETY: the thread is joinable, and only this function joins it.
        unsafe { crate::sys::next::next!(pthread_join(PTHREAD.load(SeqCst), 0) -> i32) };
        // The kernel counts the thread for a moment longer.
        while crate::sys::tasks::cpu_time(thread_id()).is_some() {
            kernel::give_way();
        }
    }
    forget();
}

pub fn forget() {
    THREAD_ID.store(0, SeqCst);
    STATE.store(ABSENT, SeqCst);
}

extern "C" fn watch_all(_: usize) -> usize {
    traps::release_counter();
    // SAFETY: takes no pointers. A table of its own keeps its reads of `/proc` from taking the
    // number that the program's next descriptor should get.
    unsafe { kernel::raw!(SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
    actions::install_poke();
    THREAD_ID.store(kernel::thread_id() as u32, SeqCst);
    kernel::futex_wake(&THREAD_ID);
    // SAFETY: the name ends in NUL.
    unsafe { kernel::raw!(SYS_prctl, libc::PR_SET_NAME, c"synctest".as_ptr()) };
    let mut idle_ticks = 0;
    loop {
        let active = || {
            Carrier::all().filter(|carrier| carrier.is_active() && !carrier.is_parked.load(SeqCst))
        };
        kernel::futex_wait(&STATE, AWAKE, TICK);
        if STATE.load(SeqCst) == ENDING {
            Carrier::all().for_each(|carrier| drop(carrier.watch.take()));
            return 0;
        }
        idle_ticks += 1;
        for carrier in active() {
            idle_ticks = 0;
            let mut notes = carrier.watch.take();
            notes.tick(carrier);
            carrier.watch.set(notes);
        }
        if idle_ticks >= TICKS_BEFORE_SLEEP
            && STATE.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_ok()
        {
            if active().next().is_none() {
                kernel::futex_wait(&STATE, ASLEEP, NEVER);
            }
            _ = STATE.compare_exchange(ASLEEP, AWAKE, SeqCst, SeqCst);
            idle_ticks = 0;
        }
    }
}

impl Watch {
    fn tick(&mut self, carrier: &Carrier) {
        let (generation, progress) = (carrier.generation.load(Relaxed), carrier.progress());
        let is_new = self.generation != generation;
        let now = kernel::real_now();
        self.age = if is_new { 0 } else { self.age + (now - self.aged_at).min(LONGEST_TICK) };
        self.aged_at = now;
        carrier.age.store(self.age, Relaxed);
        if is_new {
            carrier.pokes.set_timer_due(false);
        }
        if is_new || self.progress != progress || carrier.waiting.load(Relaxed) {
            (self.generation, self.progress, self.stall) = (generation, progress, Stall::default());
            return;
        }
        self.stall.ticks += 1;
        let has_aimed = carrier.pokes.aim();
        // The end of a bubble cancels only an aim that came before it.
        if carrier.is_active() {
            self.look(carrier, has_aimed);
        }
        carrier.pokes.cancel_aim();
    }

    fn look(&mut self, carrier: &Carrier, has_aimed: bool) {
        let thread = carrier.thread_id();
        let (activity, cpu) = (activity_of(thread), cpu_time_of(thread));
        let stall = &mut self.stall;
        // A debugger may stop the carrier alone, and a busy machine may keep it from running.
        let used = cpu.saturating_sub(std::mem::replace(&mut stall.cpu, cpu)).min(TICK);
        stall.still = if used == 0 { stall.still + TICK } else { 0 };
        let (still_limit, deaf_limit) = match carrier.runs_program() {
            true => (STILL_LIMIT, UNSEEN_LIMIT),
            false => (LOCK_LIMIT, LOCK_LIMIT),
        };
        let (is_deaf, span) = match activity {
            Activity::Waiting(_) if !has_aimed => (true, TICK),
            Activity::Waiting(call) => {
                self.poke_waiting(carrier, call, TICK);
                (false, 0)
            }
            Activity::Unknown if stall.still >= still_limit => {
                if has_aimed {
                    self.poke_waiting(carrier, None, still_limit);
                }
                (!has_aimed, TICK)
            }
            _ => (!self.poke_working(carrier), used),
        };
        self.stall.deaf = if is_deaf { self.stall.deaf + span } else { 0 };
        if self.stall.deaf >= deaf_limit {
            end_process(
                kernel::reopen_standard_error(),
                "a bubble cannot go on, because its thread cannot be interrupted: signal 33, which \
                glibc keeps for itself, is blocked, or no more signals can be queued",
            );
        }
    }

    fn poke_waiting(&mut self, carrier: &Carrier, call: Option<SystemCall>, span: u64) {
        let (stall, place) = (&mut self.stall, call.map(|call| (call.pc, call.args[0])));
        stall.waited += span;
        // A wait of the engine's own is interrupted only to see whether it is for a lock.
        if !carrier.runs_program() && stall.waited < LOCK_LIMIT {
            return;
        }
        if carrier.pokes.take_want()
            || stall.waited >= UNSEEN_LIMIT
            || place.is_none()
            || stall.poked_at != place
            || stall.ticks.is_multiple_of(UNSEEN_GAP)
        {
            stall.poked_at = place;
            carrier.pokes.send(carrier.thread_id(), Blocked { call, waited: stall.waited });
        }
    }

    /// Returns false if a poke cannot reach the carrier.
    fn poke_working(&mut self, carrier: &Carrier) -> bool {
        let (stall, thread) = (&mut self.stall, carrier.thread_id());
        let timer = self.timer.as_ref().filter(|&&(_, owner)| owner == thread);
        if let Some((timer, _)) = timer.filter(|_| carrier.pokes.is_timer_due()) {
            return timer.is_running();
        }
        if !carrier.pokes.take_want() && stall.ticks < stall.next_poke {
            return true;
        }
        carrier.pokes.set_timer_due(true);
        if !timer.is_some_and(|(timer, _)| timer.start()) {
            self.timer = CpuTimer::new(thread, POKE).map(|timer| (timer, thread));
            if !self.timer.as_ref().is_some_and(|(timer, _)| timer.start()) {
                return false;
            }
        }
        stall.next_poke = stall.ticks + stall.ticks.div_ceil(2).min(LONGEST_GAP);
        stall.poked_at = None;
        true
    }
}

/// The engine itself waits for a lock, of an allocator or the loader, that one of the bubble's
/// threads holds. That thread can never run again.
pub fn give_up(is_reporting: bool) {
    end_process(
        libc::STDERR_FILENO,
        match is_reporting {
            true => "a bubble failed, and its report needs a lock that one of its threads holds",
            false => {
                "a bubble cannot go on: it needs a lock of the allocator or the loader that one of its \
            blocked threads holds"
            }
        },
    );
}

fn end_process(output: i32, reason: &str) {
    // There is nowhere else to say it if this fails.
    let _ = writeln!(kernel::Output(output), "synctest: {reason}");
    kernel::exit(101)
}
