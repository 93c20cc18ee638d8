//! Threads, and how they block, wake and take turns.

use super::busy::Allowance;
use super::chooser::{Act, Policy};
use super::log::Log;
use super::queues::{END, Key, Queues};
use super::run_queue::RunQueue;
use super::time::{Deadline, NEVER, Stamp, Time, nanoseconds};
use super::timers::Timers;
use crate::config::{Clock, Config};
use crate::event::{Event, EventKind, Hold, ThreadNumber, Wait, Waker};
use crate::heap::{List, Slab};

/// A thread's slot. Unlike its number, it is used again once the thread has been forgotten.
pub type Id = u32;

/// The thread that started the bubble.
pub const ROOT: Id = 0;
/// A thread that waits on one address this many times in a row, and wakes nobody in between, may be
/// losing a lock to its waker each time. It then runs as soon as it is woken, and again each time
/// that the count has doubled.
const MOST_REPEATS: u64 = 16;
/// The number of a root that only supervises, and so is none of the program's threads.
pub const HIDDEN: ThreadNumber = ThreadNumber::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Running, or waiting for its turn.
    Runnable,
    Blocked,
    Ended,
}

pub struct Thread {
    pub number: ThreadNumber,
    pub state: State,
    /// What it last waited for, and since when.
    pub wait: Wait,
    pub since: u64,
    /// What ended that wait. `None` means that it is only to look again.
    woken: Option<Waker>,
    /// The time at which its last wait timed out, if it did.
    pub timed_out_at: u64,
    /// Clock reads, yields and empty polls since it last blocked or moved data.
    pub(super) idle_turns: u64,
    /// The CPU time that it has been seen to use in that while.
    pub(super) computed: u64,
    /// How many jumps there had been when it was last preempted. Until the next jump, a wait does
    /// not clear `computed`, since it may only be for a lock that a preempted thread holds.
    preempted_after: u64,
    /// Whether it has been preempted since it last blocked.
    is_busy: bool,
    /// The key of its last wait, and how many waits in a row have had that key.
    key: Key,
    repeats: u64,
}

/// Whether what a thread waits for can come about without a wake that the bubble sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recheck {
    No,
    /// It is run again, to look, before the clock moves and while real time passes.
    Yes,
    /// As `Yes`, and it has only looked since it last blocked.
    Again,
}

/// The one way to block: a reason and a deadline in, a [`Waker`] back.
#[derive(Clone, Copy)]
pub struct Block {
    pub wait: Wait,
    pub key: Key,
    pub mask: u32,
    pub deadline: Deadline,
    pub recheck: Recheck,
}

impl Block {
    #[inline(always)]
    pub const fn new(wait: Wait, key: Key, deadline: Deadline) -> Self {
        Self { wait, key, mask: !0, deadline, recheck: Recheck::No }
    }

    #[inline(always)]
    pub const fn rechecked(self, recheck: bool) -> Self {
        Self { recheck: if recheck { Recheck::Yes } else { Recheck::No }, ..self }
    }
}

#[derive(Default)]
pub struct Model {
    pub time: Time,
    pub threads: Slab<Thread>,
    pub current: Id,
    pub log: Log,
    pub clock: Clock,
    /// The alarms that have come due, for the engine to act on.
    pub due_alarms: List<u32>,
    /// Set when the body has returned: no timer fires any more.
    pub stopped: bool,
    /// The thread whose end stops the clock, if the body is not on the root.
    pub body: Option<Id>,
    /// Set while the root runs synctest's own code, where no seed should switch.
    pub holds_switches: bool,
    /// How many threads are running the program's code from inside the engine. None may be left over.
    pub call_outs: u32,
    pub jumps: u64,
    pub skipped: u64,
    /// Why the seed may not repeat this run.
    pub unrepeatable: Option<Hold>,
    /// Whether the run is meant to replay. One with real entropy cannot.
    pub(super) must_replay: bool,

