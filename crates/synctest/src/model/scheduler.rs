//! A bubble's threads, and which of them runs next.

use super::busy::Allowance;
use super::fairness::{Fairness, Repeats};
use super::log::Log;
use super::queues::{Key, Queues};
use super::run_queue::RunQueue;
use super::switching::{Switching, Taken};
use super::time::{Deadline, NEVER, Stamp, Time, nanoseconds};
use super::timers::Timers;
use super::tree::Elsewhere;
use crate::config::{Clock, Config};
use crate::event::{EventKind, HOME, Hold, HostNumber, ThreadNumber, Wait, Waker};
use crate::heap::{List, Slab};

/// A thread's slot. Unlike its number, it is used again once the thread has been forgotten.
pub type Id = u32;

/// The thread that started the bubble.
pub const ROOT: Id = 0;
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
    /// The host that it is on, and the one that it was started on.
    pub host: HostNumber,
    pub born_on: HostNumber,
    /// What it last waited for, and since when.
    pub wait: Wait,
    pub since: u64,
    /// What ended that wait. `None` means that it is only to look again.
    pub(super) woken: Option<Waker>,
    /// The time at which its last wait timed out, if it did.
    pub timed_out_at: u64,
    /// Clock reads, yields and empty polls since it last blocked or moved data.
    pub(super) idle_turns: u64,
    /// The CPU time that it has been seen to use in that while.
    pub(super) computed: u64,
    /// How many jumps there had been when it was last preempted. Until the next jump, a wait does
    /// not clear `computed`, since it may only be for a lock that a preempted thread holds.
    pub(super) preempted_after: u64,
    pub(super) waits: Repeats,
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
    /// Whether the network's timer has come due.
    pub is_network_due: bool,
    /// What each host's calendar read, or would have read, at the start. Empty while there are no hosts.
    pub calendars: List<Stamp>,
    /// Set when the body has returned: no timer fires any more.
    pub stopped: bool,
    /// The thread whose end stops the clock, if the body is not on the root.
    pub body: Option<Id>,
    /// Set while the root runs synctest's own code, where no seed should switch.
    pub holds_switches: bool,
    /// How many threads are running the program's code from inside the engine. None may be left over.
    pub call_outs: u32,
    /// How many threads have been made to step aside in a loop on the clock. Any may hold a lock.
    pub paused_loops: u32,
    pub jumps: u64,
    pub skipped: u64,
    /// Why the seed may not repeat this run.
    pub unrepeatable: Option<Hold>,
    pub elsewhere: Elsewhere,
    /// Whether the seed has had a choice to make, other than between the root and one other thread.
    pub has_chosen: bool,
    /// Whether it has had that one. Under a command the root may be libtest's, and not the test's.
    pub has_chosen_root: bool,
    /// The switch that the last pick made, until the engine has noted it.
    pub taken: Option<Taken>,
    /// Whether the run is meant to replay. One with real entropy cannot.
    pub(super) must_replay: bool,

    pub(super) time_limit: u64,
    /// The user's time limit takes the place of the limit on jumps.
    pub(super) limits_jumps: bool,
    pub(super) fairness: Fairness,
    pub(super) timers: Timers,
    pub(super) queues: Queues,
    pub(super) choices: List<super::futexes::Choice>,
    pub(super) runnable: RunQueue,
    /// `None` under seed 0, which makes no choices.
    pub(super) switching: Option<Switching>,
    pub(super) allowance: Allowance,
    pub(super) rechecks: List<Id>,
    /// Whether any thread has done more than look since the last recheck.
    pub(super) stirred: bool,
    /// How many threads are inside `wait()` or `idle()`.
    pub(super) idlers: u32,
    pub(super) next_number: ThreadNumber,
}

#[inline(always)]
pub(super) const fn thread_slot(id: Id) -> u32 {
    id * 2
}

pub(super) const NETWORK_SLOT: u32 = 1;

