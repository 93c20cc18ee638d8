//! What a bubble says when it goes on for long in real time.
//!
//! A heartbeat keeps the clock jumping beside a hang. No proof tells that from a long test, so the bubble
//! goes on, and says which threads and tasks are being woken and which are not.

use super::handle::Handle;
use super::state::{Engine, Errand};
use super::survey::survey;
use crate::event::Hold;
use crate::model::tree::{FIRST, Status};
use crate::model::{JUMP_LIMIT, SECOND};
use crate::report::{Limit, TickNotice};
use crate::sys::kernel::Output;
use std::io::Write;
use std::mem::discriminant;
use std::time::Duration;

/// The real time from one look at the clock to the next. The notice comes at the second, at the earliest.
const PERIOD: u64 = 2 * SECOND;
/// With fewer jumps than this between two looks, something else is taking the time.
const MANY_JUMPS: u64 = 10;
/// A wait or a pause in the jumps says what holds a bubble once it has lasted this long.
const LASTING: u64 = SECOND;

pub struct Review {
    /// The bubble's real age at which to look next.
    due: u64,
    /// The virtual time and the number of jumps at the last look.
    last: Option<(u64, u64)>,
    /// The number of jumps when a hold was last met, and the age at which it was first seen.
    still: (u64, u64),
}

impl Review {
    pub const NEW: Self = Self { due: PERIOD, last: None, still: (0, 0) };

    pub fn restart(&mut self) {
        *self = Self::NEW;
    }
}

impl Handle {
    /// Called when the current thread has blocked, or is about to sleep.
    #[inline(always)]
    pub(in crate::engine) fn review_if_due(&mut self) {
        let engine = &**self;
        if engine.carrier.age() >= engine.review.due {
            look(self);
        }
    }
}

#[cold]
#[inline(never)]
fn look(handle: &mut Handle) {
    if handle.is_child() || handle.stands_by {
        handle.review.due = u64::MAX;
        return;
    }
    // A thread that can run may have been preempted with a lock that a survey needs.
    if handle.model.has_runnable() || !handle.may_switch() || !are_others_idle(handle) {
        return;
    }
    let (now, jumps) = (handle.model.now(), handle.model.jumps);
    match handle.review.last {
        Some((_, earlier)) if jumps >= earlier + MANY_JUMPS => {
            handle.review.due = u64::MAX;
            if handle.model.current == handle.runner {
                tell_ticks(handle);
            } else {
                handle.send_runner(Errand::Review(handle.model.current));
            }
        }
        _ => {
            (handle.review.due, handle.review.last) =
                (handle.carrier.age() + PERIOD, Some((now, jumps)))
        }
    }
}

/// Whether this process has the baton of its tree, if it has one, and no other can run.
fn are_others_idle(engine: &mut Engine) -> bool {
    let Some(tree) = engine.world.live_tree() else { return true };
    let table = &tree.page.table;
    let can_run = |place| matches!(table[place].status(), Status::Ready | Status::Running);
    tree.has_baton() && !table.places().any(|place| place != FIRST && can_run(place))
}

/// Called on the runner.
pub fn tell_ticks(handle: &mut Handle) {
    let Some((then, jumps_then)) = handle.review.last else { return };
    let (real, jumps) = (Duration::from_nanos(handle.carrier.age()), handle.model.jumps);
    let limit = match handle.config.time_limit {
        Some(limit) => Limit::Time(limit),
        None => Limit::Jumps(JUMP_LIMIT),
    };
    let origin = Duration::from_nanos(handle.model.now() - handle.model.time.elapsed());
    let mut state = *survey(handle, limit.into());
    state.count_from(origin);
    super::python::add_lines_if_idle(handle, &mut state);
    let notice = TickNotice {
        name: handle.name(),
        real,
        jumps,
        lately: (Duration::from_nanos(then) - origin, jumps - jumps_then),
        limit,
        state,
    };
    // There is nowhere else to say it if this fails.
    let _ = Output(handle.config.notices).write_all(format!("{notice}\n").as_bytes());
    // The CPU time that this has taken is none of the program's.
    handle.carrier.note_progress();
}

/// What is taking the bubble's real time, given that it has just met `hold`. `None` if its clock is
/// jumping freely, and so that was a passing delay.
pub fn blame(engine: &mut Engine, hold: Hold) -> Option<Hold> {
    let (age, jumps) = (engine.carrier.age(), engine.model.jumps);
    if engine.review.still.0 != jumps {
        engine.review.still = (jumps, age);
    }
    if !engine.carrier.is_overdue() {
        return None;
    }
    let is_running = matches!(hold, Hold::Computation | Hold::BusyLoop);
    if !is_running && engine.account.waited() >= LASTING {
        return Some(hold);
    }
    let (most, held) = engine.account.held().unwrap_or((hold, Duration::ZERO));
    let is_jumping = age < engine.review.still.1 + LASTING;
    if is_jumping && held < Duration::from_nanos(age / 2) {
        return None;
    }
    // The time for which another process keeps the baton is in no account.
    if !is_jumping && matches!(hold, Hold::Process(_)) {
        return Some(hold);
    }
    if held < Duration::from_nanos(LASTING) {
        return is_running.then_some(hold);
    }
    // The account has the first descriptor or child of each sort, which may be gone by now.
    Some(if discriminant(&most) == discriminant(&hold) { hold } else { most })
}