    pub(super) time_limit: u64,
    /// A thread that has just been woken, and may have lost its lock to the waker again and again.
    starving: Option<Id>,
    pub(super) timers: Timers,
    pub(super) queues: Queues,
    pub(super) runnable: RunQueue,
    pub(super) allowance: Allowance,
    pub(super) rechecks: List<Id>,
    /// Whether any thread has done more than look since the last recheck.
    pub(super) stirred: bool,
    /// How many threads are inside `wait()` or `idle()`.
    pub(super) idlers: u32,
    next_number: ThreadNumber,
}

#[inline(always)]
pub(super) const fn thread_slot(id: Id) -> u32 {
    id * 2
}

const fn alarm_slot(alarm: u32) -> u32 {
    alarm * 2 + 1
}

impl Model {
    /// Starts a bubble at time `now`, whose only thread is the running [`ROOT`]. It keeps the memory
    /// of the last one.
    pub fn restart(&mut self, config: &Config, now: u64) {
        self.time = Time::starting(config.start.into(), now);
        (self.unrepeatable, self.must_replay) = (None, config.entropy.is_some());
        self.time_limit = config.time_limit.map_or(NEVER, nanoseconds);
        self.clock = config.clock;
        self.threads.clear();
        self.timers.clear();
        self.queues.clear();
        self.due_alarms.clear();
        self.rechecks.clear();
        self.runnable.restart(Policy::of(config.seed));
        self.log.restart(config.trace);
        (self.allowance, self.idlers, self.call_outs) = (Allowance::default(), 0, 0);
        (self.jumps, self.skipped, self.next_number) = (0, 0, 0);
        (self.stopped, self.body, self.holds_switches) = (false, None, false);
        self.starving = None;
        self.current = self.admit();
    }

    /// Leaves the numbering to the threads that the root will start.
    pub fn hide_root(&mut self) {
        (self.threads[ROOT].number, self.next_number) = (HIDDEN, 0);
    }

    fn admit(&mut self) -> Id {
        let id = self.threads.insert(Thread {
            number: self.next_number,
            state: State::Runnable,
            wait: Wait::Sleep,
            since: self.time.now,
            woken: None,
            timed_out_at: NEVER,
            idle_turns: 0,
            computed: 0,
            preempted_after: NEVER,
            is_busy: false,
            key: Key::NONE,
            repeats: 0,
        });
        self.next_number = self.next_number.wrapping_add(1);
        self.queues.admit(id);
        self.runnable.admit(id);
        id
    }

