//! The one thread that notices a carrier which has stopped making progress, and pokes it.
//!
//! A carrier that makes no progress is either running the program's code, or blocked in a system
//! call that passed no symbol and no trap. `/proc` tells which, and which call.

use super::{ACTIVE, Blocked, Carrier, POKED};
use crate::model::{MILLISECOND, NEVER, SECOND};
use crate::sys::actions::POKE;
use crate::sys::{kernel, lender, traps};
use std::io::Write;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

/// The `si_code` of a poke. The kernel lets a process use any negative one on itself.
pub const POKE_CODE: i32 = -0x5E;
pub const OVERDUE: Duration = Duration::from_secs(10);

const TICK: u64 = MILLISECOND;
const LONGEST_GAP: u64 = 16;
/// How long a carrier may stay in calls that the bubble cannot take over.
pub const UNSEEN_LIMIT: u64 = 3 * SECOND;
/// How long the engine itself may wait for a lock, which a slow thread outside may be holding.
pub const LOCK_LIMIT: u64 = 30 * SECOND;
const TICKS_BEFORE_SLEEP: u32 = 50;

const ABSENT: u32 = 0;
const AWAKE: u32 = 1;
const ASLEEP: u32 = 2;

static STATE: AtomicU32 = AtomicU32::new(ABSENT);

/// Time is counted in ticks, so that a process that a debugger has stopped uses none.
#[derive(Clone, Copy, Default)]
pub struct Watch {
    generation: u64,
    age: u64,
    progress: u64,
    /// Ticks since the last progress, and the one at which to poke next.
    stalled: u64,
    next_poke: u64,
    /// The time blocked since the last progress, and where that was last.
    blocked: u64,
    blocked_at: (usize, usize),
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
}

fn start() {
    // SAFETY: null attributes are the defaults.
    if let Err(errno) = unsafe { lender::start_quiet(std::ptr::null(), watch_all, 0) } {
        panic!("synctest cannot start its watchdog: {}", std::io::Error::from_raw_os_error(errno));
    }
}

pub fn forget() {
    STATE.store(ABSENT, SeqCst);
}

extern "C" fn watch_all(_: usize) -> usize {
    traps::release_counter();
    // SAFETY: the name ends in NUL.
    unsafe { kernel::raw!(SYS_prctl, libc::PR_SET_NAME, c"synctest".as_ptr()) };
    let mut idle_ticks = 0;
    // SAFETY: takes no pointers. A table of its own keeps its reads of `/proc` from taking the
    // number that the program's next descriptor should get.
    unsafe { kernel::raw!(SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
    loop {
        let active = || Carrier::all().filter(|carrier| carrier.is_active());
        kernel::futex_wait(&STATE, AWAKE, TICK);
        idle_ticks += 1;
        for carrier in active() {
            idle_ticks = 0;
            let mut notes = carrier.watch.get();
            watch(carrier, &mut notes);
            carrier.watch.set(notes);
        }
        if idle_ticks >= TICKS_BEFORE_SLEEP {
            STATE.store(ASLEEP, SeqCst);
            if active().next().is_none() {
                kernel::futex_wait(&STATE, ASLEEP, NEVER);
            }
            STATE.store(AWAKE, SeqCst);
            idle_ticks = 0;
        }
    }
}

fn watch(carrier: &Carrier, notes: &mut Watch) {
    let (generation, progress) = (carrier.generation.load(Relaxed), carrier.progress.load(Relaxed));
    let is_new = notes.generation != generation;
    let age = if is_new { 0 } else { notes.age + TICK };
    if age >= OVERDUE.as_nanos() as u64 {
        carrier.overdue.store(true, Relaxed);
    }
    if is_new || notes.progress != progress || carrier.waiting.load(Relaxed) {
        *notes = Watch { generation, age, progress, ..Watch::default() };
        return;
    }
    (notes.age, notes.stalled) = (age, notes.stalled + 1);
    if let Some(mut blocked) = blocked_call(carrier.thread_id()) {
        notes.blocked += TICK;
        blocked.waited = notes.blocked;
        let place = (blocked.pc, blocked.args[0]);
        // A call that the bubble could not take over is left alone, unless other threads need turns.
        if carrier.wants_pokes.swap(false, Relaxed)
            || blocked.waited >= UNSEEN_LIMIT
            || notes.blocked_at != place
            || notes.stalled.is_multiple_of(500)
        {
            notes.blocked_at = place;
            poke(carrier, Some(blocked));
        }
    } else if carrier.wants_pokes.swap(false, Relaxed) || notes.stalled >= notes.next_poke {
        notes.next_poke = notes.stalled + notes.stalled.div_ceil(2).min(LONGEST_GAP);
        notes.blocked_at = (0, 0);
        poke(carrier, None);
    }
}

/// The engine itself waits for a lock, of an allocator or the loader, that one of the bubble's
/// threads holds. That thread can never run again.
pub fn give_up(is_reporting: bool) {
    let message = match is_reporting {
        true => {
            "synctest: a bubble failed, and its report needs a lock that one of its threads holds\n"
        }
        false => {
            "synctest: a bubble cannot go on: it needs a lock of the allocator or the loader that one of its blocked threads holds\n"
        }
    };
    // There is nowhere else to say it if this fails.
    let _ = kernel::Output(libc::STDERR_FILENO).write_all(message.as_bytes());
    // SAFETY: takes no pointers.
    unsafe { kernel::raw!(SYS_exit_group, 101) };
}

/// Reads `/proc/PID/syscall`, as proc(5) describes it.
fn blocked_call(thread: i32) -> Option<Blocked> {
    let mut buffer = [0; 256];
    let line = kernel::read_proc(format_args!("self/task/{thread}/syscall"), &mut buffer);
    let mut words = line.split_ascii_whitespace();
    let number = words.next()?.parse().ok().filter(|&number| number >= 0)?;
    let mut values =
        words.filter_map(|word| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let args = std::array::from_fn(|_| values.next().unwrap_or(0));
    Some(Blocked { number, args, pc: values.nth(1)?, waited: 0 })
}

fn poke(carrier: &Carrier, blocked: Option<Blocked>) {
    if carrier.state.load(SeqCst) != ACTIVE {
        return;
    }
    carrier.blocked.set(blocked);
    carrier.is_being_poked.store(true, SeqCst);
    if carrier.state.compare_exchange(ACTIVE, POKED, SeqCst, SeqCst).is_ok() {
        send(carrier);
    }
    carrier.is_being_poked.store(false, SeqCst);
}

pub fn send(carrier: &Carrier) {
    kernel::queue_signal(carrier.thread_id(), &kernel::signal_info(POKE, POKE_CODE, 0));
}