const fn alarm_slot(alarm: u32) -> u32 {
    alarm * 2 + 3
}

impl Model {
    /// Starts a bubble at time `now`, whose only thread is the running [`ROOT`]. It keeps the memory
    /// of the last one.
    pub fn restart(&mut self, config: &Config, now: u64) {
        self.time = Time::starting(config.start.into(), now);
        (self.unrepeatable, self.must_replay) = (None, config.entropy.is_some());
        self.time_limit = config.time_limit.map_or(NEVER, nanoseconds);
        (self.clock, self.limits_jumps) = (config.clock, matches!(config.time_limit, None));
        self.threads.clear();
        self.timers.clear();
        self.queues.clear();
        self.choices.clear();
        self.due_alarms.clear();
        self.rechecks.clear();
        self.restart_switching(config);
        self.calendars.clear();
        self.is_network_due = false;
        self.log.restart(config.trace);
        (self.allowance, self.idlers, self.call_outs) = (Allowance::default(), 0, 0);
        (self.jumps, self.skipped, self.next_number, self.paused_loops) = (0, 0, 0, 0);
        (self.stopped, self.body, self.holds_switches) = (false, None, false);
        self.fairness = Fairness::default();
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
            host: HOME,
            born_on: HOME,
            wait: Wait::Sleep,
            since: self.time.now,
            woken: None,
            timed_out_at: NEVER,
            idle_turns: 0,
            computed: 0,
            preempted_after: NEVER,
            waits: Repeats::NONE,
        });
        self.next_number = self.next_number.wrapping_add(1);
        self.queues.admit(id);
        self.runnable.admit(id);
        self.admit_to_switching(id);
        id
    }

    /// The thread whose deadline comes next, if more than `count` are pending.
    #[inline(always)]
    pub fn next_sleeper_of_more_than(&self, count: u32) -> Option<Id> {
        match self.timers.first_of_more_than(count) {
            Some(slot) if slot == thread_slot(slot / 2) => Some(slot / 2),
            _ => None,
        }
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
        self.log.record(self.time.now, self.number(), kind);
    }

    pub fn spawn(&mut self) -> Id {
        let id = self.admit();
        let kind = EventKind::Started(if self.number() == HIDDEN {
            self.threads[id].number
        } else {
            self.number()
        });
        self.log.record(self.time.now, self.threads[id].number, kind);
        let host = self.host();
        if host != HOME {
            (self.threads[id].host, self.threads[id].born_on) = (host, host);
            self.log.record(self.time.now, self.threads[id].number, EventKind::OnHost(host));
        }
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
        if matches!(self.switching, None) { self.runnable.pop() } else { self.pick_seeded() }
    }

    /// Puts the current thread behind the others that can run.
    pub fn step_aside(&mut self) {
        self.stirred = true;
        self.note_step_aside();
        self.runnable.push(self.current);
    }

    /// Sets or clears a timer that belongs to no thread.
    pub fn set_alarm(&mut self, alarm: u32, deadline: Deadline) {
        self.timers.cancel(alarm_slot(alarm));
        if deadline.at != NEVER {
            self.timers.set(alarm_slot(alarm), deadline);
        }
    }

    /// Moves an alarm's timer, if it is set on a calendar that has been stepped forward by `step`.
    pub fn step_alarm(&mut self, alarm: u32, step: i128) {
        let deadline = self.timers.get(alarm_slot(alarm));
        if deadline.stepped(step) != deadline {
            self.set_alarm(alarm, deadline.stepped(step));
        }
    }

    /// Sets or clears the network's timer.
    pub fn set_network_timer(&mut self, at: u64) {
        self.is_network_due = false;
        self.timers.cancel(NETWORK_SLOT);
        if at != NEVER {
            self.timers.set(NETWORK_SLOT, Deadline::at(at));
        }
    }

    /// Takes a thread out of those that can run.
    pub fn unqueue(&mut self, id: Id) {
        self.runnable.promote(id);
        self.runnable.remove_first();
    }
}