    /// Nanoseconds since the start.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.time.now
    }

    /// Where the clock lies in memory. A loop that reads it is waiting for time to pass.
    pub fn clock_address(&self) -> usize {
        &raw const self.time.now as usize
    }

    /// Whether the run is meant to replay, and nothing has yet kept it from that.
    pub fn may_replay(&self) -> bool {
        self.must_replay && self.unrepeatable.is_none()
    }

    /// Notes that the run has depended on real time. The first reason is the one that is reported.
    pub fn note_unrepeatable(&mut self, hold: Hold) {
        self.unrepeatable.get_or_insert(hold);
    }

    #[inline(always)]
    pub fn number(&self) -> ThreadNumber {
        self.threads[self.current].number
    }

    /// Records an event of the current thread.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn record(&mut self, kind: EventKind) {
        self.log.record(Event { at: self.time.now, thread: self.number(), kind });
    }

    pub fn spawn(&mut self) -> Id {
        let id = self.admit();
        let kind = EventKind::Started(if self.number() == HIDDEN {
            self.threads[id].number
        } else {
            self.number()
        });
        self.log.record(Event { at: self.time.now, thread: self.threads[id].number, kind });
        self.runnable.push(id);
        id
    }

    /// Ends the current thread. Its slot stays until it is removed from `threads`.
    pub fn end(&mut self) {
        self.record(EventKind::Ended);
        self.wake(Key::end_of(self.current), !0, u32::MAX, Waker::Thread(self.number()));
        self.threads[self.current].state = State::Ended;
        self.stopped |= self.body.take_if(|body| *body == self.current).is_some();
        self.stirred = true;
    }

    /// Notes that the current thread begins a wait.
    #[inline(always)]
    pub(super) fn begin_wait(&mut self, wait: Wait) {
        let (now, thread) = (self.time.now, &mut self.threads[self.current]);
        (thread.wait, thread.since, thread.idle_turns, thread.is_busy) = (wait, now, 0, false);
        if !matches!(wait, Wait::Spin) && thread.preempted_after != self.jumps {
            thread.computed = 0;
        }
        let kind = EventKind::Blocked(wait);
        self.log.record(Event { at: now, thread: thread.number, kind });
        self.stirred = true;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn block(&mut self, block: &Block) {
        let id = self.current;
        let thread = &mut self.threads[id];
        thread.repeats = if thread.key.0 == block.key.0 { thread.repeats + 1 } else { 1 };
        (thread.state, thread.key) = (State::Blocked, block.key);
        if !matches!(block.recheck, Recheck::Again) {
            self.begin_wait(block.wait);
        }
        if !matches!(block.recheck, Recheck::No) {
            self.rechecks.push(id);
        }
        if block.key.0 != Key::NONE.0 {
            self.queues.join(id, block.key, block.mask);
            self.idlers += (block.key.0 == Key::IDLE.0) as u32;
        }
        if block.deadline.at != NEVER {
            self.timers.set(thread_slot(id), block.deadline);
        }
    }

    /// Called by a thread that runs again after `block`. `None` means that it is to look again.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn resume(&mut self, block: &Block) -> Option<Waker> {
        let id = self.current;
        if block.key.0 != Key::NONE.0 {
            self.queues.leave(id);
            self.idlers -= (block.key.0 == Key::IDLE.0) as u32;
        }
        if !matches!(block.recheck, Recheck::No) {
            self.timers.cancel(thread_slot(id));
            self.rechecks.retain(|&other| other != id);
        }
        let thread = &mut self.threads[id];
        let timed_out = matches!(thread.woken, Some(Waker::Deadline));
        thread.timed_out_at = if timed_out { self.time.now } else { NEVER };
        thread.woken
    }

    /// Wakes up to `most` of the threads that wait on `key`, and returns how many.
    ///
    /// As in the kernel, a thread whose deadline has come stays in its queue until it runs, and a
    /// wake that gets there first wins.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn wake(&mut self, key: Key, mask: u32, most: u32, waker: Waker) -> u32 {
        let (mut woken, mut id) = (0, self.queues.first(key, mask));
        while id != END {
            woken += 1;
            let next = if woken < most { self.queues.after(id, key, mask) } else { END };
            self.queues.leave(id);
            self.timers.cancel(thread_slot(id));
            self.ready(id, waker);
            id = next;
        }
        woken
    }

    /// Wakes one thread, whatever it waits for, if it is blocked.
    pub fn interrupt(&mut self, id: Id, waker: Waker) {
        if self.threads[id].state == State::Blocked {
            self.queues.leave(id);
            self.timers.cancel(thread_slot(id));
            self.ready(id, waker);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn ready(&mut self, id: Id, waker: Waker) {
        let thread = &mut self.threads[id];
        thread.woken = Some(waker);
        let repeats = thread.repeats;
        if repeats >= MOST_REPEATS && repeats & (repeats - 1) == 0 && thread.key.is_address() {
            self.starving = Some(id);
        }
        let kind = EventKind::Woken(waker);
        self.log.record(Event { at: self.time.now, thread: thread.number, kind });
        if matches!(thread.state, State::Blocked) {
            thread.state = State::Runnable;
            self.runnable.push(id);
        }
    }

    /// Notes that something may have changed, so that rechecks come before the clock moves.
    pub fn stir(&mut self) {
        self.stirred = true;
    }

    /// Whether a thread has a recheck for something other than a spin.
    pub fn has_other_rechecks(&self) -> bool {
        self.rechecks.iter().any(|&id| self.threads[id].wait != Wait::Spin)
    }

    pub fn has_blocked_on(&self, wait: Wait) -> bool {
        self.threads.iter().any(|(_, thread)| thread.state == State::Blocked && thread.wait == wait)
    }

    /// Lets each thread that blocked with a recheck look again.
    #[cold]
    pub fn recheck(&mut self) {
        self.stirred = false;
        while !self.rechecks.is_empty() {
            let id = self.rechecks.remove(0);
            self.look_again(id);
        }
    }

    /// The threads that wait on `key`, first come first.
    pub fn waiters(&self, key: Key) -> impl Iterator<Item = Id> {
        let next = move |&id: &Id| Some(self.queues.after(id, key, !0)).filter(|&id| id != END);
        std::iter::successors(Some(self.queues.first(key, !0)).filter(|&id| id != END), next)
    }

    pub fn key_of(&self, id: Id) -> Key {
        self.queues.key_of(id)
    }

    pub fn deadline_of(&self, id: Id) -> Deadline {
        self.timers.get(thread_slot(id))
    }

    #[inline(always)]
    pub fn has_runnable(&self) -> bool {
        self.runnable.len != 0
    }

    /// Takes the next thread to run. There must be one.
    #[inline(always)]
    pub fn pick(&mut self) -> Id {
        if self.runnable.is_seeded() { self.pick_and_record() } else { self.runnable.pop() }
    }

    /// A timeline has each choice that was for another thread than the current one. That is enough
    /// to make the same choices again.
    fn pick_and_record(&mut self) -> Id {
        let choice = self.runnable.choices;
        let id = self.runnable.pop_chosen(self.current);
        if self.log.is_tracing() && self.runnable.choices != choice && id != self.current {
            let (thread, kind) = (self.threads[id].number, EventKind::Chosen(choice));
            self.log.record(Event { at: self.time.now, thread, kind });
        }
        id
    }

    /// Makes a thread that blocked with a recheck the next to run.
    pub fn recheck_first(&mut self, id: Id) {
        self.look_again(id);
        self.runnable.promote(id);
    }

    fn look_again(&mut self, id: Id) {
        let thread = &mut self.threads[id];
        if thread.state == State::Blocked {
            (thread.state, thread.woken) = (State::Runnable, None);
            self.runnable.push(id);
        }
    }

    /// Called after the current thread has woken another. Returns whether it must step aside, so that
    /// it cannot take a lock again and again before the other has had a chance.
    #[inline(always)]
    pub fn must_give_way(&mut self) -> bool {
        let thread = &mut self.threads[self.current];
        thread.repeats = 0;
        let Some(id) = self.starving else { return thread.is_busy };
        self.starving = None;
        self.runnable.promote(id);
        true
    }

    /// Notes that the current thread lost the CPU without blocking, when there had been `jumps`, and
    /// has it back.
    pub fn note_preemption(&mut self, jumps: u64) {
        let thread = &mut self.threads[self.current];
        (thread.preempted_after, thread.is_busy) = (jumps, true);
        if jumps != self.jumps {
            thread.computed = 0;
        }
    }

    /// Puts the current thread behind the others that can run.
    pub fn step_aside(&mut self) {
        self.stirred = true;
        self.runnable.note(self.current, Act::SteppedAside);
        self.runnable.push(self.current);
    }

    #[inline(always)]
    pub fn is_seeded(&self) -> bool {
        self.runnable.is_seeded() && !self.holds_switches
    }

    /// Whether there is another thread for the seed to choose. If so, the current one is queued.
    pub fn offers_switch(&mut self) -> bool {
        let offered = self.has_runnable();
        if offered {
            self.runnable.note(self.current, Act::Called);
            self.runnable.push(self.current);
        }
        offered
    }

    /// Sets or clears a timer that belongs to no thread.
    pub fn set_alarm(&mut self, alarm: u32, deadline: Deadline) {
        self.timers.cancel(alarm_slot(alarm));
        if deadline.at != NEVER {
            self.timers.set(alarm_slot(alarm), deadline);
        }
    }

    /// Steps the calendar, and returns how far forward.
    pub fn set_calendar(&mut self, stamp: Stamp) -> i128 {
        let step = self.time.set_calendar(stamp);
        self.timers.step_calendar(step);
        self.record(EventKind::CalendarStep);
        step
    }
}
